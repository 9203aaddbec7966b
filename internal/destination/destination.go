// Package destination matches attempts to go online against the patterns that
// users write in lists of purposes and of expected destinations.
package destination

import (
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strings"
)

// Pattern is a host or an address, and perhaps the start of a path.
type Pattern struct {
	Host string // in lower case; each * stands for any characters
	Path string // empty, or from "/"; it matches whole segments
}

var (
	hostName = regexp.MustCompile(`^[a-z0-9_*-]+(\.[a-z0-9_*-]+)*$`)
	urlStart = regexp.MustCompile(`^[^/]*//[^/?#]*`) // the scheme and the authority
)

// Parse reads a pattern such as "api.example.com", "*.example.com",
// "example.com/v1/events" or "192.0.2.1". A scheme in front is ignored.
func Parse(text string) (Pattern, error) {
	rest := strings.TrimSpace(text)
	if _, after, ok := strings.Cut(rest, "://"); ok {
		rest = after
	}
	host, rest, _ := strings.Cut(rest, "/")
	p := Pattern{Host: Host(host)}
	if rest = strings.Trim(rest, "/"); rest != "" {
		p.Path = "/" + rest
	}
	if _, err := netip.ParseAddr(p.Host); err != nil && !hostName.MatchString(p.Host) || strings.Contains(p.Host, "%") || strings.ContainsAny(p.Path, " \t?*") {
		return Pattern{}, fmt.Errorf("%q is not a host or an address with an optional path, such as *.example.com or example.com/v1", text)
	}
	return p, nil
}

// Host is the one spelling of a host name or an address.
func Host(name string) string {
	if addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(name, "["), "]")); err == nil {
		return addr.Unmap().String()
	}
	return strings.ToLower(strings.TrimSuffix(name, "."))
}

// Split returns the host and the cleaned path of an attempt's URL, as far as it has them.
func Split(rawURL string) (host, urlPath string) {
	u, err := url.Parse(rawURL)
	if err != nil { // a malformed path must not hide the host
		u, err = url.Parse(urlStart.FindString(rawURL))
	}
	if err != nil || u.Host == "" {
		return "", ""
	}
	return Host(u.Hostname()), path.Clean("/" + u.Path)
}

// MatchesHost reports whether the pattern is about host, whatever its path.
func (p Pattern) MatchesHost(host string) bool {
	ok, _ := path.Match(p.Host, host)
	return ok && host != ""
}

// Matches reports whether the pattern covers that path of host.
func (p Pattern) Matches(host, urlPath string) bool {
	return p.MatchesHost(host) && (p.Path == "" || urlPath == p.Path || strings.HasPrefix(urlPath, p.Path+"/"))
}

// Narrower reports whether p says more than q about a destination that both match.
func (p Pattern) Narrower(q Pattern) bool {
	if len(p.Path) != len(q.Path) {
		return len(p.Path) > len(q.Path)
	}
	return len(p.Host)-strings.Count(p.Host, "*") > len(q.Host)-strings.Count(q.Host, "*")
}
