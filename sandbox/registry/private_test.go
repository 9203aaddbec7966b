package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// echoing is a transport whose every named host is one server on loopback. ask gives the login that it saw, or lab's refusal.
func echoing(t *testing.T, s *Settings) (ask func(method, url string) string) {
	t.Helper()
	var seen string
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		seen = "[" + r.Header.Get("Authorization") + "]"
		if r.Header.Get("Git-Protocol") == "" {
			seen = "git's header was lost"
		}
	}))
	t.Cleanup(server.Close)
	tr := s.Transport().(*transport)
	tr.trusting.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("tcp", server.Listener.Addr().String())
	}
	tr.anywhere = tr.trusting
	tr.public.DialContext = func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("not the user's") }
	return func(method, url string) string {
		r := httptest.NewRequest(method, url, nil)
		r.Header.Set("Git-Protocol", "version=2")
		r.Header.Set("Content-Type", "application/x-git-upload-pack-request")
		reply, err := tr.RoundTrip(r)
		if err != nil {
			return err.Error()
		}
		reply.Body.Close()
		return seen
	}
}

func TestPrivateNamesAndTheirLogins(t *testing.T) {
	s := settings(t, map[string]string{
		".npmrc":         "registry=https://mirror.test/\n@team:registry=https://forge.test/npm/\n//forge.test/npm/:_authToken=${TEAM_TOKEN}\n",
		".yarnrc.yml":    "npmScopes:\n  berry:\n    npmRegistryServer: https://berry.test\n    npmAuthToken: yarn-token\n",
		".config/go/env": "GOPRIVATE=git.test/team,*.corp.test,*\n",
		".netrc":         "machine git.test login me password go\nmachine Code.corp.test login me password go\nmachine other.test login me password no\n",
	})
	project := Project{}
	err := errors.Join(
		project.Read(".npmrc", "@Shop:registry = https://other.test/\r\n@team:registry=https://"+publicNPM[0]+"\r\n@vary:registry=https://a.test/${TEAM_TOKEN}\r\n"+
			"//other.test/:_authToken=${TEAM_TOKEN}\r\nproxy=http://a.test\r\n"),
		project.Read("web/.yarnrc.yml", "npmScopes:\n  web:\n    npmRegistryServer: 'https://forge.test/web/'\n"))
	if err != nil {
		t.Fatal(err)
	}
	s.Follow(project)
	got := strings.ReplaceAll(string(s.HomeFiles()[".npmrc"]), "audit=false\n", "")
	want := "@berry:registry=https://berry.test\n@shop:registry=https://other.test/\n@team:registry=https://forge.test/npm/\n" +
		"@vary:registry=http://unknown-registry.test/\n@web:registry=https://forge.test/web/\nregistry=https://mirror.test/\n"
	if got != want || s.OnLoopback() {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	const git, none, npm = "[Basic bWU6Z28=]", "[]", "[Bearer npm-token-1234]"
	ask := echoing(t, s)
	for request, want := range map[string]string{
		"GET https://" + publicNPM[0] + "/@team%2fa":                         "belongs to forge.test",
		"GET https://mirror.test/@shop/a":                                    "belongs to other.test",
		"GET https://mirror.test/@types%2fa":                                 none,
		"GET http://unknown-registry.test/@vary%2fa":                         "by a variable",
		"GET https://other.test/@shop%2fa":                                   "not the user's",
		"GET https://berry.test/@berry%2fa":                                  "[Bearer yarn-token]",
		"GET https://forge.test/npm/@team%2fa":                               npm,
		"GET https://forge.test/projects/7/@team/a/-/@team/a-1.0.0.tgz":      npm,
		"GET https://forge.test/projects/7/@team/secrets":                    none,
		"GET https://forge.test/web/@web/a/-/a-1.0.0.tgz":                    none,
		"GET https://mirror.test/@team/a/-/a-1.0.0.tgz":                      npm,
		"GET https://" + publicNPM[1] + "/@team/a/-/a-1.0.0.tgz":             npm,
		"GET https://" + publicNPM[0] + "/@shop/a/-/a-1.0.0.tgz":             "not the user's",
		"GET https://forge.test/npm/a/info/refs?service=git-receive-pack":    none,
		"GET https://git.test/team/a?go-get=1":                               git,
		"GET https://git.test:443/team/a/info/refs?service=git-upload-pack":  git,
		"POST https://git.test/team/a.git/git-upload-pack":                   git,
		"POST https://code.corp.test/a/git-upload-pack":                      git,
		"GET https://git.test/team/a.git/info/refs?service=git-receive-pack": none,
		"POST https://git.test/team/a.git/git-receive-pack":                  none,
		"POST https://git.test/team/a%2Fgit-upload-pack":                     none,
		"POST https://git.test/team/../mine/a/git-upload-pack":               none,
		"POST https://git.test/mine/a/git-upload-pack":                       none,
		"GET https://git.test/team/a/settings":                               none,
		"POST https://other.test/a/git-upload-pack":                          "not the user's",
	} {
		method, url, _ := strings.Cut(request, " ")
		if got := ask(method, url); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", request, got, want)
		}
	}
}

func TestAnIndexOfUVMayHaveAName(t *testing.T) {
	settings(t, nil)
	t.Setenv("UV_INDEX", "ours=https://a.test/simple https://b.test/?x=1")
	t.Setenv("UV_DEFAULT_INDEX", "main=http://localhost:3141/simple")
	s, err := Load()
	if err != nil {
		t.Fatal(err)
	}
	if s.env["PIP_EXTRA_INDEX_URL"] != "https://a.test/simple https://b.test/?x=1" || s.env["PIP_INDEX_URL"] != "http://localhost:3141/simple" || !s.OnLoopback() {
		t.Errorf("got %q", s.Env())
	}
}

func TestASignedAddressIsNotRecorded(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "" {
			http.Redirect(w, r, "/store?signature=SIGNED", http.StatusFound)
			return
		}
		fmt.Fprint(w, "the wheel")
	}))
	defer server.Close()
	dir := t.TempDir()
	recording, recorder := settings(t, map[string]string{".npmrc": "registry=" + server.URL}).Record(dir)
	for _, transport := range []http.RoundTripper{recorder, recording} {
		reply, err := (&http.Client{Transport: transport}).Get(server.URL + "/a.whl")
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(reply.Body)
		if err = errors.Join(err, reply.Body.Close(), recording.Save()); err != nil || string(body) != "the wheel" {
			t.Fatalf("got %q, %v", body, err)
		}
	}
	if index, err := os.ReadFile(filepath.Join(dir, fileIndex)); err != nil || strings.Contains(string(index), "SIGNED") {
		t.Errorf("got %s, %v", index, err)
	}
}

func FuzzProject(f *testing.F) {
	f.Add("@a:registry=https://a.test/${HOME}\n")
	f.Add("npmScopes: {a: {npmRegistryServer: \"http://localhost/\\nproxy=x\"}}")
	f.Fuzz(func(t *testing.T, text string) {
		p, s := Project{}, &Settings{env: map[string]string{}}
		for _, file := range ProjectFiles {
			_ = p.Read(file, text) // most texts are not valid
		}
		s.Follow(p)
		for line := range strings.Lines(string(s.HomeFiles()[".npmrc"])) {
			if key, _, _ := strings.Cut(line, "="); key != "audit" && !registryKey.MatchString(key) || strings.Contains(line, "${") {
				t.Errorf("a project has set %q", line)
			}
		}
	})
}
