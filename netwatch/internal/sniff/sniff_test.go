package sniff

import (
	"bytes"
	"encoding/hex"
	"io"
	"strings"
	"testing"
)

var streams = map[string]Kind{
	"": Undecided, "G": Undecided, "GET /a": Undecided, "\x16": Undecided, "\x05\x02\x00": Undecided,
	"GET / HTTP/1.1\r\n": HTTP, "PRI * HTTP/2.0\r\n\r\nSM": HTTP, "M-SEARCH * HTTP/1.1\n": HTTP,
	"\x16\x03\x01": TLS, "\x05\x02\x02\x00": SOCKS,
	"PING\r\n": Other, "GET key\r\n": Other, "SSH-2.0-x\r\n": Other, "hello": Other, " ": Other, "\x16\x00": Other, "\x05\x01\x02": Other,
}

func TestStream(t *testing.T) {
	for first, want := range streams {
		if got := Stream([]byte(first)); got != want {
			t.Errorf("%q is of kind %d, want %d", first, got, want)
		}
	}
}

// How a client's bytes are split into segments must not change the verdict.
func FuzzStream(f *testing.F) {
	for first := range streams {
		f.Add([]byte(first), uint(1))
	}
	f.Fuzz(func(t *testing.T, data []byte, cut uint) {
		start := data[:cut%uint(len(data)+1)]
		if early := Stream(start); early != Undecided && early != Stream(data) {
			t.Errorf("%q is of kind %d, but its start %q of kind %d", data, Stream(data), start, early)
		}
	})
}

func socks(data []byte) (string, uint16, bool) {
	return SOCKSTarget(struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(data), io.Discard})
}

func TestSOCKSTarget(t *testing.T) {
	const greeting = "\x05\x01\x00"
	for request, want := range map[string]string{
		"\x05\x01\x00\x03\x06a.test\x01\xbb":                                  "a.test",
		"\x05\x01\x00\x01\xc0\x00\x02\x01\x01\xbb":                            "192.0.2.1",
		"\x05\x01\x00\x04" + strings.Repeat("\x00", 15) + "\x01" + "\x01\xbb": "::1",
	} {
		if host, port, ok := socks([]byte(greeting + request)); host != want || port != 443 || !ok {
			t.Errorf("%q leads to %q, %d, %v", request, host, port, ok)
		}
		if _, _, ok := socks([]byte(greeting + request[:len(request)-1])); ok {
			t.Errorf("%q was accepted without its last byte", request)
		}
	}
}

func FuzzSOCKSTarget(f *testing.F) {
	f.Add([]byte("\x05\x01\x00\x05\x01\x00\x03\x06a.test\x01\xbb"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if host, port, ok := socks(data); ok && (len(host) > 255 || !bytes.Contains(data, []byte{byte(port >> 8), byte(port)})) {
			t.Errorf("%q leads to %q, %d", data, host, port)
		}
	})
}

var packets = map[string]string{
	// IPv4 with options
	"460000220000000040110000c0000201c000020201010100" + "03e80035000a0000" + "6869": "192.0.2.1:1000 192.0.2.2:53 hi",
	// IPv6 with a header of options, then an echo request
	"6000000000123c40" + "20010db8000000000000000000000001" + "20010db8000000000000000000000002" + "3a00010400000000" + "8000000000070001" + "6869": "[2001:db8::1]:7 [2001:db8::2]:0 hi",
}

func TestParsePacket(t *testing.T) {
	for text, want := range packets {
		raw, _ := hex.DecodeString(text)
		p := ParsePacket(raw)
		if got := p.From.String() + " " + p.To.String() + " " + string(p.Payload); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzPacket(f *testing.F) {
	for text := range packets {
		raw, _ := hex.DecodeString(text)
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		p := ParsePacket(raw)
		if !bytes.HasSuffix(raw, p.Payload) || QUIC(p.Payload) && len(raw) < 1200 {
			t.Errorf("%x has the payload %x", raw, p.Payload)
		}
		if message := append(p.Unreachable(), 0); p.From.Addr().Is4() {
			sum := 0
			for i := 0; i+1 < len(message); i += 2 {
				sum += int(message[i])<<8 | int(message[i+1])
			}
			if sum%0xffff != 0 {
				t.Errorf("%x has a wrong checksum", message)
			}
		}
	})
}
