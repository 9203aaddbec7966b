package meter

import (
	"bytes"
	"io"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/text/transform"
)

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
