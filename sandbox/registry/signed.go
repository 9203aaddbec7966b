package registry

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
)

var (
	pageType    = regexp.MustCompile(`(?i)html|json|xml`)
	packageFile = regexp.MustCompile(`\.(whl|zip|tgz|gz|bz2|xz|zst|egg|metadata|crate|gem|jar|deb|conda)$`)
	signature   = regexp.MustCompile(`(?i)(^|&)([\w-]*(signature|token|credential|secret)|sig|jwt|hmac|auth|api_?key)=[^&]{8}`)
	linkLogin   = regexp.MustCompile(`^(https?:(?:\\?/){2})[^/?#]+@`)
	checksum    = regexp.MustCompile(`#\w+(=\w+)?$`)
	standIn     = regexp.MustCompile(`lab-link=[0-9a-f]{16}`)
)

// signedLinks holds what was taken out of the links in recorded pages. It is never stored.
type signedLinks struct{ byStandIn sync.Map }

// A signedLink is the parts of a link that may open it to whoever holds them.
type signedLink struct {
	query string
	user  *url.Userinfo
}

// hide gives each signed link in a page a stand-in for its query and login.
// That depends only on the page's key and the link's place, so a new signature gives the same recording.
func (s *signedLinks) hide(key string, page []byte, isJSON bool) []byte {
	out, count := make([]byte, 0, len(page)), 0
	for len(page) > 0 {
		end := bytes.IndexAny(page, "\"'<> \t\r\n")
		if end < 0 {
			end = len(page)
		}
		word := bytes.TrimRight(page[:end], `\`)
		if link, ok := signedParts(word, isJSON); ok {
			count++
			name := fmt.Sprintf("lab-link=%.8x", sha256.Sum256(fmt.Append(nil, key, " ", count)))
			s.byStandIn.Store(name, link)
			address := linkLogin.ReplaceAll(word, []byte("$1"))
			if i := bytes.IndexAny(address, "?#"); i >= 0 {
				address = address[:i]
			}
			out = fmt.Appendf(out, "%s?%s%s", address, name, checksum.Find(word))
		} else {
			out = append(out, word...)
		}
		end = min(end+1, len(page))
		out, page = append(out, page[len(word):end]...), page[end:]
	}
	return out
}

// signedParts takes any query of a package's file for a signature. Another link's query must look like one.
func signedParts(word []byte, isJSON bool) (signedLink, bool) {
	if !bytes.ContainsRune(word, '?') && (!bytes.HasPrefix(word, []byte("http")) || !linkLogin.Match(word)) {
		return signedLink{}, false
	}
	text := html.UnescapeString(string(word))
	if isJSON && json.Unmarshal(fmt.Appendf(nil, `"%s"`, word), &text) != nil {
		return signedLink{}, false
	}
	u, err := url.Parse(strings.TrimPrefix(text, "href="))
	if err != nil {
		return signedLink{}, false
	}
	return signedLink{u.RawQuery, u.User}, u.User != nil || u.RawQuery != "" && packageFile.MatchString(u.Path) || signature.MatchString(u.RawQuery)
}

// restore puts back what a request's stand-in is for, and reports whether it had one.
func (s *signedLinks) restore(req *http.Request) bool {
	name := standIn.FindString(req.URL.RawQuery)
	stored, _ := s.byStandIn.Load(name)
	link, ok := stored.(signedLink)
	if !ok {
		return false
	}
	req.URL.RawQuery = strings.Replace(req.URL.RawQuery, name, link.query, 1)
	if link.user != nil {
		password, _ := link.user.Password()
		req.SetBasicAuth(link.user.Username(), password)
	}
	return true
}
