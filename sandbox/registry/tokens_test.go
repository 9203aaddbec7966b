package registry

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const urlToken = "Zq7xK2mPw9RtLb4N"

func TestWhichPieceOfAURLIsAToken(t *testing.T) {
	for target, token := range map[string]string{
		"/" + urlToken + "/team/python/simple/":         urlToken,
		"/t/lowercase/channel":                          "lowercase",
		"/simple?a=1&token=lowercase":                   "lowercase",
		"/ab-0f3c9a1e-77d2-4b1c-9e0a-5d6f7a8b9c0d/":     "ab-0f3c9a1e-77d2-4b1c-9e0a-5d6f7a8b9c0d",
		"/artifactory/api/pypi/team2-python-all/simple": "",
		"/api/v4/projects/12345678/packages/npm/":       "",
	} {
		s := &Settings{named: map[string]bool{}}
		if got := s.add("https://a.test" + target).RequestURI(); strings.Join(s.tokens.secrets, " ") != token || token == "" && got != target {
			t.Errorf("%s became %s, with the tokens %q", target, got, s.tokens.secrets)
		}
	}
}

func TestATokenInARegistrysURLIsNotRecorded(t *testing.T) {
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "has the token: ", strings.Contains(r.RequestURI, urlToken))
	}))
	defer files.Close()
	index := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !strings.Contains(r.RequestURI, urlToken):
			w.WriteHeader(http.StatusUnauthorized)
		case !strings.HasSuffix(r.URL.Path, "/"):
			http.Redirect(w, r, r.URL.Path+"/?"+r.URL.RawQuery, http.StatusFound)
		default:
			fmt.Fprintf(w, `<a href="%s/dl/%s/a.whl">a</a>`, files.URL, urlToken)
		}
	}))
	defer index.Close()
	for _, target := range []string{"/" + urlToken + "/simple", "/simple?token=" + urlToken, "/t/" + urlToken} {
		settings(t, map[string]string{".npmrc": "registry=" + index.URL + target, ".pip/pip.conf": "[global]\nindex-url=" + files.URL})
		t.Setenv("CONDA_CHANNEL_ALIAS", index.URL+"/t/"+urlToken)
		s, err := Load()
		if err != nil {
			t.Fatal(err)
		}
		dir := t.TempDir()
		recording, recorder := s.Record(dir)
		download := func(transport http.RoundTripper) {
			// The second address is that of a lock file.
			for _, start := range []string{s.env["npm_config_registry"], index.URL + target, "https://" + s.mirrors[0].from.Host + "/a"} {
				page := fetch(transport, start)
				if got := fetch(transport, regexp.MustCompile(`http:[^"]+`).FindString(page)); got != "200 has the token: true" || strings.Contains(page, urlToken) {
					t.Errorf("%s: got %s from %s", start, got, page)
				}
			}
		}
		download(recorder)
		if got := fetch(recorder, files.URL+"/elsewhere/"+standInFor(urlToken)); got != "200 has the token: false" {
			t.Errorf("a place that no registry named: %s", got)
		}
		if err := recording.Save(); err != nil {
			t.Fatal(err)
		}
		replay, err := OpenRecording(dir)
		if err != nil {
			t.Fatal(err)
		}
		download(replay)
		seen := fmt.Sprintf("%s %s", s.Env(), s.HomeFiles())
		names, _ := filepath.Glob(filepath.Join(dir, "*"))
		for _, name := range names {
			data, err := os.ReadFile(name)
			if err != nil {
				t.Fatal(err)
			}
			seen += string(data)
		}
		if strings.Contains(seen, urlToken) {
			t.Errorf("the token is in %s", seen)
		}
	}
}

func FuzzURLTokens(f *testing.F) {
	f.Add("/t/"+urlToken+"/a?b="+urlToken, `<a href="/x/`+urlToken+`">`)
	f.Fuzz(func(t *testing.T, target, page string) {
		var k urlTokens
		u, err := url.Parse("https://a.test/" + urlToken + "/" + target)
		if err == nil && strings.Contains(k.take(u).RequestURI()+" "+k.hideLinks(u, page), urlToken) {
			t.Errorf("the token is left in %q or %q", target, page)
		}
	})
}
