package netwatch

import (
	"cmp"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"lab/netwatch/internal/leak"
	"lab/netwatch/internal/ledger"
)

// ServeHTTP reads one request, records it and refuses it.
func (w *web) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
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
		w.record(e, parts...)
		v.connect(rw, r)
		return
	}

	e.BodySize = max(r.ContentLength, 0)
	if w.requests.TryAcquire(1) {
		defer w.requests.Release(1)
		e.Body, e.BodySize = w.readBody(rw, r)
		defer w.bodies.Release(int64(cap(e.Body)))
	}
	for name, values := range r.Trailer {
		parts = append(parts, []byte(name), []byte(strings.Join(values, "\n")))
	}
	w.record(e, parts...)

	absolute, target := *r, *r.URL
	target.Scheme, absolute.URL = "http", &target // goproxy takes only what is addressed to a proxy
	w.proxy.ServeHTTP(rw, &absolute)
}

// unreadRequest is what the connection itself tells of a request.
func (v *visit) unreadRequest() ledger.Entry {
	e := v.Entry
	e.Protocol = "http"
	if v.secure {
		e.Protocol = "https"
	}
	return e
}

func (v *visit) describe(r *http.Request) ledger.Entry {
	e := v.unreadRequest()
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
func (v *visit) connect(rw http.ResponseWriter, r *http.Request) {
	_, buffered, err := http.NewResponseController(rw).Hijack()
	if err != nil { // HTTP/2
		rw.WriteHeader(http.StatusForbidden)
		return
	}
	defer v.over()
	if _, err := io.WriteString(v.Conn, "HTTP/1.1 200 OK\r\n\r\n"); err == nil {
		early, _ := buffered.Peek(buffered.Reader.Buffered())
		port, _ := strconv.Atoi(r.URL.Port())
		v.tunnel = &tunnel{host: r.URL.Hostname(), port: port, buffered: early}
	}
}

// readBody returns the start of the body, whose capacity it has taken from
// w.bodies, and the size of all that was sent.
func (w *web) readBody(rw http.ResponseWriter, r *http.Request) (body []byte, sent int64) {
	if r.ContentLength == 0 {
		return nil, 0
	}
	pause := stall
	if r.ContentLength < 0 { // a stream, whose client may be waiting for the first reply
		pause = 500 * time.Millisecond
	}
	control, chunk, whole := http.NewResponseController(rw), make([]byte, 16<<10), true
	for began := time.Now(); time.Since(began) < stall; {
		_ = control.SetReadDeadline(time.Now().Add(pause))
		n, err := r.Body.Read(chunk)
		sent += int64(n)
		if whole && len(body)+n > cap(body) {
			size := min(max(2*cap(body), len(body)+n), leak.MaxBody)
			if whole = size > cap(body) && w.bodies.TryAcquire(int64(size-cap(body))); whole {
				body = append(make([]byte, 0, size), body...)
			}
		}
		if whole {
			body = append(body, chunk[:min(n, cap(body)-len(body))]...)
		}
		if err != nil {
			break
		}
	}
	return body, sent
}
