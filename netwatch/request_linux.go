package netwatch

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"lab/netwatch/event"
	"lab/netwatch/internal/leak"
	"lab/netwatch/internal/ledger"
)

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
