package registry

import (
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
)

// privateHost is the host of a GOPRIVATE pattern that names one company's machines, and so not "*" or "*.com".
var privateHost = regexp.MustCompile(`^(?:[\w*?.-]+\.)?[\w-]+\.[\w-]+$`)

// addPrivateModules notes the patterns of the Go modules that are fetched from their repositories.
func (s *Settings) addPrivateModules(list string) {
	for pattern := range strings.SplitSeq(strings.ToLower(list), ",") {
		pattern = strings.Trim(pattern, " /")
		if host, _, _ := strings.Cut(pattern, "/"); privateHost.MatchString(host) {
			s.modules = append(s.modules, pattern)
		}
	}
}

func (s *Settings) hostsModules(host string) bool {
	return slices.ContainsFunc(s.modules, func(pattern string) bool {
		pattern, _, _ = strings.Cut(pattern, "/")
		matched, _ := path.Match(pattern, host) // Go also ignores a bad pattern
		return matched
	})
}

// fetchesModule reports whether r is a step of Go or git in fetching a private module. A push is none.
func (s *Settings) fetchesModule(r *http.Request) bool {
	u := r.URL
	if u.Scheme != "https" || u.Port() != "" && u.Port() != "443" || u.EscapedPath() != u.Path || path.Clean(u.Path) != u.Path {
		return false
	}
	var module string
	var ok bool
	switch r.Method + " " + u.RawQuery {
	case "GET go-get=1":
		module, ok = u.Path, true
	case "GET service=git-upload-pack":
		module, ok = strings.CutSuffix(u.Path, "/info/refs")
	case "POST ":
		module, ok = strings.CutSuffix(u.Path, "/git-upload-pack")
		ok = ok && r.Header.Get("Content-Type") == "application/x-git-upload-pack-request"
	}
	parts := strings.Split(strings.ToLower(u.Hostname()+strings.TrimSuffix(module, ".git")), "/")
	return ok && slices.ContainsFunc(s.modules, func(pattern string) bool {
		length := min(strings.Count(pattern, "/")+1, len(parts))
		matched, _ := path.Match(pattern, path.Join(parts[:length]...))
		return matched
	})
}
