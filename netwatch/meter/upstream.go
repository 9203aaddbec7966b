package meter

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/transform"

	"lab/netwatch/exchange"
	"lab/netwatch/internal/wire"
)

// Upstream is the server that a route leads to.
type Upstream struct {
	URL       *url.URL          // without /v1; it may have a path prefix
	Key       string            // added on the way out, and kept from the agent and the record
	Model     string            // if set, it replaces the model that the agent names
	Router    bool              // a llama-server in router mode, whose GET routes need Model too
	Kind      string            // [exchange.LlamaServer], one of its like, or any other name
	Transport http.RoundTripper // nil: one that uses the host's proxy and CA settings
}

var defaultTransport = func() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.WriteBufferSize, t.ReadBufferSize = bufferSize, bufferSize
	return t
}()

func (u Upstream) transport() http.RoundTripper {
	if u.Transport != nil {
		return u.Transport
	}
	return defaultTransport
}

// authorize adds the key.
func (u Upstream) authorize(r *http.Request) {
	if u.Key == "" {
		return
	}
	r.Header.Set("Authorization", "Bearer "+u.Key)
	for _, api := range wire.All() {
		if api.Authorize != nil {
			api.Authorize(r, u.Key)
		}
	}
}

// ask posts to a llama-server's template or tokenizer.
func (u Upstream) ask(ctx context.Context, path string, body *wire.Object, answer any) error {
	if u.Model != "" {
		body.Set("model", wire.JSON(u.Model))
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, u.URL.JoinPath(path).String(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	u.authorize(request)
	setBody(request, body.String())
	reply, err := u.transport().RoundTrip(request)
	if err != nil {
		return fmt.Errorf("the server's %s: %w: %s", path, exchange.ErrNoAnswer, newMask(u.Key, true).all(err.Error()))
	}
	defer reply.Body.Close()
	data, err := io.ReadAll(io.LimitReader(reply.Body, maxReply))
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("the server's %s answered with HTTP %d", path, reply.StatusCode)
	}
	if err = errors.Join(err, json.Unmarshal(data, answer)); err != nil {
		return fmt.Errorf("the server's %s: %w", path, err)
	}
	return nil
}

// identity is equal for upstreams that are the same model.
func (u Upstream) identity() string {
	if u.Router {
		return fmt.Sprint(u.URL, " ", u.Model)
	}
	return fmt.Sprint(u.URL)
}

// minSecret is the length from which a key cannot be an ordinary word. A shorter
// one, such as "test", is masked only in errors, or the model's own text would suffer.
const minSecret = 12

// mask hides a key, in each of its spellings, under as many asterisks.
type mask [][]byte

func newMask(key string, inError bool) (m mask) {
	if key == "" || (len(key) < minSecret && !inError) {
		return nil
	}
	for _, spelling := range slices.Compact([]string{key, url.QueryEscape(key), strings.ReplaceAll(key, "/", `\/`)}) {
		m = append(m, []byte(spelling))
	}
	return m
}

func (m mask) all(s string) string {
	for _, secret := range m {
		s = strings.ReplaceAll(s, string(secret), strings.Repeat("*", len(secret)))
	}
	return s
}

func (m mask) reader(r io.Reader) io.Reader {
	if len(m) == 0 {
		return r
	}
	return transform.NewReader(r, m)
}

// Transform holds back only bytes that could be the start of the key. A stream's
// events end with a newline, which no key holds, so none of them is delayed.
func (m mask) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	n := copy(dst, src)
	out := dst[:n]
	for _, secret := range m {
		for i := bytes.Index(out, secret); i >= 0; i = bytes.Index(out, secret) {
			if copy(out[i:], bytes.Repeat([]byte("*"), len(secret))); bytes.HasPrefix(out[i:], secret) {
				break // a key of asterisks
			}
		}
	}
	if n < len(src) {
		err = transform.ErrShortDst
	} else if atEOF {
		return n, n, nil
	}
	held := 0
	for _, secret := range m {
		for length := min(len(secret)-1, n); length > held; length-- {
			if bytes.HasSuffix(out, secret[:length]) {
				held = length
			}
		}
	}
	if held > 0 && err == nil {
		err = transform.ErrShortSrc
	}
	return n - held, n - held, err
}

func (mask) Reset() {}
