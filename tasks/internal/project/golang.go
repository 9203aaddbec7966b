package project

import (
	"bytes"
	"go/version"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"

	"lab/internal/userfile"
)

// imageGo is a version that the Go in lab's image has reached.
const imageGo = "go1.26.0"

// chooseGo lets go fetch the toolchain that the project asks for, and makes that one the jail's go.
const chooseGo = `root=$(GOTOOLCHAIN=auto go env GOROOT)
mkdir -p /opt/deps/bin
ln -s "$root"/bin/* /opt/deps/bin
hash -r`

var (
	goVersionLine = regexp.MustCompile(`(?m)^\s*(?:go\s+|toolchain\s+go)(\d\S*)`)
	importsC      = regexp.MustCompile(`(?m)^(?:import)?\s*"C"\s*$`)
	asksForCgo    = regexp.MustCompile(`-race\b|CGO_ENABLED=1`)
)

// goProject is a module, or the modules of a go.work.
type goProject struct {
	Project
	modules  []string // their folders
	replaces []*modfile.Replace
}

func golang(project Project) (Settings, error) {
	p, err := readGoProject(project)
	if err != nil {
		return Settings{}, err
	}
	test := "go test -vet=off " + shellescape.QuoteCommand(p.packages())
	s := Settings{
		Tests: Tests{Runner: "go", Command: test},
		// Every trial then starts with this commit's packages in Go's build cache.
		Setup: "timeout 4m " + test + " -exec=true || true\n",
		// A toolchain other than the image's knows of neither setting.
		Env: map[string]string{"GOTOOLCHAIN": "local", "GOCACHE": "/var/cache/go-build", "CGO_ENABLED": "0"},
	}
	if !p.has("go.work") && len(p.Repository.matching("**/go.work")) > 0 { // go would refuse a module that one above it leaves out
		s.Env["GOWORK"] = "off"
	}
	manifests, download := p.dependencies()
	hasDependencies := slices.ContainsFunc(manifests, func(name string) bool { return path.Ext(name) == ".sum" })
	if hasDependencies || p.usesCgo() { // any dependency may use cgo
		s.Toolchains = []string{"gcc", "binutils"}
		s.Env["CGO_ENABLED"], s.Env["CC"] = "1", "gcc"
	}
	if hasDependencies && !p.has("vendor/modules.txt") {
		s.Install = download
	}
	if slices.ContainsFunc(manifests, p.needsNewerGo) {
		s.Prepare = chooseGo
	}
	if s.Prepare+s.Install != "" {
		s.Install, s.InstallFiles = lines(s.Install, "go -C / build testing net # into the build cache, for all commits"), manifests
	}
	return s, nil
}

func readGoProject(project Project) (goProject, error) {
	p := goProject{Project: project, modules: []string{"."}}
	if !p.has("go.work") {
		return p, nil
	}
	work, err := modfile.ParseWork("go.work", p.read("go.work"), nil)
	if err != nil {
		return p, err
	}
	p.modules, p.replaces = nil, work.Replace
	for _, use := range work.Use {
		p.modules = append(p.modules, path.Clean(use.Path))
	}
	return p, nil
}

// goWorkUses reports whether the go.work in dir names the module in folder.
func goWorkUses(repository Files, dir, folder string) bool {
	p, err := readGoProject(Project{Files: repository.under(dir), Dir: dir, Repository: repository})
	return err != nil || slices.Contains(p.modules, p.fromHere(folder))
}

func (p goProject) read(name string) []byte { return userfile.Text(p.file(name)) }

// packages lists the touched packages that have tests, or else all packages.
// One without tests is left out, since an answer need not give a new package the commit's name for it.
func (p goProject) packages() []string {
	hasCode, hasTests := map[string]bool{}, map[string]bool{}
	for name := range p.Files {
		if dir := path.Dir(name); path.Ext(name) == ".go" && !strings.Contains("/"+name, "/testdata/") {
			hasCode[dir], hasTests[dir] = true, hasTests[dir] || strings.HasSuffix(name, "_test.go")
		}
	}
	patterns := map[string]bool{}
	for _, name := range p.Touched {
		dir := nearest(path.Dir(name), func(dir string) bool { return hasCode[dir] })
		module := nearest(dir, func(dir string) bool { return p.has(path.Join(dir, "go.mod")) })
		if hasTests[dir] && slices.Contains(p.modules, module) {
			patterns[strings.TrimSuffix("./"+dir, "/.")] = true
		}
	}
	if len(patterns) == 0 {
		for _, dir := range p.modules {
			patterns["./"+path.Join(dir, "...")] = true
		}
	}
	return slices.Sorted(maps.Keys(patterns))
}

// nearest returns the first of dir and the folders above it that fits, or ".".
func nearest(dir string, fits func(dir string) bool) string {
	for dir != "." && dir != "/" && !fits(dir) {
		dir = path.Dir(dir)
	}
	return dir
}

// dependencies returns the files that go reads to find the dependencies, and the script that downloads those.
// Go takes no copy of a main module from a registry, so the download cannot hold the answer.
func (p goProject) dependencies() (manifests []string, script string) {
	folders, own := slices.Clone(p.modules), map[string]string{}
	follow := func(from string, replaces []*modfile.Replace) {
		for _, r := range replaces {
			if r.New.Version == "" {
				folders = append(folders, path.Join(from, r.New.Path))
			}
		}
	}
	follow(".", p.replaces)
	var required []*modfile.Require
	for _, dir := range p.modules {
		// go itself reports a file that is wrong.
		if file, err := modfile.Parse("go.mod", p.read(path.Join(dir, "go.mod")), nil); err == nil && file.Module != nil {
			follow(dir, file.Replace)
			own[file.Module.Mod.Path], required = dir, append(required, file.Require...)
		}
	}
	for _, r := range required { // go would ask the registry for a member that was never published
		if dir, ok := own[r.Mod.Path]; ok && p.has("go.work") && (r.Mod.Version == "v0.0.0" || module.IsZeroPseudoVersion(r.Mod.Version)) {
			script = lines(script, "go work edit -replace "+shellescape.Quote(r.Mod.String()+"=./"+dir))
		}
	}
	manifests = []string{"go.work", "go.work.sum"}
	for _, dir := range folders {
		manifests = append(manifests, path.Join(dir, "go.mod"), path.Join(dir, "go.sum"))
	}
	manifests = slices.DeleteFunc(manifests, func(name string) bool { return !p.Repository.has(path.Join(p.Dir, name)) })
	slices.Sort(manifests)
	return slices.Compact(manifests), lines(script, "go mod download")
}

func (p goProject) needsNewerGo(manifest string) bool {
	return slices.ContainsFunc(goVersionLine.FindAllSubmatch(p.read(manifest), -1), func(m [][]byte) bool {
		return version.Compare("go"+string(m[1]), imageGo) > 0
	})
}

func (p goProject) usesCgo() bool {
	return asksForCgo.MatchString(p.Test) || slices.ContainsFunc(p.matching("**/*.go"), func(name string) bool {
		source := p.Read(name)
		return bytes.Contains(source, []byte(`"C"`)) && importsC.Match(source)
	})
}
