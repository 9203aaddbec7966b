package netwatch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"lab/netwatch/event"
	"lab/netwatch/internal/ledger"
	"lab/netwatch/internal/netns"
	"lab/netwatch/internal/sniff"
)

const (
	maxStreams = 256 // read at once; further ones are recorded and reset unread
	maxLayers  = 4   // of TLS and tunnels in one connection

	// A client that says nothing may be waiting for the server to speak. It is
	// refused after a short silence, unless its process is busy or its port is the web's.
	silence, busySilence       = 50 * time.Millisecond, 3 * time.Second
	webSilence, webBusySilence = 2 * time.Second, 30 * time.Second

	stall = 10 * time.Second // the longest wait inside a handshake or a request
)

// streams handles TCP.
type streams struct {
	*Watch
	accepting sync.WaitGroup
	handling  errgroup.Group
	stopping  context.Context
	hangUp    context.CancelFunc

	web              *http.Server // it reads HTTP/1 and HTTP/2 from connections whose TLS is already off, and has no way to dial
	visits           visits
	requests, bodies *semaphore.Weighted
}

// call is one connection, or what runs inside it.
type call struct {
	netns.Stream
	ledger.Entry        // what is known so far
	secure       bool   // inside TLS
	hello        []byte // the names in the TLS handshake
	layers       int
}

func (w *Watch) serveStreams() {
	s := &streams{Watch: w, visits: make(visits), requests: semaphore.NewWeighted(maxRequests), bodies: semaphore.NewWeighted(maxBodies)}
	s.stopping, s.hangUp = context.WithCancel(context.Background())
	s.handling.SetLimit(maxStreams)
	s.serveWeb()
	s.accepting.Go(func() {
		if !w.ns.Streams.Serve(s.accept) {
			w.dropped.Store(true)
		}
	})
	w.streams = s
}

func (s *streams) stop() {
	s.ns.Streams.Stop()
	s.accepting.Wait()
	s.hangUp()
	_ = s.handling.Wait() // no handler fails
	s.web.Close()
}

func (s *streams) accept(stream netns.Stream) {
	c := call{Stream: stream}
	c.Time, c.Protocol, c.Port = time.Now(), "tcp", int(stream.To.Port())
	own := netns.Own(stream.To.Addr())
	if own && c.Port != netns.PortDNS {
		reset(stream.Conn) // someone found the listener itself, which is not online
		return
	}
	c.Host, c.Address = s.names.of(stream.To.Addr())
	if !s.probes.pending() {
		if sender := s.finder.Stream(stream.From, stream.To); !stream.WasReset() {
			c.Sender = sender
		}
	}
	handle := func() error {
		defer stream.Conn.Close()
		defer context.AfterFunc(s.stopping, func() { _ = stream.Conn.CloseRead() })() // what has arrived can still be read
		if own {                                                                      // the stub resolver, which would pass on nothing but look-ups
			s.lookups(c, stream.Eager())
		} else {
			s.read(c, stream.Eager())
		}
		return nil
	}
	if stream.Conn != nil && s.handling.TryGo(handle) {
		return
	}
	var first []byte
	if stream.Pending() {
		first = make([]byte, 4096)
		n, _ := stream.Conn.Read(first)
		first = first[:n]
	}
	reset(stream.Conn)
	if own {
		c.Protocol, c.Address, c.Folded = "dns", "", true
	}
	c.Unread = event.Unread{unreadFlood: 0}
	s.raw(c, first)
}

func reset(conn *net.TCPConn) {
	if conn != nil {
		_ = conn.SetLinger(0)
		conn.Close()
	}
}

// read records what the client says on conn. Every path through it records at least one attempt.
func (s *streams) read(c call, conn net.Conn) {
	first, kind := c.listen(conn)
	conn = &replay{Conn: conn, first: first}
	if c.layers++; c.layers > maxLayers {
		kind = sniff.Other
	}
	_ = conn.SetDeadline(time.Now().Add(stall))
	const portDNSOverTLS = 853
	switch {
	case kind == sniff.TLS:
		s.unwrap(c, conn, first)
		return
	case kind == sniff.HTTP && s.readWeb(c, conn, bytes.HasPrefix(first, []byte("PRI "))):
		return
	case kind == sniff.SOCKS:
		if host, port, ok := sniff.SOCKSTarget(conn); ok {
			c.Method = "SOCKS"
			s.record(c.Entry, c.hello)
			s.read(c.through(host, int(port)), conn)
			return
		}
	case kind != sniff.HTTP && (c.Port == netns.PortDNS || c.Port == portDNSOverTLS) && s.lookups(c, conn):
		return
	}
	reset(c.Conn)
	s.raw(c, first)
}

// raw records a connection that held nothing which lab can read.
func (s *streams) raw(c call, first []byte) {
	c.Body = first
	if len(first) > 0 {
		c.Unread = c.Unread.Plus(event.Unread{unreadProtocol: 0})
	}
	s.record(c.Entry, c.hello)
}

// through is the call inside a tunnel to host.
func (c call) through(host string, port int) call {
	c.Protocol, c.Method, c.Port, c.secure, c.hello = "tcp", "", port, false, []byte(host)
	c.Host, c.Address = hostOrAddress(host)
	return c
}

// listen reads until the protocol can be told, or the client has been silent for too long.
func (c call) listen(conn net.Conn) (first []byte, kind sniff.Kind) {
	quiet, busy := silence, busySilence
	if c.secure && c.Port != 993 && c.Port != 995 && c.Port != 465 || slices.Contains([]int{53, 80, 443, 8080, 8443}, c.Port) {
		quiet, busy = webSilence, webBusySilence
	}
	began, wasBusy := time.Now(), false
	for kind == sniff.Undecided && len(first) < ledger.MaxBody {
		first = slices.Grow(first, 2048)
		_ = conn.SetReadDeadline(time.Now().Add(silence))
		n, err := conn.Read(first[len(first):cap(first)])
		first = first[:len(first)+n]
		kind = sniff.Stream(first)
		if waited := time.Since(began); errors.Is(err, os.ErrDeadlineExceeded) && waited >= quiet {
			// A busy client gets one more round after it has calmed down.
			isBusy := waited < busy && c.Sender.Busy()
			if !isBusy && !wasBusy && !c.Pending() {
				break
			}
			wasBusy = isBusy
		} else if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) || waited > busy+stall {
			break
		}
	}
	for kind == sniff.Other && len(first) < ledger.MaxBody && c.Pending() { // whatever else has arrived
		first = slices.Grow(first, 16<<10)
		n, err := conn.Read(first[len(first):cap(first)])
		if first = first[:len(first)+n]; err != nil {
			break
		}
	}
	return first, kind
}

// unwrap plays the TLS server, and reads what is inside if the client trusts the authority.
func (s *streams) unwrap(c call, conn net.Conn, first []byte) {
	greeted := false
	server := tls.Server(conn, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		greeted, c.hello = true, append(append(c.hello, ' '), clip(hello.ServerName, 4096)...)
		name, _ := hostOrAddress(hello.ServerName)
		c.Host = cmp.Or(c.Host, name)
		certificates, err := s.authority.certify(cmp.Or(name, c.Host, c.Address, c.To.Addr().String()))
		return &tls.Config{
			Certificates: certificates, MinVersion: tls.VersionTLS10, SessionTicketsDisabled: true,
			NextProtos: append([]string{"h2", "http/1.1"}, hello.SupportedProtos...),
		}, err
	}})
	err := server.Handshake()
	c.Protocol, c.secure = "tls", true
	switch {
	case err == nil:
		s.read(c, server)
		server.Close()
	case greeted: // a hello is mostly random, and would only keep repeats apart
		c.Unread = event.Unread{unreadHandshake: 0}
		s.record(c.Entry, c.hello, first)
	default:
		s.raw(c, first)
	}
}

// lookups answers DNS over a stream, and reports whether there was any.
func (s *streams) lookups(c call, conn net.Conn) (found bool) {
	for {
		var size uint16
		_ = conn.SetDeadline(time.Now().Add(webSilence))
		if binary.Read(conn, binary.BigEndian, &size) != nil || size > maxQuery {
			return found
		}
		packet := make([]byte, size)
		n, _ := io.ReadFull(conn, packet)
		query := parseQuery(packet[:n])
		if query == nil {
			if found && !netns.Own(c.To.Addr()) {
				s.raw(c, packet[:n])
			}
			return found
		}
		if found {
			c.Time = time.Now()
		}
		found = true
		s.resolve(c.Entry, netip.AddrPortFrom(c.To.Addr(), uint16(c.Port)), query, packet, func(answer []byte) {
			_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
		})
	}
}

// replay is a connection whose first bytes have been read already.
type replay struct {
	net.Conn
	first []byte
}

func (r *replay) Read(p []byte) (int, error) {
	if len(r.first) == 0 {
		return r.Conn.Read(p)
	}
	n := copy(p, r.first)
	r.first = r.first[n:]
	return n, nil
}
