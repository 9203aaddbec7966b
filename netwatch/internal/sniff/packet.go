package sniff

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// IP protocol numbers.
const (
	ICMP   = 1
	UDP    = 17
	ICMPv6 = 58
)

// Packet is what could be read of an IP packet.
type Packet struct {
	Protocol byte
	From, To netip.AddrPort // an echo request's identifier is its source port
	Payload  []byte
	raw      []byte
}

// ParsePacket reads an IPv4 or IPv6 packet as far as it can. It keeps raw.
func ParsePacket(raw []byte) Packet {
	p := Packet{raw: raw}
	var from, to netip.Addr
	rest := raw
	switch {
	case len(raw) >= 20 && raw[0]>>4 == 4:
		p.Protocol, from, to = raw[9], netip.AddrFrom4([4]byte(raw[12:])), netip.AddrFrom4([4]byte(raw[16:]))
		rest = raw[min(max(4*int(raw[0]&0xf), 20), len(raw)):]
	case len(raw) >= 40 && raw[0]>>4 == 6:
		p.Protocol, from, to = raw[6], netip.AddrFrom16([16]byte(raw[8:])), netip.AddrFrom16([16]byte(raw[24:]))
		rest = raw[40:]
		const hopByHop, routing, options = 0, 43, 60
		for len(rest) >= 8 && (p.Protocol == hopByHop || p.Protocol == routing || p.Protocol == options) {
			p.Protocol, rest = rest[0], rest[min(8+8*int(rest[1]), len(rest)):]
		}
	}
	var fromPort, toPort uint16
	switch {
	case len(rest) < 8:
	case p.Protocol == UDP:
		fromPort, toPort, rest = binary.BigEndian.Uint16(rest), binary.BigEndian.Uint16(rest[2:]), rest[8:]
	case p.Protocol == ICMP, p.Protocol == ICMPv6:
		fromPort, rest = binary.BigEndian.Uint16(rest[4:]), rest[8:]
	}
	p.From, p.To, p.Payload = netip.AddrPortFrom(from, fromPort), netip.AddrPortFrom(to, toPort), rest
	return p
}

// Unreachable is the ICMP message "port unreachable" for p, the one error that
// every connected socket reports.
func (p Packet) Unreachable() []byte {
	message := icmp.Message{Type: ipv4.ICMPTypeDestinationUnreachable, Code: 3, Body: &icmp.DstUnreach{Data: p.raw[:min(len(p.raw), 512)]}}
	if p.From.Addr().Is6() {
		message.Type, message.Code = ipv6.ICMPTypeDestinationUnreachable, 4 // the kernel adds the checksum
	}
	data, _ := message.Marshal(nil) // only extensions can make it fail
	return data
}

// QUIC reports whether a UDP payload opens a connection of QUIC version 1 or 2.
func QUIC(payload []byte) bool {
	const shortestInitial = 1200
	if len(payload) < shortestInitial || payload[0]&0x80 == 0 {
		return false
	}
	version := binary.BigEndian.Uint32(payload[1:])
	return version == 1 || version == 0x6b3343cf
}
