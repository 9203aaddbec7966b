// Package sniff tells protocols apart by their first bytes. All its input is an agent's.
package sniff

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/netip"
	"slices"
)

// Kind is what a client speaks on a connection.
type Kind int

// Undecided asks for more bytes; every other kind is final.
const (
	Undecided Kind = iota
	Other
	TLS
	HTTP  // version 1, or the preface of version 2
	SOCKS // version 5, offering to go without authentication
)

// Stream names the protocol that begins with first.
func Stream(first []byte) Kind {
	const handshake, socks5 = 0x16, 5
	switch {
	case len(first) == 0, len(first) == 1 && (first[0] == handshake || first[0] == socks5):
		return Undecided
	case first[0] == handshake && first[1] == 3:
		return TLS
	case first[0] == socks5 && len(first) < 2+int(first[1]):
		return Undecided
	case first[0] == socks5 && bytes.IndexByte(first[2:2+int(first[1])], 0) >= 0:
		return SOCKS
	}
	const longestMethod = 24
	line, _, whole := bytes.Cut(first, []byte("\n"))
	method, rest, _ := bytes.Cut(line, []byte(" "))
	switch {
	case len(method) == 0, len(method) > longestMethod,
		bytes.ContainsFunc(method, func(r rune) bool { return (r < 'A' || r > 'Z') && r != '-' }):
		return Other
	case !whole:
		return Undecided
	case bytes.Contains(rest, []byte(" HTTP/")):
		return HTTP
	}
	return Other
}

// SOCKSTarget plays a SOCKS 5 server up to the point where the tunnel is open,
// and returns where the client wants it to lead: a name or an address.
func SOCKSTarget(client io.ReadWriter) (host string, port uint16, ok bool) {
	ok = true
	read := func(n int) []byte {
		b := make([]byte, n)
		if ok {
			_, err := io.ReadFull(client, b)
			ok = err == nil
		}
		return b
	}
	write := func(b ...byte) {
		if ok {
			_, err := client.Write(b)
			ok = err == nil
		}
	}
	read(int(read(2)[1]))
	write(5, 0)
	switch request := read(4); {
	case !slices.Equal(request[:2], []byte{5, 1}): // only CONNECT
		return "", 0, false
	case request[3] == 1:
		host = netip.AddrFrom4([4]byte(read(4))).String()
	case request[3] == 4:
		host = netip.AddrFrom16([16]byte(read(16))).String()
	case request[3] == 3:
		host = string(read(int(read(1)[0])))
	default:
		return "", 0, false
	}
	port = binary.BigEndian.Uint16(read(2))
	write(5, 0, 0, 1, 0, 0, 0, 0, 0, 0)
	return host, port, ok
}
