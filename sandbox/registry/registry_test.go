package registry

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// settings loads those of a user whose home has only these files.
func settings(t *testing.T, files map[string]string) *Settings {
	t.Helper()
	for _, v := range os.Environ() {
		name, _, _ := strings.Cut(v, "=")
		t.Setenv(name, "")
	}
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	t.Setenv("TEAM_TOKEN", "npm-token-1234")
	for name, text := range files {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Load()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestEachCredentialGoesOnlyToItsRegistry(t *testing.T) {
	var seen string
	serve := func() string {
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			seen = r.URL.Path + " " + r.Header.Get("Authorization")
		}))
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	npm, pip, crates, modules, stranger := serve(), serve(), serve(), serve(), serve()
	s := settings(t, map[string]string{
		".npmrc":                  fmt.Sprintf("\ufeff@team:registry = http://%s/team/\r\n//%[1]s/team/:_authToken=${TEAM_TOKEN}\r\n", npm),
		".config/pip/pip.conf":    fmt.Sprintf("[global]\nextra-index-url =\n  http://me:pip-password@%s/simple\n", pip),
		".config/go/env":          fmt.Sprintf("GOPROXY=http://me:go-password@%s/go,direct\n", modules),
		".cargo/config.toml":      fmt.Sprintf("[source.crates-io]\nreplace-with = 'our-own'\n[registries.our-own]\nindex = 'sparse+http://%s/index/'\n", crates),
		".cargo/credentials.toml": "[registries.our-own]\ntoken = 'cargo-token'\n",
		".netrc":                  "machine code.test login me password netrc-password\n",
	})
	env := strings.Join(s.Env(), "\n")
	for _, secret := range []string{"npm-token", "password", "cargo-token"} {
		if strings.Contains(env, secret) {
			t.Errorf("a jail would see %s in:\n%s", secret, env)
		}
	}
	for _, want := range []string{"npm_config_@team:registry=http://" + npm, "PIP_EXTRA_INDEX_URL=http://" + pip, "GOPROXY=https://goproxy0.test,direct"} {
		if !strings.Contains(env, want) {
			t.Errorf("%s is not in:\n%s", want, env)
		}
	}
	if strings.Contains(fmt.Sprint(s.Secrets()), "netrc") {
		t.Error("the login of a host that is no registry was read")
	}
	transport := s.Transport()
	for _, c := range []struct{ method, url, want string }{
		{"GET", "http://" + npm + "/team/left-pad", "/team/left-pad Bearer npm-token-1234"},
		{"GET", "http://" + npm + "/team/../admin", "/team/../admin "},
		{"PUT", "http://" + npm + "/team/left-pad", "/team/left-pad "},
		{"GET", "http://" + pip + "/files/six.whl", "/files/six.whl Basic bWU6cGlwLXBhc3N3b3Jk"},
		{"GET", "https://index.crates.io/it/oa/itoa", "/index/it/oa/itoa cargo-token"},
		{"GET", "https://goproxy0.test/a.test/b/@v/list", "/go/a.test/b/@v/list Basic bWU6Z28tcGFzc3dvcmQ="},
		{"GET", "http://" + stranger + "/", ""},
	} {
		seen = ""
		reply, err := transport.RoundTrip(httptest.NewRequest(c.method, c.url, nil))
		if err == nil {
			reply.Body.Close()
		}
		if seen != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s %s: the server saw %q, want %q (%v)", c.method, c.url, seen, c.want, err)
		}
	}
}

func TestPrivateAddressesAreRefused(t *testing.T) {
	for addr, refused := range map[string]bool{
		"127.0.0.2": true, "::1": true, "0.0.0.0": true, "10.1.2.3": true, "::ffff:192.168.0.1": true, "fe80::1": true,
		"fd00::1": true, "100.64.0.1": true, "198.51.100.1": false, "2001:db8::1": false,
	} {
		if err := refusePrivate(netip.MustParseAddr(addr)); (err != nil) != refused {
			t.Errorf("%s: %v", addr, err)
		}
	}
}

func TestAReplyStopsBeforeACredential(t *testing.T) {
	read := func(text string) (string, error) {
		body := io.NopCloser(iotest.OneByteReader(strings.NewReader(text)))
		data, err := io.ReadAll(&secretGuard{ReadCloser: body, secrets: []string{"SECRET-12"}})
		return string(data), err
	}
	if got, err := read("your token is SECRET-12, keep it"); !errors.Is(err, errEchoed) || strings.Contains(got, "S") {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := read("almost SECRET-1"); err != nil || got != "almost SECRET-1" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSettingsAsUsersWriteThem(t *testing.T) {
	for _, pip := range []string{
		"[global]\nindex-url = https://me:pa#ss;word@a.test/simple\nextra-index-url = https://b.test/?x=1 https://c.test\n",
		"\ufeff[global]\r\n  Index_URL=https://a.test/simple \r\n  ; note\r\n  extra-index-url =\r\n    https://b.test/?x=1\r\n    https://c.test\r\n",
		"[global]\nindex-url: https://a.test/simple\n[install]\nextra-index-url = https://b.test/?x=1\n\thttps://c.test",
	} {
		s := settings(t, map[string]string{
			".pip/pip.conf": strings.Replace(pip, "#", "%23", 1),
			".npmrc":        "; ours\n registry = \"https://n.test/\"\nalways-auth\n//n.test/:_auth=bWU6bnBt== # mine\n",
			".netrc":        "# one\r\n# machine c.test login old password old\r\nmachine B.test\r\n  login me\r\n  password Word\r\ndefault login any password any\r\n",
		})
		got := []string{s.env["PIP_INDEX_URL"], s.env["PIP_EXTRA_INDEX_URL"], s.env["npm_config_registry"]}
		for _, host := range []string{"n.test", "b.test", "c.test"} {
			got = append(got, (&transport{Settings: s}).credentialFor(&url.URL{Scheme: "https", Host: host}))
		}
		want := []string{"https://a.test/simple", "https://b.test/?x=1 https://c.test", "https://n.test/", "Basic bWU6bnBt==", "Basic bWU6V29yZA==", ""}
		if !slices.Equal(got, want) {
			t.Errorf("with %q:\n got %q\nwant %q", pip, got, want)
		}
	}
}

func TestAClientsOwnTrustAndProxyHold(t *testing.T) {
	answer := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	private, proxy := httptest.NewUnstartedServer(answer), httptest.NewServer(answer)
	private.Config.ErrorLog = log.New(io.Discard, "", 0)
	private.StartTLS()
	defer private.Close()
	defer proxy.Close()
	authority := filepath.Join(t.TempDir(), "company.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: private.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		file, text, url string
		reached         bool
	}{
		{".npmrc", "registry=%s", private.URL, false},
		{".npmrc", "registry=%s\ncafile=" + authority, private.URL, true},
		{".npmrc", "registry=%s\nstrict-ssl=false", private.URL, true},
		{".pip/pip.conf", "[global]\nindex-url=%s\ntrusted-host=other.test", private.URL, false},
		{".pip/pip.conf", "[global]\nindex-url=%s\ntrusted-host=127.0.0.1", private.URL, true},
		{".npmrc", "registry=%s\nproxy=" + proxy.URL, "http://registry.test", true},
		{".pip/pip.conf", "[global]\nindex-url=%s\nproxy=" + proxy.URL, "http://registry.test", true},
	} {
		text := fmt.Sprintf(c.text, c.url)
		reply, err := settings(t, map[string]string{c.file: text}).Transport().RoundTrip(httptest.NewRequest(http.MethodGet, c.url, nil))
		if err == nil {
			reply.Body.Close()
		}
		if (err == nil) != c.reached {
			t.Errorf("with %q: %v", text, err)
		}
	}
}
