package meter_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"lab/netwatch/event"
	"lab/netwatch/meter"
)

type (
	obj  = map[string]any
	list = []any
)

// trial is a meter on loopback, with the test as its agent.
type trial struct {
	t     testing.TB
	url   string
	meter *meter.Meter
	start time.Time
}

func begin(t testing.TB, config meter.Config) *trial {
	m := meter.New(config)
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	return &trial{t, server.URL, m, time.Now()}
}

func (tr *trial) end() *meter.Log {
	log := meter.Close(tr.start, tr.meter)
	tr.t.Cleanup(log.Close)
	if err := log.Err(); err != nil {
		tr.t.Fatal(err)
	}
	return log
}

func (tr *trial) analyse(log *meter.Log) event.Analysis {
	return log.Analyse(tr.t.Context(), time.Since(tr.start))
}

// open sends a body, which is JSON text or data to encode, with headers as names and values.
func (tr *trial) open(ctx context.Context, method, path string, body any, header ...string) (*http.Response, error) {
	text, ok := body.(string)
	if !ok {
		text = encode(body)
	}
	request, err := http.NewRequestWithContext(ctx, method, tr.url+path, strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	return http.DefaultClient.Do(request)
}

func (tr *trial) send(method, path string, body any, header ...string) (status int, reply string) {
	tr.t.Helper()
	response, err := tr.open(tr.t.Context(), method, path, body, header...)
	if err != nil {
		tr.t.Error(err)
		return 0, ""
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		tr.t.Error(err)
	}
	return response.StatusCode, string(data)
}

func (tr *trial) post(path string, body any, header ...string) string {
	tr.t.Helper()
	status, reply := tr.send(http.MethodPost, path, body, header...)
	if status != http.StatusOK {
		tr.t.Errorf("%s: HTTP %d: %s", path, status, reply)
	}
	return reply
}

// fake is a server for the faults and dialects that llama-server cannot be made to show.
func fake(t testing.TB, kind string, handler http.HandlerFunc) meter.Upstream {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	address, err := url.Parse(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	return meter.Upstream{URL: address, Kind: kind}
}

// replying answers each request with the next reply, and then with the last for ever.
func replying(replies ...string) http.HandlerFunc {
	queue := make(chan string, len(replies))
	for _, reply := range replies {
		queue <- reply
	}
	close(queue)
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		reply, ok := <-queue
		if !ok {
			reply = replies[len(replies)-1]
		}
		_, _ = io.WriteString(w, reply)
	}
}

const (
	chatPath = "/v1/chat/completions"
	hello    = `{"messages":[{"role":"user","content":"hello"}]}`
	answer   = `{"choices":[{"message":{"role":"assistant","content":"hi"}}],"usage":{"prompt_tokens":10,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":4}}}`
)

func encode(v any) string {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(data)
}

// same compares as JSON, which sees through pointers.
func same(t testing.TB, what string, got, want any) {
	t.Helper()
	if encode(got) != encode(want) {
		t.Errorf("%s:\n got %s\nwant %s", what, encode(got), encode(want))
	}
}

func contains(t testing.TB, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s is %q, and lacks %q", what, got, want)
	}
}

func say(role, content string) obj { return obj{"role": role, "content": content} }

func chatTool(name string, schema any) obj {
	return obj{"type": "function", "function": obj{"name": name, "description": "the tool " + name, "parameters": schema}}
}

var commandSchema = obj{"type": "object", "properties": obj{"command": obj{"type": "string"}}, "required": list{"command"}}

func bodiesOf(t testing.TB, log *meter.Log) (all []event.Bodies) {
	for b, err := range log.Bodies() {
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, b)
	}
	return all
}

// noCacheInRAM lets a reset empty the whole cache, although these tests do not tell the server of their requests.
const noCacheInRAM = "--cache-ram 0"
