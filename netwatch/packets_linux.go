package netwatch

import (
	"bytes"
	"strconv"
	"sync"
	"time"

	"lab/netwatch/internal/ledger"
	"lab/netwatch/internal/netns"
	"lab/netwatch/internal/sniff"
)

// A sender need not wait for an answer, so packets can come faster than they
// are handled. They queue here first, then in the kernel, which counts its drops.
const (
	maxBacklog     = 12 << 20 // bytes, for each socket
	packetOverhead = 256
)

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
		q := newQueue()
		p.running.Go(func() {
			defer q.close()
			s.drained = s.socket.Serve(q.put)
		})
		p.running.Go(func() { q.each(p.handle) })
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
		e.Method = "QUIC" // the payload is ciphertext, which would only keep repeats apart
	} else if len(d.Payload) > 0 {
		e.Body = bytes.Clone(d.Payload)
	}
	p.record(e, []byte(e.Host), d.Payload)
}

// queue passes packets from one goroutine to another, and makes the first wait when it is full.
type queue struct {
	changed *sync.Cond
	items   []netns.Datagram
	bytes   int
	closed  bool
}

func newQueue() *queue { return &queue{changed: sync.NewCond(new(sync.Mutex))} }

func (q *queue) put(d netns.Datagram) {
	q.changed.L.Lock()
	defer q.changed.L.Unlock()
	for q.bytes > maxBacklog {
		q.changed.Wait()
	}
	q.items, q.bytes = append(q.items, d), q.bytes+len(d.Payload)+packetOverhead
	q.changed.Broadcast()
}

func (q *queue) close() {
	q.changed.L.Lock()
	defer q.changed.L.Unlock()
	q.closed = true
	q.changed.Broadcast()
}

// each handles packets until the queue is closed and empty.
func (q *queue) each(handle func(netns.Datagram)) {
	for {
		q.changed.L.Lock()
		for len(q.items) == 0 && !q.closed {
			q.changed.Wait()
		}
		if len(q.items) == 0 {
			q.changed.L.Unlock()
			return
		}
		d := q.items[0]
		q.items[0] = netns.Datagram{}
		q.items, q.bytes = q.items[1:], q.bytes-len(d.Payload)-packetOverhead
		q.changed.Broadcast()
		q.changed.L.Unlock()
		handle(d)
	}
}
