package netwatch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"lab/netwatch/event"
	"lab/netwatch/internal/leak"
	"lab/netwatch/internal/ledger"
)

const (
	maxHeader   = 32 << 10
	maxRequests = 128     // whose bodies are read at once; further ones are answered unread
	maxBodies   = 2 << 30 // bytes of the bodies that wait on disk to be searched

	longestUpload = 2 * time.Minute
)

// visits is the listener of the HTTP server.
type visits chan *visit

func (v visits) Accept() (net.Conn, error) {
	if conn, open := <-v; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (visits) Addr() net.Addr { return &net.TCPAddr{} }

func (v visits) Close() error {
	close(v)
	return nil
}

// visit is one connection, while the HTTP server has it.
type visit struct {
	net.Conn
	call
	over   func()
	tunnel func()        // reads the tunnel that the client has asked for, if any
	frames *frameCounter // nil in HTTP/1

	mu       sync.Mutex
	begun    int  // the requests that have reached the handler
	finished bool // a handler that begins now is too late: its request has been counted
	handlers sync.WaitGroup
}

func (v *visit) Read(p []byte) (int, error) {
	n, err := v.Conn.Read(p)
	if v.frames != nil {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.frames.scan(p[:n])
	}
	return n, err
}

// begin admits a handler, which must call handlers.Done. It gives the request's number from 1, or 0 if it is too late.
func (v *visit) begin() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.finished {
		return 0
	}
	v.handlers.Add(1)
	v.begun++
	return v.begun
}

// unserved counts the requests that were read and have reached no handler.
func (v *visit) unserved(finish bool) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.finished = finish
	if v.frames == nil {
		return 0
	}
	return max(v.frames.requests-v.begun, 0)
}

// Close gives the connection back, still open.
func (v *visit) Close() error {
	v.over()
	return nil
}

type visitKey struct{}

func (s *streams) serveWeb() {
	s.web = &http.Server{
		Handler: s, ErrorLog: silent, Protocols: new(http.Protocols), DisableGeneralOptionsHandler: true,
		MaxHeaderBytes: maxHeader, ReadHeaderTimeout: stall, IdleTimeout: webSilence,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: 128, MaxReadFrameSize: 16 << 10, WriteByteTimeout: time.Second,
			MaxReceiveBufferPerConnection: 64 << 10, MaxReceiveBufferPerStream: 64 << 10,
		},
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, visitKey{}, conn)
		},
	}
	s.web.Protocols.SetHTTP1(true)
	s.web.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = s.web.Serve(s.visits) }() // until stop
}

// readWeb serves conn, and reports whether it held a request.
func (s *streams) readWeb(c call, conn net.Conn, version2 bool) bool {
	over := make(chan struct{})
	v := &visit{Conn: conn, call: c, over: sync.OnceFunc(func() { close(over) })}
	if version2 {
		v.frames = newFrameCounter()
	}
	s.visits <- v
	<-over
	if v.tunnel != nil {
		v.tunnel()
	}
	conn.Close()

	// The HTTP/2 server does not wait for its handlers to begin, and starts none for a request that it
	// rejects. The frames say how many there were, so the wait decides only whether their details are kept.
	for began := time.Now(); v.unserved(false) > 0 && time.Since(began) < webSilence; {
		time.Sleep(time.Millisecond)
	}
	unserved := v.unserved(true)
	v.handlers.Wait()
	for range unserved {
		e := v.bareRequest()
		e.Unread = event.Unread{unreadRequest: 0}
		s.record(e, c.hello)
	}
	return v.begun+unserved > 0
}

// ServeHTTP reads one request, records it, and refuses or answers it.
func (s *streams) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	v := r.Context().Value(visitKey{}).(*visit)
	number := v.begin()
	if number == 0 {
		return
	}
	defer v.handlers.Done()
	e := v.describe(r)
	if number > 1 {
		e.Time = time.Now()
	}
	parts := [][]byte{v.hello, []byte(r.Method), []byte(r.Host), []byte(r.RequestURI)}
	for name, values := range r.Header {
		parts = append(parts, []byte(name), []byte(strings.Join(values, "\n")))
	}
	if r.Method == http.MethodConnect {
		s.record(e, parts...)
		s.connect(v, rw, r)
		return
	}

	body := new(leak.Spool)
	e.BodySize = max(r.ContentLength, 0)
	if s.requests.TryAcquire(1) {
		e.BodySize, e.Unread = s.readBody(rw, r, body)
		s.requests.Release(1)
	} else if r.ContentLength != 0 {
		e.Unread = event.Unread{unreadFlood: e.BodySize}
	}
	for name, values := range r.Trailer {
		parts = append(parts, []byte(name), []byte(strings.Join(values, "\n")))
	}
	reply := s.replies.replyTo(r, e.URL)
	e.Answer = reply.Name
	s.recordBody(e, body.Data, func() {
		s.bodies.Release(body.Size)
		body.Close()
	}, parts...)

	_ = http.NewResponseController(rw).SetWriteDeadline(time.Now().Add(stall))
	if r.ProtoMajor == 1 { // one request a connection: a malformed second one would reach no handler
		rw.Header().Set("Connection", "close")
	}
	reply.write(rw)
}

// bareRequest is what the connection itself tells of a request.
func (v *visit) bareRequest() ledger.Entry {
	e := v.Entry
	e.Protocol = "http"
	if v.secure {
		e.Protocol = "https"
	}
	return e
}

func (v *visit) describe(r *http.Request) ledger.Entry {
	e := v.bareRequest()
	e.Method, e.Header = r.Method, r.Header
	switch {
	case r.Method == http.MethodConnect && r.RequestURI == r.Host:
		e.URL = "//" + r.Host
	case r.URL.IsAbs(): // addressed to a proxy
		e.URL = r.RequestURI
	default:
		if host, _ := hostOrAddress(hostOf(r.Host)); e.Host == "" {
			e.Host = host
		}
		authority := cmp.Or(r.Host, e.Host, e.Address)
		if authority == e.Address && v.To.Addr().Is6() {
			authority = "[" + authority + "]"
		}
		authority = strings.TrimSuffix(authority, map[bool]string{false: ":80", true: ":443"}[v.secure])
		e.URL = e.Protocol + "://" + authority + "/" + strings.TrimPrefix(r.RequestURI, "/")
	}
	return e
}

// connect opens the tunnel that a client asks of its proxy, so that what it sends through can be read.
func (s *streams) connect(v *visit, rw http.ResponseWriter, r *http.Request) {
	_, buffered, err := http.NewResponseController(rw).Hijack()
	if err != nil { // HTTP/2
		rw.WriteHeader(http.StatusForbidden)
		return
	}
	defer v.over()
	if _, err := io.WriteString(v.Conn, "HTTP/1.1 200 OK\r\n\r\n"); err == nil {
		early, _ := buffered.Peek(buffered.Reader.Buffered())
		port, _ := strconv.Atoi(r.URL.Port())
		v.tunnel = func() { s.read(v.through(r.URL.Hostname(), port), &replay{Conn: v.Conn, first: early}) }
	}
}

// readBody fills body, taking its size from s.bodies. It returns the size of all that was sent.
func (s *streams) readBody(rw http.ResponseWriter, r *http.Request, body *leak.Spool) (sent int64, unread event.Unread) {
	if r.ContentLength == 0 {
		return 0, nil
	}
	pause := stall
	if kind := r.Header.Get("Content-Type"); strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "application/connect+") {
		pause = 500 * time.Millisecond // its client may be waiting for the first reply
	}
	control, chunk := http.NewResponseController(rw), make([]byte, 16<<10)
	var err error
	for began := time.Now(); err == nil && time.Since(began) < longestUpload; {
		_ = control.SetReadDeadline(time.Now().Add(pause))
		var n int
		n, err = r.Body.Read(chunk)
		if sent == body.Size && s.bodies.TryAcquire(int64(n)) {
			kept, _ := body.Write(chunk[:n]) // what a full disk refuses is counted below
			s.bodies.Release(int64(n - kept))
		}
		sent += int64(n)
	}
	if sent > body.Size {
		unread = event.Unread{leak.PastLimit: sent - body.Size}
	}
	if !errors.Is(err, io.EOF) {
		unread = unread.Plus(event.Unread{unreadRequest: max(r.ContentLength-sent, 0)})
	}
	return sent, unread
}

const frameHeaderSize = 9

// frameCounter counts the requests in what an HTTP/2 client sends.
type frameCounter struct {
	requests int

	skip   int    // the bytes that are left of the preface, or of a frame's payload
	header []byte // the start of the next frame
	stream uint32 // the newest; a later HEADERS frame of it holds trailers
}

func newFrameCounter() *frameCounter { return &frameCounter{skip: len(http2.ClientPreface)} }

func (f *frameCounter) scan(data []byte) {
	for len(data) > 0 {
		skipped := min(f.skip, len(data))
		f.skip -= skipped
		data = data[skipped:]
		taken := min(frameHeaderSize-len(f.header), len(data))
		f.header = append(f.header, data[:taken]...)
		data = data[taken:]
		frame, err := http2.ReadFrameHeader(bytes.NewReader(f.header))
		if err != nil {
			return // the rest of the header is still to come
		}
		f.header, f.skip = f.header[:0], int(frame.Length)
		if frame.Type == http2.FrameHeaders && frame.StreamID > f.stream {
			f.stream = frame.StreamID
			f.requests++
		}
	}
}
