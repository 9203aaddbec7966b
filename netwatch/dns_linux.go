package netwatch

import (
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"lab/internal/destination"
	"lab/netwatch/internal/ledger"
	"lab/netwatch/internal/netns"
)

// stubResolver is the jail's own resolver. A look-up there is an attempt, since a real one would pass it on.
var stubResolver = netip.MustParseAddrPort("127.0.0.53:53")

const maxQuery = 4096

// parseQuery returns nil unless packet is a DNS query.
func parseQuery(packet []byte) *dns.Msg {
	query := new(dns.Msg)
	if len(packet) > maxQuery || query.Unpack(packet) != nil || query.Response || len(query.Question) == 0 {
		return nil
	}
	return query
}

// resolve answers a query that was sent to resolver with reply, and then records it.
func (w *Watch) resolve(e ledger.Entry, resolver netip.AddrPort, query *dns.Msg, packet []byte, reply func([]byte)) {
	question := query.Question[0]
	name := destination.Host(question.Name)
	// A stub resolver answers these itself.
	local := name == "localhost" || strings.HasSuffix(name, ".localhost") ||
		strings.HasSuffix(name, ".127.in-addr.arpa") || name == "1"+strings.Repeat(".0", 31)+".ip6.arpa"

	answer := new(dns.Msg).SetReply(query)
	answer.RecursionAvailable = true
	if question.Qtype == dns.TypeA || question.Qtype == dns.TypeAAAA {
		v4, v6 := netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()
		if !local {
			v4, v6 = w.names.addresses(name)
		}
		header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET, Ttl: 300}
		answer.Answer = []dns.RR{&dns.A{Hdr: header, A: v4.AsSlice()}}
		if question.Qtype == dns.TypeAAAA {
			answer.Answer = []dns.RR{&dns.AAAA{Hdr: header, AAAA: v6.AsSlice()}}
		}
	}
	answer.Compress = true // so that the longest name still fits 512 bytes
	if packed, err := answer.Pack(); err == nil {
		reply(packed)
	}

	stub := netns.Own(resolver.Addr())
	if local && stub && len(query.Question) == 1 {
		return
	}
	e.Protocol, e.Host, e.Method, e.Address, e.Port = "dns", name, dns.Type(question.Qtype).String(), "", int(resolver.Port())
	if !stub {
		_, e.Address = w.names.of(resolver.Addr())
	}
	if len(query.Question) > 1 || len(query.Answer)+len(query.Ns) > 0 || len(query.Extra) > 1 { // more than the record can say
		e.Body = packet
	}
	w.record(e, []byte(question.Name), packet)
}
