package registry

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// fetch gives a reply's status and body, or the error.
func fetch(transport http.RoundTripper, url string) string {
	reply, err := (&http.Client{Transport: transport}).Get(url)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return fmt.Sprint(reply.StatusCode, " ", string(body))
}

func TestTheRegistriesInAProjectsFiles(t *testing.T) {
	const u = "https://a.test/x"
	for _, c := range [][3]string{
		{".yarnrc", "# ours\r\n\"@A:registry\" \"" + u + "\"\r\n", "@a:registry"},
		{"bunfig.toml", "[install.scopes]\na = {url = '" + u + "', token = '$TOKEN'}", "@a:registry"},
		{"pnpm-workspace.yaml", "registries: {default: '" + u + "'}", "registry"},
		{"requirements.txt", "six\r\n--extra-index-url=https://${A}:${B}@a.test/x\r\n", "extra-index " + u},
		{"uv.toml", "index = [{name = 'a', url = '" + u + "', default = true}]", "default-index a"},
		{"uv.lock", "package = [{source.registry = '" + u + "'}, {source.registry = '" + PyPI.String() + "'}]", "explicit-index " + u},
		{"pyproject.toml", "[[tool.poetry.source]]\nname = 'a'\nurl = '" + u + "'\npriority = 'explicit'", "explicit-index a"},
		{"b/.cargo/config.toml", "[source]\ncrates-io.replace-with = 'a'\na.registry = 'sparse+" + u + "'", "cargo-mirror a"},
	} {
		p := Project{}
		if err := p.Read(c[0], c[1]); err != nil || !maps.Equal(p, Project{c[2]: u}) {
			t.Errorf("%s: got %q, %v", c[0], p, err)
		}
	}
}

func TestAPrivatePythonNameStaysWithItsIndex(t *testing.T) {
	var asked []string
	mirror := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { asked = append(asked, r.URL.Path) }))
	defer mirror.Close()
	private := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if !strings.Contains(r.URL.Path, "ours") {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer private.Close()
	const netrc = "machine 127.0.0.1 login me password "
	for _, c := range []struct{ netrc, variable, url, want string }{
		{netrc + "right", "", private.URL + "/simple/ours/", "200"},
		{netrc + "wrong", "right", private.URL + "/files/ours-1.whl", "200"},
		{netrc + "right", "", private.URL + "/admin/ours", "401"},
		{"", "right", private.URL + "/simple/ours/", "no registry setting of your own"},
		{netrc + "right", "", mirror.URL + "/simple/six/", "200"},
		{netrc + "right", "", mirror.URL + "/simple/ours/", "404"},
		{netrc + "wrong", "", mirror.URL + "/simple/ours/", "could not ask: it answered 401"},
		{"", "", mirror.URL + "/simple/ours/", "127.0.0.1 is a local"},
	} {
		s := settings(t, map[string]string{".netrc": c.netrc, ".pip/pip.conf": "[global]\nindex-url = " + mirror.URL + "/simple"})
		t.Setenv("UV_INDEX_OUR_OWN_PASSWORD", c.variable)
		s.Follow(Project{"extra-index our-own": private.URL + "/simple"})
		if got := fetch(s.Transport(), c.url); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	if !slices.Equal(asked, []string{"/simple/six/"}) {
		t.Errorf("the mirror was asked for %q", asked)
	}
}

func TestPoetryIsSentToAMirrorThatItCanRead(t *testing.T) {
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "six") {
			w.Header().Set("Content-Type", "application/json")
		}
	}))
	defer mirror.Close()
	tr := settings(t, map[string]string{".pip/pip.conf": "[global]\nindex-url = " + mirror.URL + "/a/simple/"}).Transport().(*transport)
	for page, mirrored := range map[string]bool{"/simple/six/": true, "/pypi/six/1.0/json": true, "/simple/other/": false} {
		r := httptest.NewRequest(http.MethodGet, "https://"+PyPI.Host+page, nil)
		r.Header.Set("User-Agent", "poetry/2.1")
		if got := tr.poetryMirror(r); (got != nil) != mirrored || mirrored && got.String() != mirror.URL+"/a"+page {
			t.Errorf("%s: got %v", page, got)
		}
	}
}

func TestASignedLinkInAPageIsNotRecorded(t *testing.T) {
	const query = "e=1&s=SIGNED%2B"
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, _, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/html":
			w.Header().Set("Content-Type", "text/html")
			fmt.Fprintf(w, `<a href="http://%s/a.whl?%s#sha256=ab">Why? me@a.test</a>`, r.Host, html.EscapeString(query))
		case r.URL.Path == "/json" || r.URL.Path == "/login":
			w.Header().Set("Content-Type", "application/json")
			link := map[string]string{"/json": "http://" + r.Host + "/a.tgz?" + query, "/login": "http://SIGNED:x@" + r.Host + "/a"}[r.URL.Path]
			_ = json.NewEncoder(w).Encode([]string{link, "/search?q=a"})
		case r.URL.Path == "/a.whl":
			http.Redirect(w, r, "/store?"+r.URL.RawQuery, http.StatusFound)
		case r.URL.RawQuery == query || user == "SIGNED":
			fmt.Fprint(w, "the package")
		}
	}))
	defer server.Close()
	dir := t.TempDir()
	recording, recorder := settings(t, map[string]string{".npmrc": "registry=" + server.URL}).Record(dir)
	for _, transport := range []http.RoundTripper{recorder, recording} {
		for name, kept := range map[string]string{"/html": `#sha256=ab">Why? me@a.test</a>`, "/json": `","/search?q=a"]`, "/login": `"]`} {
			page := fetch(transport, server.URL+name)
			if got := fetch(transport, regexp.MustCompile(`http:[^"]+`).FindString(page)); got != "200 the package" || !strings.Contains(page, kept) {
				t.Errorf("got %s from %s", got, page)
			}
		}
	}
	if err := recording.Save(); err != nil {
		t.Fatal(err)
	}
	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	for _, file := range files {
		if data, err := os.ReadFile(file); err != nil || strings.Contains(string(data), "SIGNED") {
			t.Errorf("got %s, %v", data, err)
		}
	}
}

func FuzzSignedLinks(f *testing.F) {
	f.Add(`<a href="https://a:b@a.test/a.whl?s=1&#38;t=2#md5=1">`, false)
	f.Add(`{"a": "\"https:\/\/a.test\/a.tgz?s=1\u0026t=2\""}`, true)
	f.Fuzz(func(t *testing.T, page string, isJSON bool) {
		got := (&signedLinks{}).hide("", []byte(page), isJSON)
		if !standIn.Match(got) && string(got) != page || isJSON && json.Valid([]byte(page)) && !json.Valid(got) {
			t.Errorf("%q became %q", page, got)
		}
	})
}

func TestAnIndexThatRedirects(t *testing.T) {
	mirror := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer mirror.Close()
	private := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		to := map[string]string{
			"/simple/public/": PyPI.String() + "/public/", "/simple/mirrored/": mirror.URL + "/simple/mirrored/",
			"/simple/Ours/": "/simple/ours/", "/simple/Gone/": "/simple/gone/", "/simple/Public/": "../public/", "/simple/loop/": "/simple/loop/",
		}[r.URL.Path]
		if to != "" {
			http.Redirect(w, r, to, http.StatusSeeOther)
		} else if r.URL.Path != "/simple/ours/" {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer private.Close()
	s := settings(t, map[string]string{".pip/pip.conf": "[global]\nindex-url = " + mirror.URL + "/simple\nextra-index-url = " + private.URL + "/simple"})
	tr := s.Transport().(*transport)
	tr.anywhere.Proxy = func(r *http.Request) (*url.URL, error) {
		if !isLoopback(r.URL.Hostname()) {
			return nil, fmt.Errorf("lab asked %s", r.URL.Host)
		}
		return nil, nil
	}
	for name, want := range map[string]string{"public": "200 ", "mirrored": "200 ", "Public": "200 ", "Gone": "200 ", "Ours": "404 ", "loop": "too many times"} {
		if got := fetch(tr, mirror.URL+"/simple/"+name+"/"); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}
