package meter

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"lab/netwatch/exchange"
	"lab/netwatch/internal/wire"
)

var quiet = log.New(io.Discard, "", 0) // failures go to the record

// forward passes a request on and its reply back, chunk by chunk. If the server
// breaks off, so does the agent's connection: the proxy panics with http.ErrAbortHandler.
func (m *Meter) forward(c *call, w http.ResponseWriter, r *http.Request, body string) {
	upstream := m.config.Upstream
	proxy := httputil.ReverseProxy{
		Transport:  c,
		BufferPool: &buffers,
		ErrorLog:   quiet,
		Rewrite:    func(p *httputil.ProxyRequest) { upstream.rewrite(p, body) },
		ModifyResponse: func(reply *http.Response) error {
			return c.tap(r.Context(), reply)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if c.Seen.Cut = m.whoCut(r.Context()); c.Seen.Cut == exchange.ByServer {
				c.answer(w, http.StatusBadGateway, "no reply from the model server: "+newMask(upstream.Key, true).all(err.Error()))
			}
		},
	}
	r.Header.Del("Upgrade") // a connection that changed protocol could not be metered
	c.Forwarded = time.Now()
	proxy.ServeHTTP(w, r)
}

// whoCut names who is to blame for a failure, given the request's context.
func (m *Meter) whoCut(ctx context.Context) string {
	switch {
	case m.closing.Err() != nil:
		return exchange.ByLab
	case ctx.Err() != nil:
		return exchange.ByAgent
	}
	return exchange.ByServer
}

func (u Upstream) rewrite(p *httputil.ProxyRequest, body string) {
	// Other parameters could name a model for a router to load.
	query := url.Values{}
	for _, api := range wire.All() {
		for name, value := range api.Query {
			if p.In.URL.Query().Get(name) == value {
				query.Set(name, value)
			}
		}
	}
	if u.Router && p.In.URL.Path == "/props" {
		query.Set("model", u.Model)
		query.Set("autoload", "false")
	}
	out := p.Out
	out.URL.RawQuery, out.URL.RawPath = query.Encode(), ""
	p.SetURL(u.URL)

	for _, name := range []string{"Authorization", "X-Api-Key", "Api-Key", "Cookie", "Expect", "Range", "Content-Encoding", "X-Http-Method-Override"} {
		out.Header.Del(name)
	}
	out.Header.Set("Accept-Encoding", "identity")
	u.authorize(out)
	out.TransferEncoding, out.Trailer = nil, nil
	out.Body, out.ContentLength = nil, 0
	if out.Method == http.MethodPost {
		out.Header.Set("Content-Type", "application/json")
		setBody(out, body)
	}
}

func setBody(r *http.Request, body string) {
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(body)), nil }
	r.Body, _ = r.GetBody()
	r.ContentLength = int64(len(body))
	// llama-server closes a kept-alive connection without notice. This mark, which is
	// not sent, lets the transport try a new one if a used one gives not a byte.
	if _, set := r.Header["Idempotency-Key"]; !set {
		r.Header["Idempotency-Key"] = nil
	}
}

// tap puts the recorder between the server's reply and the agent.
func (c *call) tap(ctx context.Context, reply *http.Response) error {
	source, err := decode(reply.Header, reply.Body)
	if err != nil {
		return err
	}
	if reply.Header.Get("Content-Encoding") != "" {
		reply.Header.Del("Content-Encoding")
		reply.Header.Del("Content-Length")
		reply.ContentLength = -1
	}
	reply.Header.Del("Set-Cookie")
	mask := newMask(c.meter.config.Upstream.Key, reply.StatusCode >= http.StatusMultipleChoices)
	for _, values := range reply.Header {
		for i := range values {
			values[i] = mask.all(values[i])
		}
	}
	c.Seen.Status, c.Seen.Cut = reply.StatusCode, exchange.ByAgent // until the end of the body shows otherwise
	reply.Body = &recorder{ctx: ctx, call: c, source: mask.reader(source), reply: reply, closers: [2]io.Closer{source, reply.Body}}
	return nil
}

type recorder struct {
	ctx     context.Context
	call    *call
	source  io.Reader
	reply   *http.Response
	closers [2]io.Closer
}

func (r *recorder) Read(p []byte) (int, error) {
	c, m := r.call, r.call.meter
	n, err := r.source.Read(p)
	if n > 0 && c.API != nil {
		if c.FirstByte.IsZero() {
			c.FirstByte = time.Now()
		}
		over := m.charge(c, n)
		if len(c.reply)+n > maxReply {
			over = m.tooLarge("a model reply", maxReply)
		}
		if over != nil {
			c.Seen.Cut, c.Seen.Error = exchange.ByLab, "lab: "+over.Error()
			return 0, over
		}
		c.reply = append(c.reply, p[:n]...)
		c.chunks = append(c.chunks, chunk{len(c.reply), time.Now()})
	}
	if err == io.EOF {
		c.Seen.Cut = ""
	} else if err != nil {
		c.Seen.Cut = m.whoCut(r.ctx)
	}
	return n, err
}

func (r *recorder) Close() error {
	if c := r.call; c.Seen.Cut == exchange.ByAgent && c.meter.closing.Err() != nil {
		c.Seen.Cut = exchange.ByLab // it was Close that made the write to the agent fail
	}
	_ = r.closers[0].Close() // repeats an error that Read has given
	err := r.closers[1].Close()
	r.reply.Trailer = nil // no API uses trailers, and they would pass the mask by
	return err
}

const bufferSize = 64 << 10

type bufferPool struct{ pool sync.Pool }

var buffers bufferPool

func (p *bufferPool) Get() []byte {
	if b, ok := p.pool.Get().(*[bufferSize]byte); ok {
		return b[:]
	}
	return make([]byte, bufferSize)
}

func (p *bufferPool) Put(b []byte) { p.pool.Put((*[bufferSize]byte)(b)) }
