package project

import (
	"strings"
	"testing"
)

func crateNamed(name string) string { return "[package]\nname = '" + name + "'\n" }

var cargoWorkspace = map[string]string{
	"Cargo.toml": "\ufeff" + crateNamed("top") + "[workspace]\r\nmembers = ['crates/*']\r\n", "src/lib.rs": "", ".cargo/config.toml": "",
	"crates/a/Cargo.toml": crateNamed("a"), "crates/a/src/bin/a.rs": "", "crates/a/build.rs": "",
	"crates/a/tests/fixture/Cargo.toml": crateNamed("fixture"), "crates/a/tests/fixture/src/lib.rs": "",
}

func TestRustSettings(t *testing.T) {
	with := func(name, text string) map[string]string {
		return map[string]string{"Cargo.toml": crateNamed("a") + "rust-version = '1.60'\n", "src/lib.rs": "", name: text}
	}
	wantSettings(t, []settingsCase{
		{"one package", with("README", ""), nil, []string{"[rust=1.96]", "empty=(src/lib.rs)", "command=[]"}},
		{"a pin", with("rust-toolchain.toml", "[toolchain]\r\n# channel = '1.70'\r\nchannel = \"1.85.1\"\r\n"), nil, []string{"[rust=1.85]"}},
		{"an old pin", with("rust-toolchain", "1.50.0\n"), nil, []string{"[rust=1.74]"}},
		{"nightly", with("rust-toolchain", "nightly-2025-01-01\n"), nil, []string{"[rust=1.96]", "RUSTC_BOOTSTRAP:1"}},
		{"a later rust-version", with("Cargo.toml", crateNamed("a")+"rust-version = \"1.120\"\n"), nil, []string{"[rust=1.120]"}},
		{"a workspace", cargoWorkspace, nil, []string{"--tests --workspace]", "LAB_NAME_PACKAGES:1", ".cargo/config.toml", "crates/a/build.rs crates/a/src/lib.rs"}},
		{"a member", cargoWorkspace, []string{"crates/a/src/bin/a.rs", "crates/a/tests/fixture/src/lib.rs"}, []string{"--manifest-path crates/a/Cargo.toml]", "touched=(a)"}},
		{"two members", cargoWorkspace, []string{"crates/a/build.rs", "src/lib.rs"}, []string{"crates/a/Cargo.toml Cargo.toml | xargs", "touched=(a top)"}},
		{"a path dependency outside", map[string]string{"a/Cargo.toml": crateNamed("a"), "a/src/lib.rs": "", "b/Cargo.toml": crateNamed("b"), "b/src/lib.rs": ""},
			[]string{"a/src/lib.rs"}, []string{"files=[a/Cargo.toml b/Cargo.toml]", "empty=(../b/src/lib.rs src/lib.rs)"}},
	})
}

func FuzzRustSettings(f *testing.F) {
	f.Add(cargoWorkspace["Cargo.toml"], "channel = '1.85'")
	f.Fuzz(func(t *testing.T, manifest, pin string) {
		files := filesOf(map[string]string{"Cargo.toml": manifest, "rust-toolchain": pin, "src/lib.rs": ""})
		if s, err := Detect(files, []string{"src/lib.rs"}, Request{}); err == nil && !strings.HasPrefix(s.Toolchains[0], "rust=1.") {
			t.Errorf("the toolchains are %q", s.Toolchains)
		}
	})
}
