//go:build linux && full

package tasks

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func packed(name, text string) []byte {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipped)
	_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}) // memory takes every write
	_, _ = io.WriteString(archive, text)
	_, _ = archive.Close(), zipped.Close()
	return out.Bytes()
}

func wheel() []byte {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for _, file := range [][2]string{
		{"METADATA", "Metadata-Version: 2.1\nName: ours\nVersion: 1.0\n"},
		{"WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"},
		{"RECORD", "ours-1.0.dist-info/METADATA,,\nours-1.0.dist-info/WHEEL,,\nours-1.0.dist-info/RECORD,,\n"},
	} {
		w, _ := archive.Create("ours-1.0.dist-info/" + file[0]) // memory takes every write
		_, _ = io.WriteString(w, file[1])
	}
	_ = archive.Close()
	return out.Bytes()
}

// privateRegistry serves one package of each ecosystem to a user who has logged in. It returns its host and port.
func privateRegistry(t *testing.T) string {
	module := packed("package/package.json", `{"name": "@team/a", "version": "1.0.0"}`)
	crate := packed("ours-1.0.0/Cargo.toml", "[package]\nname = 'ours'\nversion = '1.0.0'\n[lib]\npath = 'lib.rs'\n")
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "the-users-secret" && !strings.HasSuffix(r.Header.Get("Authorization"), "the-users-secret") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		switch strings.TrimSuffix(r.URL.Path, "/") {
		case "/team/@team/a":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"name": %q, "dist-tags": {"latest": "1.0.0"}, "time": {"1.0.0": "2020-01-01T00:00:00Z"}, "versions": {"1.0.0":
				{"name": %[1]q, "version": "1.0.0", "dist": {"tarball": "https://%s%s/-/a-1.0.0.tgz", "shasum": "%x"}}}}`, "@team/a", r.Host, r.URL.Path, sha1.Sum(module))
		case "/team/@team/a/-/a-1.0.0.tgz":
			_, _ = w.Write(module)
		case "/simple/ours":
			w.Header().Set("Content-Type", "text/html")
			fmt.Fprintf(w, `<a href="/files/ours-1.0-py3-none-any.whl#sha256=%x">ours-1.0-py3-none-any.whl</a>`, sha256.Sum256(wheel()))
		case "/files/ours-1.0-py3-none-any.whl":
			_, _ = w.Write(wheel())
		case "/crates/config.json":
			fmt.Fprintf(w, `{"dl": "https://%s/dl", "auth-required": true}`, r.Host)
		case "/crates/ou/rs/ours":
			fmt.Fprintf(w, `{"name": "ours", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%x"}`, sha256.Sum256(crate))
		case "/dl/ours/1.0.0/download":
			_, _ = w.Write(crate)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	authority := filepath.Join(t.TempDir(), "company.pem")
	must(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("CURL_CA_BUNDLE", authority)
	return server.Listener.Addr().String()
}

// userFile names a new file of the user's in a variable.
func userFile(t *testing.T, variable, text string) {
	file := filepath.Join(t.TempDir(), "settings")
	must(t, os.WriteFile(file, []byte(text), 0o600))
	t.Setenv(variable, file)
}

// installs runs a step for each client. The step fails in the end, which shows its output and keeps it out of the cache.
func installs(t *testing.T, toolchains, files string, steps map[string]string) {
	for name, step := range steps {
		t.Run(name, func(t *testing.T) {
			task := loaded(t, folder(t, fmt.Sprintf("-- prompt.txt --\nDo nothing.\n-- verify.sh --\ntrue\n-- task.toml --\n"+
				"toolchains = [%s]\ninstall_files = ['*.*']\ninstall_timeout = '5m'\ninstall = '''\n%s\necho all is installed\nexit 1\n'''\n%s", toolchains, step, files)))
			wantText(t, task.Prepare(t.Context(), shared()), "all is installed")
		})
	}
}

func TestEachNPMClientFollowsTheUsersRegistries(t *testing.T) {
	host := privateRegistry(t)
	// The clients themselves come from the public registry.
	userFile(t, "NPM_CONFIG_USERCONFIG", fmt.Sprintf("@team:registry=https://%s/team/\n//%[1]s/:_authToken=the-users-secret\n", host))
	steps := map[string]string{"npm": "npm install; test -f node_modules/@team/a/package.json"}
	for client, command := range map[string]string{
		"pnpm@9": "pnpm", "pnpm@latest": "pnpm", "yarn@1": "yarn", "@yarnpkg/cli-dist@4": "YARN_NODE_LINKER=node-modules yarn", "bun@1": "bun",
	} {
		steps[client] = fmt.Sprintf("npm install --global --prefix /opt/deps %s\n%s install\ntest -f node_modules/@team/a/package.json", client, command)
	}
	installs(t, "", `-- workspace/package.json --
{"name": "app", "dependencies": {"@team/a": "1.0.0", "ms": "2.1.3"}}
`, steps)
}

func TestEachPythonClientReachesTheProjectsIndex(t *testing.T) {
	host := privateRegistry(t)
	userFile(t, "PIP_CONFIG_FILE", "[global]\ntrusted-host = "+host)
	t.Setenv("POETRY_HTTP_BASIC_OUR_OWN_USERNAME", "me")
	t.Setenv("POETRY_HTTP_BASIC_OUR_OWN_PASSWORD", "the-users-secret")
	const check = "\nls .venv/lib/*/site-packages/ours-1.0.dist-info .venv/lib/*/site-packages/six.py"
	installs(t, "'python=3.13', 'uv', 'poetry', 'pdm'", fmt.Sprintf(`-- workspace/pyproject.toml --
[project]
name = "app"
version = "1"
requires-python = ">=3.13"
dependencies = ["ours", "six"]
[tool]
uv.index = [{name = "our-own", url = "https://%s/simple"}]
poetry.source = [{name = "our-own", url = "https://%[1]s/simple"}, {name = "PyPI"}]
pdm.source = [{name = "our-own", url = "https://%[1]s/simple"}]
`, host), map[string]string{
		"uv":     "uv sync" + check,
		"poetry": "POETRY_VIRTUALENVS_IN_PROJECT=1 poetry install --no-root" + check,
		"pdm":    "pdm install --no-self" + check,
	})
}

func TestCargoReachesTheProjectsRegistry(t *testing.T) {
	host := privateRegistry(t)
	userFile(t, "NETRC", "machine 127.0.0.1 login other password other\n")
	t.Setenv("CARGO_REGISTRIES_OUR_OWN_TOKEN", "the-users-secret")
	installs(t, "'rust=1.90'", fmt.Sprintf(`-- workspace/Cargo.toml --
package = {name = "app", version = "1.0.0"}
lib.path = "lib.rs"
dependencies = {ours = {version = "1", registry = "our-own"}, itoa = "1"}
-- workspace/.cargo/config.toml --
registries.our-own.index = "sparse+https://%s/crates/"
`, host), map[string]string{"cargo": "cargo fetch"})
}

func TestALockFileCannotSendAPrivateNameToTheMirror(t *testing.T) {
	mirror := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the mirror was asked for %s", r.URL) }))
	defer mirror.Close()
	userFile(t, "NPM_CONFIG_USERCONFIG", fmt.Sprintf("registry=%s\n@team:registry=https://%s/team/\n//%[2]s/:_authToken=the-users-secret\n", mirror.URL, privateRegistry(t)))
	installs(t, "", fmt.Sprintf(`-- workspace/package.json --
{"dependencies": {"@team/a": "1.0.0"}}
-- workspace/package-lock.json --
{"lockfileVersion": 3, "packages": {"node_modules/@team/a": {"version": "1.0.0", "resolved": "%s/@team/a/-/a-1.0.0.tgz"}}}
`, mirror.URL), map[string]string{"npm": "npm ci --no-update-notifier; test -f node_modules/@team/a/package.json"})
}
