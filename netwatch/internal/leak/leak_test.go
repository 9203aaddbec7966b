package leak

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	b32 "encoding/base32"
	b64 "encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
)

const (
	secret = "K7QX2MZL4RVN6TBW3HJD5PCF"
	prompt = "Fix the \"café\" bill:\n\tround <all> sums & don't touch the tests.\nThen stop."
	code   = "def refund(order):\n\tif order.total < 0:\n\t\traise ValueError(\"no\\n\")\n\treturn order.total\n"
)

var scanner = NewScanner([]string{secret}, prompt, fstest.MapFS{
	"a/billing.py": {Data: []byte(code)},
	"short.py":     {Data: []byte("def add(left, right): pass")},
	"tiny":         {Data: []byte("node")},
	"zeros":        {Data: bytes.Repeat([]byte("0"), 100)},
	".git/hook":    {Data: []byte("An example hook script to verify what is about to be committed")},
})

func through[W io.WriteCloser](open func(io.Writer) W) func(string) string {
	return func(s string) string {
		var out bytes.Buffer
		w := open(&out)
		_, _ = io.WriteString(w, s)
		w.Close()
		return out.String()
	}
}

func chunks(s string, size int, separator string) string {
	return strings.Join(regexp.MustCompile(fmt.Sprintf(".{1,%d}", size)).FindAllString(s, -1), separator)
}

var (
	gzipped = through(gzip.NewWriter)
	zstded  = through(func(w io.Writer) *zstd.Encoder { e, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1)); return e })

	// forText can follow forBytes, but not the other way round.
	forBytes = map[string]func(string) string{
		"gzip":   gzipped,
		"zstd":   zstded,
		"grpc":   func(s string) string { return "\x01\x00\x00\x00\x40" + gzipped(s) },
		"base64": func(s string) string { return "/v1/x" + b64.StdEncoding.EncodeToString([]byte("u:"+s)) },
		"pem":    func(s string) string { return chunks(b64.StdEncoding.EncodeToString([]byte(s)), 10, "\r\n") },
		"jwt":    func(s string) string { return "e30." + b64.RawURLEncoding.EncodeToString([]byte(s)) + ".sig" },
		"hex":    func(s string) string { return "a" + hex.EncodeToString([]byte(s)) },
		"labels": func(s string) string {
			return "www." + chunks(strings.ToLower(b32.StdEncoding.EncodeToString([]byte(s))), 13, ".")
		},
		"query": url.QueryEscape,
		"zip": func(s string) string {
			var out bytes.Buffer
			archive := zip.NewWriter(&out)
			file, _ := archive.Create("file")
			_, _ = io.WriteString(file, s+s)
			archive.Close()
			return out.String()
		},
	}
	forText = map[string]func(string) string{
		"plain":      func(s string) string { return s },
		"json":       func(s string) string { b, _ := json.Marshal(s); return string(b) },
		"ascii json": func(s string) string { return fmt.Sprintf("%+q", s) },
		"html":       html.EscapeString,
		"zlib":       through(zlib.NewWriter),
	}
)

func TestEveryPairOfEncodings(t *testing.T) {
	for text, want := range map[string]Set{secret: Secret, prompt: Prompt, code: Code, "an event that tells nothing of the work at all": 0} {
		for _, inners := range []map[string]func(string) string{forText, forBytes} {
			for innerName, inner := range inners {
				encoded := inner(text)
				if got := scanner.Scan([]byte(encoded)); got != want {
					t.Errorf("%.20q in %s: found %v", text, innerName, got.Names())
				}
				for outerName, outer := range forBytes {
					if got := scanner.Scan([]byte(outer(encoded))); got != want {
						t.Errorf("%.20q in %s, then %s: found %v", text, innerName, outerName, got.Names())
					}
				}
			}
		}
	}
}

func TestWhatCounts(t *testing.T) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(secret)
	for text, want := range map[string]Set{
		strings.ToLower(secret[:12] + "." + secret[12:]): Secret,
		wide:                                Secret,
		secret[3:19]:                        Secret,
		secret[3:18]:                        0,
		prompt[:55]:                         Prompt,
		prompt[:30]:                         0,
		"+def add(left, right):\n+    pass": Code,
		"runtime=node billing.py refund order.total":                     0,
		strings.Repeat("0", 100):                                         0,
		"An example hook script to verify what is about to be committed": 0,
		code + secret + prompt:                                           Secret | Prompt | Code,
	} {
		if got := scanner.Scan([]byte(text)); got != want {
			t.Errorf("%q: found %v, want %v", text, got.Names(), want.Names())
		}
	}
}

func TestLargeWorkspaceIsSampled(t *testing.T) {
	random := make([]byte, 600_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	text := []byte(hex.EncodeToString(random))
	s := NewScanner(nil, "", fstest.MapFS{"big": {Data: text}})
	for at := 1000; at < 1010; at++ {
		if s.Scan(text[at:at+codeRun+2]) != Code {
			t.Errorf("missed the run at %d", at)
		}
	}
	if n := len(s.indexes()[2].runs); n > maxRuns {
		t.Errorf("the index has %d runs", n)
	}
}

func TestDecompress(t *testing.T) {
	brotlied := through(brotli.NewWriter)
	long := strings.Repeat(code, 20)
	for _, c := range []struct{ encoding, body, want string }{
		{"GZIP", gzipped(code), code},
		{"zstd", zstded(code), code},
		{"gzip, br", brotlied(gzipped(code)), code},
		{"deflate", through(zlib.NewWriter)(code), code},
		{"deflate", through(func(w io.Writer) *flate.Writer { f, _ := flate.NewWriter(w, 5); return f })(code), code},
		{"gzip", strings.TrimSuffix(gzipped(long), gzipped(long)[len(gzipped(long))-8:]), long},
		{"gzip", "not at all", "not at all"},
		{"identity", code, code},
		{"gzip", gzipped(strings.Repeat("x", MaxBody+10)), strings.Repeat("x", MaxBody)},
	} {
		if _, got := fresh().ScanBody([]byte(c.body), []string{c.encoding}); string(got) != c.want {
			t.Errorf("%s: got %d bytes, %.30q", c.encoding, len(got), got)
		}
	}
}

func fresh() *Scanner { return NewScanner([]string{secret}, "", nil) }

func TestBombsCostAMultipleOfTheirSize(t *testing.T) {
	bomb := []byte(gzipped(strings.Repeat(gzipped(strings.Repeat("A", MaxBody))+" ", 100)))
	s, produced := fresh(), 0
	look := func(view []byte) { produced += len(view) }
	if s.eachView([][]byte{bomb}, look); produced > maxWork+MaxBody {
		t.Errorf("one bomb made %d bytes", produced)
	}
	s.credit = 0
	if _, plain := s.ScanBody(bomb, []string{"gzip, gzip"}); len(plain) > creditPerByte*len(bomb) {
		t.Errorf("without credit, %d bytes made %d", len(bomb), len(plain))
	}
	if s.Scan([]byte(b64.StdEncoding.EncodeToString([]byte(gzipped(secret))))) != Secret {
		t.Error("after the bombs, a secret was missed")
	}
}

// Nothing that stands around a secret may hide it.
func FuzzScan(f *testing.F) {
	for _, encode := range forBytes {
		f.Add([]byte(encode(code)), "gzip")
	}
	f.Add([]byte(`\ud83d\ude00 %4 &#x41; \`), "br")
	f.Fuzz(func(t *testing.T, data []byte, encoding string) {
		if found, plain := fresh().ScanBody(data, []string{encoding}, append(slices.Clip(data), secret...)); len(plain) > MaxBody || found != Secret {
			t.Errorf("%q", data)
		}
	})
}
