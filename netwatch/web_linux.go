package netwatch

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"lab/netwatch/event"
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
