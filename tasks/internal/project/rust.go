package project

import (
	"fmt"
	"path"
	"slices"

	"al.essio.dev/pkg/shellescape"
	"github.com/pelletier/go-toml/v2"
)

// CargoManifest describes a Rust package.
const CargoManifest = "Cargo.toml"

type cargoTarget struct{ Name, Path string }

type cargoPackage struct {
	Package struct {
		Name  string
		Build any
	}
	Lib                       cargoTarget
	Bin, Test, Bench, Example []cargoTarget
}

// sources lists the files without which cargo refuses the manifest in dir.
func (p cargoPackage) sources(files Files, dir string) []string {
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

// Rust builds the dependencies around empty source files, so that no code of the project enters the install.
func Rust(project Project) (Settings, error) {
	files := project.Files
	manifests := files.matching("**/" + CargoManifest)
	var sources, own []string
	for _, name := range manifests {
		var p cargoPackage
		if err := toml.Unmarshal(files.Read(name), &p); err != nil && name == CargoManifest {
			return Settings{}, fmt.Errorf("%s: %w", name, err)
		} else if p.Package.Name != "" {
			sources, own = append(sources, p.sources(files, path.Dir(name))...), append(own, p.Package.Name)
		}
	}
	slices.Sort(sources)
	return Settings{
		Toolchains:   []string{"rust=1.90"},
		InstallFiles: append(manifests, files.matching("Cargo.lock", ".cargo/config.toml")...),
		Env: map[string]string{
			"CARGO_TARGET_DIR": "/opt/deps/target", "CARGO_PROFILE_DEV_DEBUG": "0", "CARGO_INCREMENTAL": "0",
			"CARGO_NET_OFFLINE": "true", "CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS": "fallback",
		},
		Install: `empty=(` + shellescape.QuoteCommand(slices.Compact(sources)) + `)
for file in "${empty[@]}"; do mkdir -p "$(dirname "$file")"; echo 'fn main() {}' >"$file"; done
CARGO_NET_OFFLINE=false cargo fetch
cargo build --tests --keep-going || true
for name in ` + shellescape.QuoteCommand(own) + `; do
  if compgen -G "$CARGO_HOME/registry/cache/*/$name-[0-9]*.crate"; then echo "a dependency needs a published copy of $name, which could hold the answer"; exit 1; fi
  rm -rf "$CARGO_TARGET_DIR"/debug/.fingerprint/"$name"-????????????????
done
rm "${empty[@]}"`,
		Tests: Tests{Runner: "cargo"},
	}, nil
}
