package leak

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"html"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// MaxBody is how much of a body is searched, both as sent and decompressed.
const MaxBody = 4 << 20

const (
	maxLayers = 4
	maxWork   = 12 * MaxBody // bytes of all views of one scan
	maxQueued = 4 * MaxBody

	// Each byte sent earns some bytes of decoding, so that a stream of
	// compression bombs costs no more than a multiple of its own size.
	creditPerByte = 16
	maxCredit     = 256 << 20
)

func (s *Scanner) earn(data []byte) {
	s.credit = min(max(s.credit, 0)+creditPerByte*len(data), maxCredit)
}

// search is one scan's decoding.
type search struct {
	look   func([]byte)
	work   int      // what it may still produce
	next   [][]byte // the views to decode further
	queued int
}

// emit takes a view, and what it cost beyond its length. It returns false when the work must end.
func (s *search) emit(view []byte, cost int) bool {
	s.work -= cost + len(view)
	if len(view) >= shortestText {
		s.look(view)
		if size := cap(view) + 64; s.queued+size <= maxQueued {
			s.next, s.queued = append(s.next, view), s.queued+size
		}
	}
	return s.work > 0
}

// eachView shows look the parts, then all that they decode to, then all that
// those decode to, and so on while the limits allow.
func (s *Scanner) eachView(parts [][]byte, look func([]byte)) {
	for _, part := range parts {
		look(part)
	}
	allowed := min(s.credit, maxWork)
	current := &search{look: look, work: allowed}
	defer func() { s.credit -= allowed - current.work }()
	for range maxLayers {
		for _, decode := range []func([]byte, *search) bool{archives, escapes, base64.runs, base16.runs, base32.runs} {
			for _, part := range parts {
				if len(part) >= shortestText && !decode(part, current) {
					return
				}
			}
		}
		parts, current.next, current.queued = current.next, nil, 0
	}
}

// decompress undoes a Content-Encoding as far as it can, and returns up to MaxBody bytes.
func (s *Scanner) decompress(body []byte, encodings []string) (plain []byte) {
	limit := s.credit
	names := strings.FieldsFunc(strings.ToLower(strings.Join(encodings, ",")), func(r rune) bool { return r == ',' || r == ' ' })
	for _, name := range slices.Backward(names[max(len(names)-maxLayers, 0):]) {
		next := inflate(name, body, limit)
		if len(next) == 0 && name == "deflate" { // senders differ on whether it has zlib's frame
			next = inflate("flate", body, limit)
		}
		if len(next) > 0 {
			body, plain, s.credit = next, next, s.credit-len(next)
		}
	}
	return plain
}

// inflate returns as much as can be read: what a broken stream holds would have left all the same.
func inflate(format string, data []byte, limit int) []byte {
	var r io.Reader = bytes.NewReader(data)
	var err error
	switch format {
	case "gzip", "x-gzip":
		r, err = gzip.NewReader(r)
	case "deflate":
		r, err = zlib.NewReader(r)
	case "flate":
		r = flate.NewReader(r)
	case "br":
		r = brotli.NewReader(r)
	case "zstd":
		var d *zstd.Decoder
		if d, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(16<<20)); err == nil {
			defer d.Close()
		}
		r = d
	default:
		return nil
	}
	if err != nil {
		return nil
	}
	plain, _ := io.ReadAll(io.LimitReader(r, int64(min(limit, MaxBody))))
	return plain
}

// archives finds compressed data by its signature, wherever it starts: in a form, a gRPC frame or a zip file.
func archives(data []byte, s *search) bool {
	const cost = 32 << 10 // a decompressor's tables
	const nearStart = 32  // zlib's signature is too short to look for everywhere
	for at := range min(len(data)-1, nearStart) {
		if data[at] == 0x78 && data[at+1]&0x20 == 0 && binary.BigEndian.Uint16(data[at:])%31 == 0 && !s.emit(inflate("deflate", data[at:], s.work), cost) {
			return false
		}
	}
	for _, f := range [...]struct{ format, signature string }{{"gzip", "\x1f\x8b\x08"}, {"zstd", "\x28\xb5\x2f\xfd"}, {"flate", "PK\x03\x04"}} {
		for rest := data; ; rest = rest[1:] {
			at := bytes.Index(rest, []byte(f.signature))
			if at < 0 {
				break
			}
			rest = rest[at:]
			stream := rest
			if f.format == "flate" && len(rest) > 30 { // past the header, the name and the extra field
				stream = rest[min(30+int(binary.LittleEndian.Uint16(rest[26:]))+int(binary.LittleEndian.Uint16(rest[28:])), len(rest)):]
			}
			if !s.emit(inflate(f.format, stream, s.work), cost) {
				return false
			}
		}
	}
	return true
}

// escapes undoes the escapes of JSON, URLs and HTML. The standard library's
// decoders for the first two want a whole, valid value, and this is any text.
func escapes(data []byte, s *search) bool {
	for _, e := range [...]struct {
		lead   byte
		decode func([]byte) []byte
	}{
		{'\\', unbackslash},
		{'%', unpercent},
		{'&', func(data []byte) []byte { return []byte(html.UnescapeString(string(data))) }},
	} {
		if bytes.IndexByte(data, e.lead) < 0 {
			continue
		}
		if view := e.decode(data); len(view) != len(data) && !s.emit(view, 0) {
			return false
		}
	}
	return true
}

func unpercent(data []byte) []byte {
	out := make([]byte, 0, len(data))
	for ; len(data) > 0; data = data[1:] {
		if data[0] == '%' && len(data) >= 3 {
			if longer, err := hex.AppendDecode(out, data[1:3]); err == nil {
				out, data = longer, data[2:]
				continue
			}
		}
		if out = append(out, data[0]); data[0] == '+' {
			out[len(out)-1] = ' '
		}
	}
	return out
}

func unbackslash(data []byte) []byte {
	unit := func(b []byte) (rune, bool) {
		if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
			return 0, false
		}
		n, err := strconv.ParseUint(string(b[2:6]), 16, 16)
		return rune(n), err == nil
	}
	out := make([]byte, 0, len(data))
	for len(data) > 0 {
		if r, ok := unit(data); ok {
			data = data[6:]
			if low, ok := unit(data); ok && utf16.IsSurrogate(r) {
				r, data = utf16.DecodeRune(r, low), data[6:]
			}
			out = utf8.AppendRune(out, r)
		} else if i := strings.IndexByte(`bfnrt"\/`, data[min(1, len(data)-1)]); data[0] == '\\' && len(data) > 1 && i >= 0 {
			out, data = append(out, "\b\f\n\r\t\"\\/"[i]), data[2:]
		} else {
			out, data = append(out, data[0]), data[1:]
		}
	}
	return out
}

// radix is an encoding that spells bytes with symbols of a few bits each.
type radix struct {
	bits   int
	phases int // the symbols in a whole number of bytes
	values [256]int8
}

const (
	foreign   = -1
	separator = -2 // between lines, DNS labels or pairs of digits
)

var (
	base64 = newRadix(6, 4, "\r\n.", upper+lower+digits+"+/", upper+lower+digits+"-_")
	base32 = newRadix(5, 8, "\r\n.", upper+"234567", lower+"234567")
	base16 = newRadix(4, 2, "\r\n.:- ", digits+"ABCDEF", digits+"abcdef")
)

const upper, lower, digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz", "0123456789"

func newRadix(bits, phases int, separators string, alphabets ...string) *radix {
	r := &radix{bits: bits, phases: phases}
	for b := range r.values {
		r.values[b] = foreign
	}
	for _, b := range []byte(separators) {
		r.values[b] = separator
	}
	for _, alphabet := range alphabets {
		for value, b := range []byte(alphabet) {
			r.values[b] = int8(value)
		}
	}
	return r
}

// runs decodes each long run of symbols. Text before the encoded part can belong to the run, so every phase is tried.
func (r *radix) runs(data []byte, s *search) bool {
	var run []byte
	for i := 0; i <= len(data); i++ {
		if i < len(data) && r.values[data[i]] != foreign {
			if value := r.values[data[i]]; value != separator {
				run = append(run, byte(value))
			}
			continue
		}
		for phase := 0; phase < r.phases && (len(run)-phase)*r.bits >= 8*shortestText; phase++ {
			if !s.emit(r.pack(run[phase:]), 32) {
				return false
			}
		}
		run = run[:0]
	}
	return true
}

func (r *radix) pack(values []byte) []byte {
	out := make([]byte, 0, len(values)*r.bits/8)
	held, count := uint(0), 0
	for _, value := range values {
		held, count = held<<r.bits|uint(value), count+r.bits
		if count >= 8 {
			count -= 8
			out = append(out, byte(held>>count))
		}
	}
	return out
}
