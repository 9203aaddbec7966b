package netwatch

import (
	"strconv"
	"sync"
	"time"

	"lab/netwatch/internal/ledger"
	"lab/netwatch/internal/netns"
	"lab/netwatch/internal/sniff"
)

// A sender need not wait for an answer, so packets can come faster than they
// are handled. They queue here first, then in the kernel, which counts its drops.
const maxBacklog = 16 << 20 // bytes, for each socket

// packets handles all that is not TCP.
type packets struct {
	*Watch
	resolver *netns.Resolver
	sources  []*source
	running  sync.WaitGroup
}

type source struct {
	socket interface {
		Serve(func(netns.Datagram)) bool
		Stop()
		Lost() int
	}
	protocol string // of the packets that it loses
	drained  bool
}

func (w *Watch) listenPackets() (p *packets, err error) {
	p = &packets{Watch: w}
	if p.resolver, err = hold(w, netns.ListenResolver); err != nil {
		return nil, err
	}
	p.sources = []*source{{socket: p.resolver, protocol: "dns"}}
	for protocol, group := range map[string]uint16{"udp": netns.GroupUDP, "icmp": netns.GroupOther} {
		log, err := hold(w, func() (*netns.Log, error) { return netns.ListenLog(group) })
		if err != nil {
			return nil, err
		}
		p.sources = append(p.sources, &source{socket: log, protocol: protocol})
	}
	return p, nil
}

func (p *packets) serve() {
	for _, s := range p.sources {
		p.running.Go(func() {
			backlog := newQueue(maxBacklog)
			defer backlog.close()
			s.drained = s.socket.Serve(func(d netns.Datagram) { backlog.add(len(d.Payload), func() { p.handle(d) }) })
		})
	}
}

// stop reports whether every packet was seen. Those that were not are counted all the same.
func (p *packets) stop() (complete bool) {
	for _, s := range p.sources {
		s.socket.Stop()
	}
	p.running.Wait()
	complete = true
	for _, s := range p.sources {
		lost := s.socket.Lost()
		if lost > 0 {
			e := ledger.Entry{Time: time.Now()}
			e.Protocol, e.Count, e.Folded = s.protocol, lost, true
			p.ledger.Add(e)
		}
		complete = complete && s.drained && lost == 0
	}
	return complete
}

func (p *packets) handle(d netns.Datagram) {
	e := ledger.Entry{Time: d.Sent}
	if !p.probes.pending() {
		e.Sender = p.finder.Packet(d.Packet, d.Sent)
	}
	logged := d.Protocol != sniff.UDP || d.To.Port() != netns.PortDNS
	if logged {
		p.refuser.Refuse(d.Packet)
	}
	if d.Protocol == sniff.UDP {
		const multicastDNS = 5353
		if query := parseQuery(d.Payload); query != nil && (query.Question[0].Qclass == 1 || !logged || d.To.Port() == multicastDNS) {
			p.resolve(e, d.To, query, d.Payload, func(answer []byte) {
				if !logged {
					p.resolver.Reply(d, answer)
				}
			})
			return
		}
	}
	if netns.Own(d.To.Addr()) {
		return // noise for the stub resolver, which would pass none of it on
	}
	e.Host, e.Address = p.names.of(d.To.Addr())
	switch d.Protocol {
	case sniff.UDP:
		e.Protocol, e.Port = "udp", int(d.To.Port())
	case sniff.ICMP, sniff.ICMPv6:
		e.Protocol = "icmp"
	default:
		e.Protocol, e.Method = "ip", strconv.Itoa(int(d.Protocol))
	}
	if e.BodySize = int64(len(d.Payload)); e.Protocol == "udp" && sniff.QUIC(d.Payload) {
		e.Method = "QUIC"
		p.record(e, d.Payload) // ciphertext, which as a body would only keep repeats apart
		return
	}
	e.Body = d.Payload
	p.record(e)
}
