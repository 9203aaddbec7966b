package install

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"lab/agents"
	"lab/sandbox"
)

const toolchainDir = "/opt/lab/rust"

// toolchain builds crates. conda-forge's C compiler links against an old C
// library, so the program runs in older images too.
var toolchain = []string{"rust=1.95", "gcc", "binutils"}

func (b *builder) getRust(ctx context.Context) error {
	dir, err := b.sb.Cached(ctx, kindToolchain, "rust "+agents.Digest(runtime.GOARCH, toolchain), func(dir string) error {
		b.say("downloading a Rust toolchain")
		_, err := b.sb.Conda(ctx, dir, toolchainDir, toolchain...)
		return err
	})
	b.tools = []sandbox.Mount{{Source: dir, Target: toolchainDir}}
	return err
}

// fetchCrate downloads a crate and the dependencies of its lock file.
func (b *builder) fetchCrate(ctx context.Context) error {
	if b.Crate == "" {
		return nil
	}
	if err := b.getRust(ctx); err != nil {
		return err
	}
	const enter = `export PATH=` + toolchainDir + `/bin:$PATH` + "\n"

	// cargo reads settings from where it runs, so it never runs in the crate's folder while online.
	b.say("downloading crates")
	script := enter
	if !b.Local() {
		script += `cargo info --quiet "$1@$2" >/dev/null
			cp -R "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$1-$2" ` + sourceDir + "\n"
	}
	script += `cargo vendor --quiet --respect-source-config --manifest-path ` + sourceDir + `/Cargo.toml ` + workDir + `/vendor`
	if err := b.online(ctx, "cargo", script, b.Crate, b.Version); err != nil {
		return err
	}
	if err := b.recordCrates(); err != nil {
		return err
	}
	b.later = append(b.later, func(ctx context.Context) error {
		b.say("compiling, without network; this takes some minutes")
		return b.offline(ctx, "cargo", enter+`
			export "CARGO_TARGET_$(rustc --print host-tuple | tr a-z- A-Z_)_LINKER=gcc"
			cargo install --quiet --offline --locked --no-track --root . --path `+sourceDir+` \
				--config 'source.crates-io.replace-with="vendor"' --config 'source.vendor.directory="`+workDir+`/vendor"'`)
	})
	return nil
}

func (b *builder) recordCrates() error {
	data, err := os.ReadFile(b.host(sourceDir + "/Cargo.lock"))
	if err != nil {
		return err
	}
	var lock struct {
		Package []struct{ Name, Version, Checksum string }
	}
	if err := toml.Unmarshal(data, &lock); err != nil {
		return fmt.Errorf("reading Cargo.lock: %w", err)
	}
	for _, p := range lock.Package {
		name := "crate:" + p.Name
		b.manifest.Packages[name] = strings.TrimPrefix(b.manifest.Packages[name]+", "+p.Version, ", ")
		b.manifest.Sums[name+"@"+p.Version] = p.Checksum
	}
	source, err := listTree(b.host(sourceDir), nil)
	if err == nil {
		b.manifest.Sums["crate"], err = source.digest()
	}
	if b.Local() {
		b.manifest.Version = "local"
	}
	return err
}
