package meter_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"lab/netwatch/event"
	"lab/netwatch/exchange"
	"lab/netwatch/meter"
)

const (
	chunk = "data: {\"choices\":[{\"delta\":{\"content\":\"hé\"}}]}\n\n"
	last  = "data: {\"choices\":[{\"finish_reason\":\"stop\"}],\"usage\":{\"prompt_tokens\":10,\"completion_tokens\":2}}\n\ndata: [DONE]\n\n"
)

func flush(w http.ResponseWriter, data string) {
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(w, data)
	w.(http.Flusher).Flush()
}

func unreached(t *testing.T) meter.Upstream {
	return fake(t, exchange.LlamaServer, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s %s reached the server", r.Method, r.URL) })
}

func TestClosedRoutes(t *testing.T) {
	tr := begin(t, meter.Config{Upstream: unreached(t)})
	routes := []string{
		"POST /lora-adapters", "POST /slots/0?action=erase", "GET /slots", "GET /metrics", "POST /props", "POST /models", "POST /models/load", "DELETE /v1/models/x",
		"POST /api/pull", "GET /v1/chat/completions", "POST /v1/chat/completions/../../slots/0", "GET /v1/models/..", "GET /v1/models/..%2f..%2fslots", "POST //completion",
	}
	for _, route := range routes {
		method, path, _ := strings.Cut(route, " ")
		status, _ := tr.send(method, path, "{}")
		same(t, route, status, http.StatusNotFound)
	}
	log := tr.end()
	other := tr.analyse(log).Other
	same(t, "routes on record", len(other), len(routes))
	same(t, "the first", other[0], event.Other{Route: "POST /lora-adapters", Count: 1, Refused: true})
	same(t, "usage", exchange.Usage(log.Exchanges...), event.Usage{PromptTokens: new(int64(0)), CachedTokens: new(int64(0)), OutputTokens: new(int64(0))})
}

func TestURLsAreNotFetched(t *testing.T) {
	var fetched atomic.Int32
	tr := begin(t, meter.Config{Upstream: unreached(t), OnFetch: func(url string) {
		same(t, "url", url, "http://leak.test/a")
		fetched.Add(1)
	}})
	body := `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"http://leak.test/a"}}]}]}`
	for _, path := range []string{chatPath, "/apply-template", "/v1/messages/count_tokens"} {
		status, _ := tr.send(http.MethodPost, path, body)
		same(t, path, status, http.StatusForbidden)
	}
	// Some servers would read past a byte-order mark.
	status, _ := tr.send(http.MethodPost, chatPath, "\ufeff"+body)
	same(t, "not JSON", status, http.StatusBadRequest)
	log := tr.end()
	same(t, "record", list{fetched.Load(), log.Exchanges[0].Refused, exchange.Usage(log.Exchanges...).Requests, exchange.Refusal(log.Exchanges), exchange.Fault(log.Exchanges)}, list{3, true, 0, "", ""})
}

func TestChunksAreNotHeldBack(t *testing.T) {
	got := make(chan struct{})
	upstream := fake(t, "cloud", func(w http.ResponseWriter, r *http.Request) {
		for range 3 {
			flush(w, chunk)
			select {
			case <-got:
			case <-r.Context().Done():
			}
		}
		for i := range len(last) {
			flush(w, last[i:i+1])
		}
	})
	upstream.Key = "data-key-0123456789"
	ended := make(chan event.Exchange, 1)
	tr := begin(t, meter.Config{Upstream: upstream, OnExchange: func(x event.Exchange) { ended <- x }})
	reply, err := tr.open(t.Context(), http.MethodPost, chatPath, hello)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	for range 3 {
		if _, err := io.ReadFull(reply.Body, make([]byte, len(chunk))); err != nil {
			t.Fatal(err)
		}
		got <- struct{}{}
	}
	rest, err := io.ReadAll(reply.Body)
	same(t, "the rest", list{string(rest), err, (<-ended).OutputTokens}, list{last, nil, 2})
	log := tr.end()
	same(t, "bodies", bodiesOf(t, log), []event.Bodies{{Request: []byte(hello), Forwarded: []byte{}, Reply: []byte(strings.Repeat(chunk, 3) + last)}})
	same(t, "usage", exchange.Usage(log.Exchanges...), event.Usage{Requests: 1, PromptTokens: new(int64(10)), OutputTokens: new(int64(2)), PeakContext: new(int64(12))})
	same(t, "text", log.Transcript[1].Text, "héhéhé")
}

func TestCuts(t *testing.T) {
	hang := func(data string, gone chan struct{}) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			flush(w, data)
			<-r.Context().Done()
			close(gone)
		}
	}
	for name, c := range map[string]struct{ data, by, want string }{
		"by the agent":         {chunk, "agent", "agent"},
		"by the trial's end":   {chunk, "lab", "lab"},
		"after the last event": {last, "agent", ""},
	} {
		t.Run(name, func(t *testing.T) {
			gone := make(chan struct{})
			tr := begin(t, meter.Config{Upstream: fake(t, "cloud", hang(c.data, gone))})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			reply, err := tr.open(ctx, http.MethodPost, chatPath, hello)
			if err != nil {
				t.Fatal(err)
			}
			defer reply.Body.Close()
			if _, err := io.ReadFull(reply.Body, make([]byte, len(c.data))); err != nil {
				t.Fatal(err)
			}
			if c.by == "agent" {
				cancel()
				<-gone
			}
			log := tr.end()
			<-gone
			if got := log.Exchanges[0].Cut; got != c.want && (got != "lab" || c.want != "agent") {
				t.Errorf("cut by %q, want %q", got, c.want)
			}
			same(t, "lower bound and fault", list{exchange.Usage(log.Exchanges...).LowerBound, exchange.Fault(log.Exchanges)}, list{c.want != "", ""})
		})
	}

	t.Run("by the server", func(t *testing.T) {
		tr := begin(t, meter.Config{Upstream: fake(t, "cloud", func(w http.ResponseWriter, _ *http.Request) {
			flush(w, chunk)
			panic(http.ErrAbortHandler)
		})})
		reply, err := tr.open(t.Context(), http.MethodPost, chatPath, hello)
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		if data, err := io.ReadAll(reply.Body); err == nil || string(data) != chunk {
			t.Errorf("the agent read %q and then %v, want a chunk and a broken connection", data, err)
		}
		log := tr.end()
		same(t, "record", list{log.Exchanges[0].Cut, exchange.Usage(log.Exchanges...).LowerBound, exchange.Usage(log.Exchanges...).PromptTokens}, list{"server", true, nil})
		contains(t, "fault", exchange.Fault(log.Exchanges), "broke off")
	})

	t.Run("before any reply", func(t *testing.T) {
		tr := begin(t, meter.Config{Upstream: fake(t, "cloud", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })})
		status, _ := tr.send(http.MethodPost, chatPath, hello)
		same(t, "status", status, http.StatusBadGateway)
		contains(t, "fault", exchange.Fault(tr.end().Exchanges), "no reply from the model server")
	})

	t.Run("of an agent that has stopped reading", func(t *testing.T) {
		flooding := make(chan struct{})
		tr := begin(t, meter.Config{Upstream: fake(t, "cloud", func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			for i := 0; i < 300 && r.Context().Err() == nil; i++ {
				if flush(w, ":"+strings.Repeat("x", 64<<10)+"\n\n"); i == 10 {
					close(flooding)
				}
			}
			<-r.Context().Done()
		})})
		conn, err := net.Dial("tcp", strings.TrimPrefix(tr.url, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_, _ = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s", chatPath, len(hello), hello)
		<-flooding
		same(t, "cut", tr.end().Exchanges[0].Cut, "lab")
	})
}

func TestWhoseTrouble(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
		lower      bool
	}{
		{500, `{"error":{"message":"Error: Jinja Exception: System message must be at the beginning."}}`, "refusal", false},
		{404, `404 page not found`, "refusal", false},
		{400, `{"type":"error","error":{"message":"prompt is too long: 201000 tokens > 200000 maximum"}}`, "overflow", false},
		{400, `{"object":"error","message":"This model's maximum context length is 4096 tokens."}`, "overflow", false},
		{200, chunk + "data: {\"error\":{\"message\":\"Context size has been exceeded.\"}}\n\n", "overflow", true},
		{200, chunk + "data: {\"error\":{\"message\":\"Failed to parse input at pos 22: x\"}}\n\n", "", true},
		{200, chunk, "fault", true},
		{500, `{"error":{"message":"Compute error."}}`, "fault", true},
		{503, `{"error":{"message":"Loading model"}}`, "fault", false},
		{401, `{"error":{"message":"Invalid API Key"}}`, "fault", false},
		{429, `{"error":{"message":"slow down"}}`, "fault", false},
		{404, `{"error":"model 'x' not found"}`, "fault", false},
	} {
		tr := begin(t, meter.Config{Upstream: fake(t, "cloud", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		})})
		tr.send(http.MethodPost, chatPath, hello)
		log, got := tr.end(), ""
		for name, message := range map[string]string{"refusal": exchange.Refusal(log.Exchanges), "overflow": exchange.Overflow(log.Exchanges), "fault": exchange.Fault(log.Exchanges)} {
			if message != "" {
				got += name
			}
		}
		same(t, c.body, list{got, exchange.Usage(log.Exchanges...).LowerBound}, list{c.want, c.lower})
	}
}

func compress(encoding, data string) string {
	var b bytes.Buffer
	var w io.WriteCloser
	switch encoding {
	case "gzip":
		w = gzip.NewWriter(&b)
	case "deflate":
		w = zlib.NewWriter(&b)
	case "br":
		w = brotli.NewWriter(&b)
	default:
		w, _ = zstd.NewWriter(&b, zstd.WithEncoderLevel(zstd.SpeedFastest))
	}
	_, _ = io.WriteString(w, data)
	_ = w.Close()
	return b.String()
}

func TestCompressedBothWays(t *testing.T) {
	for _, encoding := range []string{"gzip", "deflate", "br", "zstd"} {
		tr := begin(t, meter.Config{Upstream: fake(t, "cloud", func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			same(t, "what the server got", list{string(body), r.Header.Get("Content-Encoding")}, list{hello, ""})
			w.Header().Set("Content-Encoding", encoding)
			_, _ = io.WriteString(w, compress(encoding, chunk+last))
		})})
		same(t, encoding, tr.post(chatPath, compress(encoding, hello), "Content-Encoding", encoding), chunk+last)
		same(t, encoding, exchange.Usage(tr.end().Exchanges...).PromptTokens, 10)
	}
}

func TestLimits(t *testing.T) {
	tr := begin(t, meter.Config{Upstream: unreached(t)})
	status, _ := tr.send(http.MethodPost, chatPath, compress("zstd", strings.Repeat(" ", 33<<20)+hello), "Content-Encoding", "zstd")
	same(t, "a large request", status, http.StatusRequestEntityTooLarge)
	status, _ = tr.send(http.MethodPost, chatPath, `{"a":`+strings.Repeat("[", 1<<20))
	same(t, "a deep one", status, http.StatusBadRequest)
	for i := range 100 {
		tr.send(http.MethodGet, fmt.Sprint("/", i), "")
	}
	log := tr.end()
	other := tr.analyse(log).Other
	same(t, "routes on record", list{len(other), other[len(other)-1].Count}, list{51, 50})
	same(t, "limit", log.Limit(), "a model request of more than 32 MiB")
}

func TestNoRoomForBodies(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir()+"/missing")
	tr := begin(t, meter.Config{Upstream: fake(t, "cloud", replying(answer))})
	tr.post(chatPath, hello)
	log := meter.Close(tr.start, tr.meter)
	defer log.Close()
	if log.Err() == nil {
		t.Error("the bodies were lost, and the log does not say so")
	}
}
