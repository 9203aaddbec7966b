//go:build full

package install

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"lab/sandbox"
)

// resolve runs a package client that only asks the registry, and returns what it prints.
func resolve(t *testing.T, script string, args ...string) []byte {
	t.Helper()
	image, err := sb.DefaultImage(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	err = sb.Download(t.Context(), "resolving", sandbox.Spec{
		Image: image, Dir: sandbox.Home, Output: &out, Args: append([]string{"bash", "-euc", script, "resolve"}, args...),
	})
	if err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

// Every tried profile has a build for arm64. A crate is built from source there as here.
func TestPackagesResolveOnArm64(t *testing.T) {
	folder(t, nil)
	for _, p := range mustSelect(t, "all") {
		r, err := p.Recipe.ForArch("arm64")
		if err != nil {
			t.Fatal(err)
		}
		switch {
		case r.URL != "":
			if r.SHA256["arm64"] == "" || !strings.Contains(r.URL, "arm64") {
				t.Errorf("%s has no release for arm64", p.Name)
			}
		case r.PyPI != "":
			t.Run(p.Name, func(t *testing.T) {
				resolve(t, `python3 -m pip download --quiet --no-cache-dir --only-binary=:all: --python-version 3.12 \
					--platform=manylinux{2014,_2_{17..36}}_aarch64 "$1"`, r.PyPI+"=="+r.Version)
			})
		case r.NPM != "" && p.Untried == "":
			t.Run(p.Name, func(t *testing.T) { checkArm64Lock(t, plan{Recipe: r}) })
		}
	}
}

// checkArm64Lock fails if npm cannot resolve r, or drops one of the agent's own
// packages for arm64: they are optional, so it does that in silence.
func checkArm64Lock(t *testing.T, r plan) {
	out := resolve(t, `npm install "$@" --package-lock-only --ignore-scripts --cpu=arm64 --os=linux --libc=glibc --no-audit --no-fund >log 2>&1 || { cat log; exit 1; }
		cat package-lock.json`, r.npmArgs("")...)
	var lock struct {
		Packages map[string]struct {
			Version              string
			OptionalDependencies map[string]string
		}
	}
	if err := json.Unmarshal(out, &lock); err != nil {
		t.Fatal(err)
	}
	main := "node_modules/" + r.NPM
	equal(t, "version", lock.Packages[main].Version, r.Version)
	for name := range lock.Packages[main].OptionalDependencies {
		places := []string{"node_modules/" + name, main + "/node_modules/" + name}
		if strings.HasSuffix(name, "linux-arm64") && !slices.ContainsFunc(places, func(path string) bool { return lock.Packages[path].Version != "" }) {
			t.Errorf("the registry has no %s for %s", name, r.Version)
		}
	}
}

func TestALocalPythonProjectBringsItsOwnPython(t *testing.T) {
	a := mustInstall(t, folder(t, map[string]string{
		"agent.toml": "command = ['probe']\ninstall.pypi = './src'",
		"src/pyproject.toml": fmt.Sprintf(`# %s
			[project]
			name = "probe"
			version = "0.3"
			dependencies = ["six==1.16.0"]
			scripts.probe = "probe:main"`, t.TempDir()),
		"src/probe.py": "import shutil, six, sys\ndef main(): print(sys.prefix, six.__version__, shutil.which('python3'))",
	}))
	equal(t, "output", output(t, a, ""), "/opt/lab/agent/runtime 1.16.0 /usr/bin/python3")
	r := mustRecord(t, a)
	equal(t, "record", []string{r.Version, r.Packages["pypi:six"]}, []string{"0.3+local", "1.16.0"})
}

func TestALocalCrateIsBuiltWithoutTheUsersSettings(t *testing.T) {
	a := mustInstall(t, folder(t, map[string]string{
		"agent.toml":      "command = ['probe']\ninstall.crate = './src'",
		"src/Cargo.toml":  fmt.Sprintf("# %s\npackage = {name = 'probe', version = '0.3.0', edition = '2021'}\ndependencies.itoa = '=1.0.15'", t.TempDir()),
		"src/build.rs":    `fn main() { assert!(std::env::var("CARGO_HTTP_CAINFO").is_err()); }`,
		"src/src/main.rs": `fn main() { println!("{}", itoa::Buffer::new().format(7)); }`,
	}))
	equal(t, "output", output(t, a, ""), "7")
	equal(t, "record", mustRecord(t, a).Packages["crate:itoa"], "1.0.15")
}

func TestAnAgentBringsItsOwnNode(t *testing.T) {
	a := mustInstall(t, folder(t, map[string]string{
		"agent.toml": fmt.Sprintf("command = ['probe']\ninstall = {path = 'probe', runtime = ['nodejs=25'], script = '# %s'}", t.TempDir()),
		"probe":      "#!/usr/bin/env node\nconsole.log(process.version)",
	}))
	equal(t, "version", output(t, a, "")[:4], "v25.")
}
