package registry

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

var (
	urlPiece     = regexp.MustCompile(`[^/?&=#\s]+`)
	plainWords   = regexp.MustCompile(`^@?(?:(?:[A-Z]?[a-z]*|[A-Z]+)\d{0,4}(?:[-_.+]|$))+$`)
	tokenStandIn = regexp.MustCompile(`lab-token-[0-9a-f]{8}`)
)

// urlTokens holds the tokens in the paths and queries of the user's registry URLs. Everything
// but [urlTokens.send] works with stand-ins, so a name that is taken for a token still reaches its registry.
type urlTokens struct {
	secrets []string
	places  sync.Map // where a stand-in may become its token again, and the origins of those places
}

// standInFor depends only on the token, so that a replay can tell a token in a lock file without holding it.
func standInFor(token string) string {
	return fmt.Sprintf("lab-token-%.4x", sha256.Sum256([]byte(token)))
}

func origin(u *url.URL) string { return u.Scheme + "://" + address(u) }

// take notes the tokens in a registry's URL, and returns the URL with stand-ins.
// A token is a piece that the URL labels as one, or a long piece that is not made of words.
func (k *urlTokens) take(u *url.URL) *url.URL {
	text := u.RequestURI()
	for _, at := range urlPiece.FindAllStringIndex(text, -1) {
		before, piece := text[:at[0]], text[at[0]:at[1]]
		labelled := strings.HasSuffix(before, "/t/") || signature.MatchString(before[strings.LastIndexAny(before, "?&")+1:]+piece)
		random := len(piece) >= 12 && !plainWords.MatchString(piece)
		if (labelled && len(piece) >= 8 || random) && !tokenStandIn.MatchString(piece) && !slices.Contains(k.secrets, piece) {
			k.secrets = append(k.secrets, piece)
		}
	}
	slices.SortStableFunc(k.secrets, func(a, b string) int { return len(b) - len(a) }) // one may hold another
	return k.hideURL(u)
}

func (k *urlTokens) hide(text string) string {
	for _, token := range k.secrets {
		text = strings.ReplaceAll(text, token, standInFor(token))
	}
	return text
}

// swap replaces each stand-in in u. Its place is the origin, the path or parameter that leads up to it, and the stand-in.
func swap(u *url.URL, with func(place, standIn string) string) *url.URL {
	text := u.RequestURI()
	for _, at := range slices.Backward(tokenStandIn.FindAllStringIndex(text, -1)) {
		start := max(strings.LastIndexAny(text[:at[0]], "?&"), 0)
		text = text[:at[0]] + with(origin(u)+"/"+strings.TrimLeft(text[start:at[1]], "?&"), text[at[0]:at[1]]) + text[at[1]:]
	}
	return withTarget(u, text)
}

// withTarget returns u with another path and query.
func withTarget(u *url.URL, target string) *url.URL {
	parsed, err := url.ParseRequestURI(target)
	if err != nil || target == u.RequestURI() {
		return u
	}
	moved := *u
	moved.Path, moved.RawPath, moved.RawQuery = parsed.Path, parsed.RawPath, parsed.RawQuery
	return &moved
}

// hideURL returns u with stand-ins. Whoever wrote u knew its tokens, so they may go to the same place again.
func (k *urlTokens) hideURL(u *url.URL) *url.URL {
	var known []string
	for _, token := range k.secrets {
		if text := u.RequestURI(); strings.Contains(text, token) && !strings.Contains(text, standInFor(token)) {
			known = append(known, standInFor(token))
		}
	}
	return swap(withTarget(u, k.hide(u.RequestURI())), func(place, standIn string) string {
		if slices.Contains(known, standIn) {
			k.places.Store(place, k.secrets[slices.IndexFunc(k.secrets, func(token string) bool { return standInFor(token) == standIn })])
			k.places.Store(origin(u), "")
		}
		return standIn
	})
}

// hideLinks hides the tokens in a text that came from base, and notes where its links take them.
func (k *urlTokens) hideLinks(base *url.URL, text string) string {
	hidden := k.hide(text)
	if hidden == text {
		return text
	}
	for word := range strings.FieldsFuncSeq(text, func(c rune) bool { return strings.ContainsRune("\"'<> \t\r\n", c) }) {
		word = strings.NewReplacer(`\/`, "/", `\u0026`, "&").Replace(html.UnescapeString(strings.TrimPrefix(word, "href=")))
		if link, err := base.Parse(word); err == nil && k.hide(word) != word {
			k.hideURL(link)
		}
	}
	return hidden
}

// send puts the tokens back into a request that only reads, and takes them out of the reply.
func (k *urlTokens) send(r *http.Request, next func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	if _, known := k.places.Load(origin(r.URL)); !known {
		return next(r)
	}
	out := r.Clone(r.Context())
	if onlyReads(r) || r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/git-upload-pack") {
		out.URL = swap(r.URL, func(place, standIn string) string {
			if token, ok := k.places.Load(place); ok {
				return token.(string)
			}
			return standIn
		})
	}
	for _, name := range []string{"Range", "Accept-Encoding"} {
		out.Header.Del(name) // the reply must come whole and unpacked, or it could not be searched
	}
	reply, err := next(out)
	if err != nil {
		return nil, err
	}
	reply.Request = r
	reply.Header.Del("Accept-Ranges")
	for _, values := range reply.Header {
		for i, value := range values {
			values[i] = k.hideLinks(out.URL, value)
		}
	}
	kind := reply.Header.Get("Content-Type")
	if isText := pageType.MatchString(kind) || strings.HasPrefix(kind, "text/") || strings.HasSuffix(r.URL.Path, ".json"); isText && r.Method != http.MethodHead {
		page, err := io.ReadAll(http.MaxBytesReader(nil, reply.Body, mostInPage))
		if err = errors.Join(err, reply.Body.Close()); err != nil {
			return nil, err
		}
		if utf8.Valid(page) { // else it is an archive with a wrong type
			page = []byte(k.hideLinks(out.URL, string(page)))
		}
		reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(page)), int64(len(page))
		reply.Header.Set("Content-Length", fmt.Sprint(len(page)))
	}
	reply.Body = &secretGuard{ReadCloser: reply.Body, secrets: k.secrets}
	return reply, nil
}
