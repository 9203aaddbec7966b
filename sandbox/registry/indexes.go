package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

var (
	// PyPI is the public Python index.
	PyPI = &url.URL{Scheme: "https", Host: "pypi.org", Path: "/simple"}

	pythonFile = regexp.MustCompile(`\.(whl|tar\.gz|zip)(\.metadata)?$`)
	nonWord    = regexp.MustCompile(`\W`)
)

// shouted spells a registry's name as it stands in a variable's.
func shouted(name string) string { return strings.ToUpper(nonWord.ReplaceAllString(name, "_")) }

// readIndexLogins reads the logins that Poetry and PDM keep by an index's name.
func (s *Settings) readIndexLogins() error {
	var poetry struct {
		Logins map[string]login `toml:"http-basic"`
	}
	var pdm struct{ PyPI map[string]any }
	err := errors.Join(readTOML(inConfig("pypoetry/auth.toml"), &poetry), readTOML(inConfig("pdm/config.toml"), &pdm))
	for name, l := range poetry.Logins {
		s.indexLogins[shouted(name)] = l
	}
	for name, value := range pdm.PyPI {
		if table, ok := value.(map[string]any); ok {
			var l login
			l.Username, _ = table["username"].(string)
			l.Password, _ = table["password"].(string)
			s.indexLogins[shouted(name)] = l
			index, _ := table["url"].(string)
			s.add(index)
		}
	}
	index, _ := pdm.PyPI["url"].(string)
	s.setURLs(cmp.Or(os.Getenv("PDM_PYPI_URL"), index), "PDM_PYPI_URL")
	return err
}

type login struct{ Username, Password string }

// lendIndexLogin notes the login that the user has for an index's name, or else for its host.
func (s *Settings) lendIndexLogin(name string, u *url.URL) {
	name = shouted(name)
	inVariables := func(prefix string) login {
		return login{os.Getenv(prefix + name + "_USERNAME"), os.Getenv(prefix + name + "_PASSWORD")}
	}
	l := cmp.Or(inVariables("UV_INDEX_"), inVariables("POETRY_HTTP_BASIC_"), s.indexLogins[name], s.netrc[strings.ToLower(u.Hostname())])
	if l != (login{}) {
		s.credentials = append(s.credentials, credential{registry: u, header: s.basic(l.Username, l.Password), index: true})
	}
}

func (s *Settings) followIndex(kind, name string, u *url.URL) {
	if s.mayLogIn(u) && (&transport{Settings: s}).credentialFor(u) == "" {
		s.lendIndexLogin(name, u)
	}
	if kind != explicitIndex {
		s.indexes = append(s.indexes, u)
	}
	if kind == defaultIndex && os.Getenv("UV_DEFAULT_INDEX")+os.Getenv("UV_INDEX_URL") == "" {
		delete(s.env, "UV_DEFAULT_INDEX") // it came from a file, which the project's own setting overrides
	}
	s.projectHosts = append(s.projectHosts, u.String())
}

// packageAt returns the name of the package whose page in an index is at u, or "".
func packageAt(u, index *url.URL) string {
	if rest, _ := below(u, index); within(u, index) && strings.Count(rest, "/") == 1 {
		return rest[1:]
	}
	return ""
}

// pythonIndexes returns the user's default index, and every index that a client may ask for any package.
func (s *Settings) pythonIndexes() (first *url.URL, all []*url.URL) {
	first, all = PyPI, slices.Clone(s.indexes)
	for _, name := range []string{"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX"} {
		for text := range strings.FieldsSeq(s.env[name]) {
			u, _ := url.Parse(text) // it was parsed before
			if name == "PIP_INDEX_URL" {
				first = u
			} else if !slices.ContainsFunc(all, func(other *url.URL) bool { return *other == *u }) && text != s.env["PIP_INDEX_URL"] {
				all = append(all, u)
			}
		}
	}
	return first, append(all, first)
}

// isPrivateName reports whether r asks the public Python index, or its mirror, for a package that a private index has.
// pip and PDM ask every index for every name, and go on without one that fails. So an index that cannot tell is an error.
func (t *transport) isPrivateName(r *http.Request) (bool, error) {
	first, all := t.pythonIndexes()
	name := cmp.Or(packageAt(r.URL, PyPI), packageAt(r.URL, first))
	for _, index := range all {
		// PyTorch's index is public, and answers 403 for a package that it lacks.
		if name == "" || address(index) == address(r.URL) || index.Host == PyPI.Host || index.Host == "download.pytorch.org" {
			continue
		}
		has, err := t.hasPackage(r.Context(), index, first, name)
		if err != nil {
			return false, refusal(fmt.Sprintf("it may be a private package of the index at %s, which lab could not ask: %v", index.Host, err))
		}
		if has && t.isPrivate(r.Context(), index) {
			return true, nil
		}
	}
	return false, nil
}

// hasPackage follows an index's redirects. An index that hands a name on to the public or the default index lacks that package.
func (t *transport) hasPackage(ctx context.Context, index, first *url.URL, name string) (bool, error) {
	page := index.JoinPath(name + "/")
	for range 10 {
		reply, err := t.get(ctx, page, "text/html") //nolint:bodyclose // get closes it
		if err != nil || reply.StatusCode == http.StatusNotFound {
			return false, err
		}
		if reply.StatusCode < http.StatusMultipleChoices {
			return true, nil
		}
		if page, err = reply.Location(); err != nil || reply.StatusCode >= http.StatusBadRequest {
			return false, errors.New("it answered " + reply.Status + "; check that index, and your login for it")
		}
		isPublic := slices.Contains([]string{PyPI.Host, "pypi.python.org"}, strings.ToLower(page.Hostname()))
		if isPublic || packageAt(page, first) != "" && packageAt(page, index) == "" {
			return false, nil
		}
	}
	return false, errors.New("it redirects too many times; check that index")
}

func (t *transport) isPrivate(ctx context.Context, index *url.URL) bool {
	if t.credentialFor(index) != "" {
		return true
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", index.Hostname())
	return err != nil || slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return refusePrivate(addr) != nil })
}

// get asks a question of lab's own. The reply has no body.
func (t *transport) get(ctx context.Context, u *url.URL, accept string) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	r.Header.Set("Accept", accept)
	if err := t.checkScope(u); err != nil {
		return nil, err
	}
	reply, err := t.sendWithLogin(r)
	if err != nil {
		return nil, err
	}
	return reply, reply.Body.Close()
}

// poetryMirror returns the same page in the user's default index, or nil. Poetry has no setting
// for a mirror, and reads only the public index's JSON, which not every mirror has.
func (t *transport) poetryMirror(r *http.Request) *url.URL {
	first, _ := t.pythonIndexes()
	if first.Host == PyPI.Host || r.URL.Hostname() != PyPI.Host || !strings.HasPrefix(r.UserAgent(), "poetry/") {
		return nil
	}
	page := first.JoinPath("..", r.URL.Path)
	if name := packageAt(r.URL, PyPI); name != "" {
		page = first.JoinPath(name + "/")
	}
	reply, err := t.get(r.Context(), page, r.Header.Get("Accept")) //nolint:bodyclose // get closes it
	if err != nil || reply.StatusCode != http.StatusOK || !strings.Contains(reply.Header.Get("Content-Type"), "json") {
		return nil
	}
	return page
}
