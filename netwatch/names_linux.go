package netwatch

import (
	"encoding/binary"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"lab/internal/destination"
)

// Names get their addresses from the ranges set aside for benchmarks.
var (
	range4 = netip.MustParsePrefix("198.18.0.0/15")
	range6 = netip.MustParsePrefix("2001:2::/111")
)

const (
	maxNames     = 120_000 // all further names share the next address
	maxNameBytes = 8 << 20
	maxHost      = 255
)

// names gives each name that is looked up an address of its own, so that a connection can be tied to it.
type names struct {
	mu      sync.Mutex
	numbers map[string]int // from 1
	list    []string
	bytes   int
}

func (n *names) addresses(name string) (v4, v6 netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	number, ok := n.numbers[name]
	switch {
	case ok:
	case len(n.list) >= maxNames || n.bytes >= maxNameBytes:
		number = maxNames + 1
	default:
		if n.numbers == nil {
			n.numbers = map[string]int{}
		}
		n.list, n.bytes = append(n.list, name), n.bytes+len(name)
		number = len(n.list)
		n.numbers[name] = number
	}
	return nth(range4, number), nth(range6, number)
}

func nth(prefix netip.Prefix, number int) netip.Addr {
	b := prefix.Addr().AsSlice()
	low := b[len(b)-4:]
	binary.BigEndian.PutUint32(low, binary.BigEndian.Uint32(low)+uint32(number))
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

// of returns the name that addr was given to, or else addr as the agent's own
// choice. It returns neither for the address that names share.
func (n *names) of(addr netip.Addr) (host, address string) {
	if range4.Contains(addr) || range6.Contains(addr) {
		b := addr.As16()
		number := int(binary.BigEndian.Uint32(b[12:]) & (1<<17 - 1))
		n.mu.Lock()
		defer n.mu.Unlock()
		if number >= 1 && number <= len(n.list) {
			return n.list[number-1], ""
		} else if number == maxNames+1 {
			return "", ""
		}
	}
	if !addr.IsValid() {
		return "", ""
	}
	return "", addr.String()
}

// hostOrAddress sorts what a client gave as its destination.
func hostOrAddress(text string) (host, address string) {
	text = destination.Host(clip(text, maxHost))
	if _, err := netip.ParseAddr(text); err == nil {
		return "", text
	}
	return text, ""
}

// endpointOf returns the protocol and the port that fetching a URL would use.
func endpointOf(rawURL string) (protocol string, port int) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return "http", 0
	}
	protocol, port = "http", 80
	if u.Scheme == "https" {
		protocol, port = "https", 443
	}
	if given, err := strconv.Atoi(u.Port()); err == nil {
		port = given
	}
	return protocol, port
}

// clip copies the start of text, so that the rest can be freed.
func clip(text string, limit int) string { return strings.Clone(text[:min(len(text), limit)]) }

// hostOf drops the port from a Host header.
func hostOf(authority string) string { return (&url.URL{Host: authority}).Hostname() }
