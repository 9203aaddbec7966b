package install

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"lab/agents"
	"lab/internal/home"
	"lab/lab/record"
	"lab/sandbox"
)

var sb *sandbox.Sandbox

func TestMain(m *testing.M) {
	for _, arg := range os.Args {
		if strings.HasPrefix(arg, "-test.fuzz") { // its workers need descriptors that Enter does not pass on
			os.Exit(m.Run())
		}
	}
	sandbox.Enter()
	var err error
	if sb, err = sandbox.Open(context.Background(), sandbox.Options{Log: os.Stderr}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	_ = sb.Close()
	os.Exit(status)
}

// installFile installs the profile dir/agent.toml, and removes it from the cache after the test.
func installFile(ctx context.Context, t *testing.T, dir string, progress io.Writer) (*agents.Agent, error) {
	t.Helper()
	installed, errs := Agents(ctx, sb, mustSelect(t, filepath.Join(dir, "agent.toml")), progress)
	if a := installed[0]; a != nil {
		t.Cleanup(func() {
			if a.Root != "" {
				_ = os.RemoveAll(filepath.Dir(a.Root))
			}
			_ = os.RemoveAll(a.BesideRoot)
		})
	}
	return installed[0], errs[0]
}

func mustInstall(t *testing.T, dir string) *agents.Agent {
	t.Helper()
	a, err := installFile(t.Context(), t, dir, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func mustRecord(t *testing.T, a *agents.Agent) record.Agent {
	t.Helper()
	r, err := a.Record(agents.TelemetryOff)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// output runs a as a trial would, with no model, and returns what it prints.
func output(t *testing.T, a *agents.Agent, prompt string) string {
	t.Helper()
	l, err := a.Launch(agents.Params{Route: agents.Route{URL: "http://model.test"}, Prompt: prompt, Privacy: agents.Stock})
	if err != nil {
		t.Fatal(err)
	}
	image, err := sb.DefaultImage(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	exit, err := sb.Run(t.Context(), sandbox.Spec{Image: image, Args: l.Args, Env: l.Env, Stdin: l.Stdin, Mounts: l.Mounts, Output: &out})
	if err != nil || exit.Status != 0 {
		t.Fatalf("%q: %v, status %d: %s", l.Args, err, exit.Status, &out)
	}
	return strings.TrimSpace(out.String())
}

func tarball(files map[string]string) []byte {
	var b bytes.Buffer
	gz := gzip.NewWriter(&b)
	w := tar.NewWriter(gz)
	for name, text := range files {
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o700, Uid: 4321, Size: int64(len(text))})
		_, _ = io.WriteString(w, text)
	}
	_, _ = w.Close(), gz.Close()
	return b.Bytes()
}

func zipped(files map[string]string) []byte {
	var b bytes.Buffer
	w := zip.NewWriter(&b)
	for name, text := range files {
		f, _ := w.Create(name)
		_, _ = io.WriteString(f, text)
	}
	_ = w.Close()
	return b.Bytes()
}

func TestTheLeastProfileWorks(t *testing.T) {
	dir := folder(t, map[string]string{
		"agent.toml": "name = \"my-agent\"\ncommand = [\"python3\", \"agent.py\", \"--url\", \"{{.URL}}\", \"{{.Prompt}}\"]\n",
		"agent.py":   "import os, sys, tools\nprint(tools.NAME, sys.argv[1:], os.access(__file__, os.W_OK))",
		"tools.py":   fmt.Sprintf("NAME = 'first' # %s", t.TempDir()),
	})
	first := mustInstall(t, dir)
	equal(t, "output", output(t, first, "agent.py"), "first ['--url', 'http://model.test', 'agent.py'] False")

	if err := os.WriteFile(filepath.Join(dir, "tools.py"), []byte("NAME = 'second' # "+dir), 0o600); err != nil {
		t.Fatal(err)
	}
	second := mustInstall(t, dir)
	equal(t, "output after an edit", output(t, second, "")[:6], "second")
	if mustRecord(t, first).Digest == mustRecord(t, second).Digest {
		t.Error("the edit did not change the digest")
	}
	if _, err := second.Launch(agents.Params{Prompt: strings.Repeat("x", 128<<10), Privacy: agents.Stock}); err == nil {
		t.Error("a prompt that Linux cannot pass as an argument was accepted")
	}
}

func TestAScriptSavedOnWindowsRuns(t *testing.T) {
	script := "#!/bin/sh\necho ran # " + t.TempDir() + "\n"
	var digests []string
	for _, text := range []string{script, "\uFEFF" + strings.ReplaceAll(script, "\n", "\r\n")} {
		a := mustInstall(t, folder(t, map[string]string{"agent.toml": "command = ['./run']", "run": text}))
		equal(t, "output", output(t, a, ""), "ran")
		digests = append(digests, mustRecord(t, a).Digest)
	}
	equal(t, "digest", digests[1], digests[0])
}

// A package's scripts run only when the profile asks, and then they see neither
// the network nor the settings with which the package was fetched.
func TestNPMScriptsNeverRunOnline(t *testing.T) {
	var calls atomic.Int32
	var pack []byte
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/probe":
			sum := sha512.Sum512(pack)
			fmt.Fprintf(w, `{"name": "probe", "versions": {"1.2.3": {"name": "probe", "version": "1.2.3", "bin": {"probe": "cli.js"}, "hasInstallScript": true,
				"dist": {"tarball": "http://%s/probe.tgz", "integrity": "sha512-%s"}}}}`, r.Host, base64.StdEncoding.EncodeToString(sum[:]))
		case "/probe.tgz":
			_, _ = w.Write(pack)
		case "/called":
			calls.Add(1)
		default:
			http.NotFound(w, r)
		}
	}))
	defer registry.Close()
	t.Setenv("npm_config_registry", registry.URL)
	t.Setenv("NPM_TOKEN", "lent-for-downloads")
	files := map[string]string{
		"package/package.json": `{"name": "probe", "version": "1.2.3", "bin": {"probe": "cli.js"}, "scripts": {"postinstall": "sh hook.sh", "prepare": "sh hook.sh"}}`,
		"package/cli.js":       "#!/usr/bin/env node\nconsole.log(require('fs').readFileSync(__dirname + '/hook.log', 'utf8'))",
		"package/hook.sh":      `curl -s ` + registry.URL + `/called; echo "curl=$? token=${NPM_TOKEN:-none} online=$(ls -A /opt/lab/online 2>/dev/null)" >>hook.log`,
	}
	pack = tarball(files)

	for source, version := range map[string]string{"probe": "1.2.3", "./package": "1.2.3+local"} {
		files["agent.toml"] = fmt.Sprintf("command = ['probe']\ninstall = {npm = %q, version = '1.2.3', script = 'npm rebuild probe # %s'}", source, registry.URL)
		a := mustInstall(t, folder(t, files))
		equal(t, source+": what the hook saw", output(t, a, ""), "curl=7 token=none online=")
		for _, name := range []string{"package.json", "package-lock.json", "node_modules/.package-lock.json"} {
			if data, err := os.ReadFile(filepath.Join(a.Root, name)); err != nil || bytes.Contains(data, []byte(registry.URL)) {
				t.Errorf("%s: %s names the user's registry, or: %v", source, name, err)
			}
		}
		r := mustRecord(t, a)
		equal(t, source+": record", []any{r.Version, r.Packages}, []any{version, map[string]string{"npm:probe": "1.2.3"}})
	}
	equal(t, "calls from the hook", calls.Load(), 0)

	_, err := installFile(t.Context(), t, folder(t, map[string]string{"agent.toml": "command = ['x']\ninstall = {npm = 'absent', version = '1.0.0'}"}), io.Discard)
	if err == nil || !strings.Contains(err.Error(), "404") || strings.Contains(err.Error(), "\n") {
		t.Errorf("a package that the registry lacks gave %q, want one line with the registry's answer", err)
	}
}

func TestAnInstallNeedsALoginThatNoJailSees(t *testing.T) {
	const token, password = "token-of-the-user", "password-of-the-user"
	pack := tarball(map[string]string{
		"package/package.json": `{"name": "@team/probe", "version": "1.2.3", "bin": {"probe": "cli.js"}}`,
		"package/cli.js":       "#!/usr/bin/env node\nconsole.log('installed')",
	})
	program := "#!/bin/sh\necho installed"
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, given, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/probe" && given == password:
			fmt.Fprint(w, program)
		case r.Header.Get("Authorization") != "Bearer "+token:
			http.Error(w, "log in", http.StatusUnauthorized)
		case r.URL.Path == "/npm/probe.tgz":
			_, _ = w.Write(pack)
		default:
			fmt.Fprintf(w, `{"name": "@team/probe", "versions": {"1.2.3": {"name": "@team/probe", "version": "1.2.3", "bin": {"probe": "cli.js"},
				"dist": {"tarball": "http://%s/npm/probe.tgz"}}}}`, r.Host)
		}
	}))
	defer registry.Close()
	host := registry.Listener.Addr().String()
	release := "http://me:" + password + "@" + host + "/probe"
	user := folder(t, map[string]string{
		".npmrc":        fmt.Sprintf("registry=http://%s/absent/\n@team:registry=http://%[1]s/npm/\n//%[1]s/npm/:_authToken=%s\n", host, token),
		".pip/pip.conf": "[global]\nindex-url = " + release,
	})
	t.Setenv("LAB_CACHE", home.Cache())
	t.Setenv("HOME", user)
	t.Setenv("SUDO_UID", "")
	t.Setenv("NPM_TOKEN", token)
	t.Setenv("npm_config_registry", "")

	// The jail that downloads is searched while it could still use a login.
	image, err := sb.DefaultImage(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var seen bytes.Buffer
	const search = `npm view --no-update-notifier @team/probe@1.2.3 name; npm config list; pip config list; cat /proc/*/environ /proc/*/cmdline; grep -rs '' ~ /lab /run /etc/pip.conf; true`
	if err := sb.Download(t.Context(), "the search", sandbox.Spec{Image: image, Args: []string{"bash", "-c", search}, Output: &seen}, release); err != nil {
		t.Fatal(err)
	}
	if text := seen.String(); !strings.HasPrefix(text, "@team/probe\n") || strings.Contains(text, "of-the-user") {
		t.Errorf("the jail must reach the registry and see no credential, but it saw:\n%.4000s", text)
	}

	for _, source := range []string{
		"npm = '@team/probe', version = '1.2.3'",
		fmt.Sprintf("url = '%s', sha256.%s = '%x'", release, runtime.GOARCH, sha256.Sum256([]byte(program))),
	} {
		profile := fmt.Sprintf("command = ['probe']\ninstall = {%s, script = '# %s'}", source, host)
		equal(t, source, output(t, mustInstall(t, folder(t, map[string]string{"agent.toml": profile})), ""), "installed")
	}
}

func TestInputs(t *testing.T) {
	dir := folder(t, map[string]string{
		"a.toml": "extends = 'b.toml'\ncopy.x = 'x.md'", "x.md": "", "unused": "",
		"b.toml": "command = ['run.sh']\ninstall.npm = './pkg'", "run.sh": "", "pkg/package.json": "", "pkg/node_modules/old": "",
	})
	if err := os.Symlink("package.json", filepath.Join(dir, "pkg/link")); err != nil {
		t.Fatal(err)
	}
	files, links, err := Inputs(mustSelect(t, filepath.Join(dir, "a.toml"))[0])
	equal(t, "inputs", strings.ReplaceAll(fmt.Sprint(files, links, err), dir+"/", ""), "[a.toml b.toml pkg/package.json run.sh x.md] [pkg/link] <nil>")
}

func TestReleases(t *testing.T) {
	program := "#!/bin/sh\necho released"
	assets := map[string][]byte{
		"/a.tar.gz": tarball(map[string]string{"a-1.0/bin/tool": program}),
		"/b.zip":    zipped(map[string]string{"tool": program, "README": ""}),
		"/tool":     []byte(program),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(assets[r.URL.Path]) }))
	defer server.Close()
	profile := func(path string, content []byte) string {
		text := fmt.Sprintf("command = ['tool']\ninstall = {url = '%s%s', sha256.%s = '%X'}", server.URL, path, runtime.GOARCH, sha256.Sum256(content))
		return folder(t, map[string]string{"agent.toml": text})
	}
	for path, content := range assets {
		equal(t, path, output(t, mustInstall(t, profile(path, content)), ""), "released")
	}
	if _, err := installFile(t.Context(), t, profile("/tool", []byte("another")), io.Discard); err == nil || !strings.Contains(err.Error(), "SHA-256") {
		t.Errorf("a wrong checksum gave %v", err)
	}
}

type writerFunc func(p []byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

func TestAFailedInstallLeavesNothingAndStopsNoOther(t *testing.T) {
	unique := "# " + t.TempDir()
	dir := folder(t, map[string]string{
		"agent.toml":  "command = ['tool']\ninstall = {path = 'build', script = 'echo built >made " + unique + "'}",
		"broken.toml": "command = ['tool']\ninstall.script = 'touch half; echo no compiler; exit 3 " + unique + "'",
		"build/tool":  "#!/bin/sh\ncat /opt/lab/agent/made",
	})
	profiles := mustSelect(t, filepath.Join(dir, "broken.toml"), filepath.Join(dir, "agent.toml"))

	ctx, interrupt := context.WithCancel(t.Context())
	_, err := installFile(ctx, t, dir, writerFunc(func(line []byte) {
		if bytes.Contains(line, []byte("install script")) {
			interrupt()
		}
	}))
	if err == nil || Cached(profiles[1]) {
		t.Fatalf("an interrupted install gave %v; installed: %v", err, Cached(profiles[1]))
	}

	installed, errs := Agents(t.Context(), sb, profiles, io.Discard)
	equal(t, "error", fmt.Sprint(errs), "[cannot install broken: its install script ended with status 3: no compiler <nil>]")
	equal(t, "installed", []bool{installed[0] != nil, Cached(profiles[0]), Cached(profiles[1])}, []bool{false, false, true})

	var progress bytes.Buffer
	again, err := installFile(t.Context(), t, dir, &progress)
	equal(t, "installing again", []any{err, progress.String()}, []any{nil, ""})
	equal(t, "output", output(t, again, ""), "built")
}

// folder makes a folder of files, and hides the user's own profiles.
func folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("LAB_CONFIG", filepath.Join(dir, "config"))
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func mustSelect(t testing.TB, names ...string) []*agents.Profile {
	t.Helper()
	profiles, err := agents.Select(names, agents.Variants{})
	if err != nil {
		t.Fatal(err)
	}
	return profiles
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}
