package project

import (
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/pelletier/go-toml/v2"

	"lab/internal/userfile"
	"lab/tasks/internal/runner"
)

// CargoManifest describes a Rust package.
const CargoManifest = "Cargo.toml"

// These are minor versions of Rust 1.
const (
	usualRust  = 96
	oldestRust = 74 // an older cargo lacks options that the install step needs
)

type cargoTarget struct{ Name, Path string }

// CargoPackage is what lab must know of a manifest before cargo can run.
type CargoPackage struct {
	Package struct {
		Name  string
		Build any
	}
	Workspace                 map[string]any
	Lib                       cargoTarget
	Bin, Test, Bench, Example []cargoTarget
}

// Sources lists the files without which cargo refuses the manifest in dir.
func (p CargoPackage) Sources(files Files, dir string) []string {
	names := []string{"src/lib.rs", "src/main.rs", p.Lib.Path}
	if script, ok := p.Package.Build.(string); ok {
		names = append(names, script)
	}
	for folder, targets := range map[string][]cargoTarget{"src/bin": p.Bin, "tests": p.Test, "benches": p.Bench, "examples": p.Example} {
		for _, t := range targets {
			names = append(names, t.Path, path.Join(folder, t.Name+".rs"), path.Join(folder, t.Name, "main.rs"))
		}
	}
	for i, name := range names {
		names[i] = path.Join(dir, name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return !files.has(name) })
}

// CargoEnv returns the variables of a task that cargo builds.
func CargoEnv() map[string]string {
	return map[string]string{
		"CARGO_TARGET_DIR": "/opt/deps/target", "CARGO_PROFILE_DEV_DEBUG": "0", "CARGO_INCREMENTAL": "0",
		"CARGO_NET_OFFLINE": "true", "CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS": "fallback",
	}
}

// cargoInstall builds the dependencies around empty source files, so that no code of the project enters the install.
// Each includes a file that no later jail has, so cargo never takes what it built of them for current.
//
// A published copy of a touched package is older than the commit if the commit's lock file names it. Any other could
// hold the answer, so it is removed, or else named as the reason that there is no task.
const cargoInstall = `echo 'fn main() {}' >/tmp/empty.rs
for file in "${empty[@]}"; do mkdir -p "$(dirname "$file")"; echo 'include!("/tmp/empty.rs");' >"$file"; done
for manifest in "${manifests[@]}"; do
  cargo fetch --quiet --locked --manifest-path "$manifest" 2>/dev/null || unlocked=1
done
for manifest in "${manifests[@]}"; do
  cargo fetch --manifest-path "$manifest"
  cargo build --tests --keep-going --manifest-path "$manifest" || true
  cargo tree --prefix none --manifest-path "$manifest" >>/tmp/needed
done
for name in ${unlocked:+"${touched[@]}"}; do
  if grep "^$name v" /tmp/needed | grep -qv ' (/workspace'; then
    echo "the tests need a published copy of $name, which could hold the answer"
    exit 1
  fi
  rm -rf "$CARGO_HOME"/registry/{cache,src}/*/"$name"-[0-9]*.[0-9]*.[0-9]*
done
rm "${empty[@]}"`

// Rust returns the settings of a package or a workspace.
func Rust(p Project) (Settings, error) {
	var root CargoPackage
	if err := toml.Unmarshal(userfile.Text(p.Read(CargoManifest)), &root); err != nil {
		return Settings{}, fmt.Errorf("%s: %w", CargoManifest, err)
	}
	s := Settings{Env: CargoEnv(), Tests: Tests{Runner: "cargo"}}
	s.chooseRust(p)
	packages, empty := cargoPackages(p)
	var manifests, touched []string
	for _, name := range p.Touched {
		dir := nearest(path.Dir(name), func(dir string) bool { return root.Workspace != nil && packages[dir] != "" })
		if manifest := path.Join(dir, CargoManifest); packages[dir] != "" && !slices.Contains(manifests, manifest) {
			manifests, touched = append(manifests, manifest), append(touched, packages[dir])
		}
	}
	if root.Workspace != nil {
		s.Env["LAB_NAME_PACKAGES"] = "1" // for the runner's libtest.sh
		s.Tests.Command = cargoTest(manifests)
	}
	if len(p.matching("vendor/*/.cargo-checksum.json")) > 0 { // the project has its dependencies
		s.Env["CARGO_TARGET_DIR"] = "/tmp/target"
		return s, nil
	}
	if len(manifests) == 0 {
		manifests = []string{CargoManifest}
	}
	// A path dependency may lie anywhere in the repository, and the settings of registries in any folder above the project.
	for _, name := range p.Repository.matching("**/"+CargoManifest, "**/Cargo.lock", "**/config.toml", "**/config") {
		if strings.HasPrefix(path.Base(name), "Cargo.") || path.Base(path.Dir(name)) == ".cargo" {
			s.InstallFiles = append(s.InstallFiles, p.fromHere(name))
		}
	}
	s.Prepare = "export CARGO_NET_OFFLINE=false"
	s.Install = lines(bashArray("manifests", manifests), bashArray("touched", touched), bashArray("empty", empty), cargoInstall)
	return s, nil
}

func bashArray(name string, items []string) string {
	return name + "=(" + shellescape.QuoteCommand(items) + ")"
}

// fromHere turns a path from the repository's root into one from the project's folder.
func (p Project) fromHere(name string) string {
	relative, _ := filepath.Rel(p.Dir, name) // both are relative
	return filepath.ToSlash(relative)
}

// cargoPackages returns the names of the repository's packages by their folders, and the sources that cargo must find.
func cargoPackages(p Project) (names map[string]string, sources []string) {
	names = map[string]string{}
	for _, manifest := range p.Repository.matching("**/" + CargoManifest) {
		var c CargoPackage
		if toml.Unmarshal(userfile.Text(p.Repository.Read(manifest)), &c) != nil || c.Package.Name == "" {
			continue
		}
		dir := path.Dir(manifest)
		own := c.Sources(p.Repository, dir)
		if len(own) == 0 { // cargo finds its targets by their folders, and needs one
			own = []string{path.Join(dir, "src/lib.rs")}
		}
		if script := path.Join(dir, "build.rs"); p.Repository.has(script) {
			own = append(own, script)
		}
		for _, name := range own {
			sources = append(sources, p.fromHere(name))
		}
		// A package inside a folder of tests is a fixture.
		if here := p.fromHere(dir); here == "." || !runner.LooksLikeTest(path.Dir(here)) {
			names[here] = c.Package.Name
		}
	}
	slices.Sort(sources)
	return names, slices.Compact(sources)
}

// cargoTest runs cargo once for each package, so that one that does not compile hides no other's tests.
func cargoTest(manifests []string) string {
	test := runner.Named("cargo").Command
	switch len(manifests) {
	case 0:
		return test + " --workspace"
	case 1:
		return test + " --manifest-path " + shellescape.Quote(manifests[0])
	}
	return `printf '%s\0' ` + shellescape.QuoteCommand(manifests) + " | xargs -0 -n 1 " + test + " --manifest-path"
}

var (
	rustChannel = regexp.MustCompile(`(?m)^\s*(?:channel\s*=\s*["'])?(?:1\.(\d{1,4})|(nightly))`)
	rustVersion = regexp.MustCompile(`(?m)^\s*(?:package\.)?rust-version\s*=\s*["']1\.(\d{1,4})`)
)

// chooseRust takes the version that the project pins. rust-version only says which is the oldest that will do.
func (s *Settings) chooseRust(p Project) {
	number := func(digits []byte) int {
		n, _ := strconv.Atoi(string(digits)) // the patterns admit only numbers
		return n
	}
	pin := func(dir string) []byte {
		return userfile.Text(slices.Concat(p.Repository.Read(path.Join(dir, "rust-toolchain")), p.Repository.Read(path.Join(dir, "rust-toolchain.toml"))))
	}
	minor := usualRust
	for _, manifest := range p.matching("**/" + CargoManifest) {
		if m := rustVersion.FindSubmatch(p.Read(manifest)); m != nil && !runner.LooksLikeTest(manifest) {
			minor = max(minor, number(m[1]))
		}
	}
	switch m := rustChannel.FindSubmatch(pin(nearest(p.Dir, func(dir string) bool { return len(pin(dir)) > 0 }))); {
	case m == nil:
	case m[2] != nil: // conda-forge has no nightly, but with this a release accepts the same features
		s.Env["RUSTC_BOOTSTRAP"] = "1"
	default:
		minor = max(oldestRust, number(m[1]))
	}
	s.Toolchains = []string{fmt.Sprint("rust=1.", minor)}
}
