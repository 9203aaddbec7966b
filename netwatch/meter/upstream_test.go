package meter_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"lab/netwatch/exchange"
	"lab/netwatch/meter"
)

func TestKeyStaysInTheController(t *testing.T) {
	const key = "sk-made/up+0123456789"
	var seen []string
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen = append(seen, strings.Join([]string{r.URL.String(), r.Header.Get("Authorization"), r.Header.Get("X-Api-Key")}, " "))
		w.Header().Set("Www-Authenticate", key)
		w.WriteHeader(http.StatusUnauthorized)
		for _, b := range []byte(`{"error":{"message":"` + key + " " + url.QueryEscape(key) + " " + strings.ReplaceAll(key, "/", `\/`) + ` is wrong"}}`) {
			flush(w, string(b))
		}
	}))
	defer server.Close()
	address, _ := url.Parse(server.URL + "/proxy/llm")
	tr := begin(t, meter.Config{Upstream: meter.Upstream{URL: address, Key: key, Model: "big", Router: true, Transport: server.Client().Transport}})

	var visible []string
	for _, route := range []string{"POST /v1/chat/completions?model=x", "POST /v1/messages?beta=true", "GET /props?model=x&autoload=true"} {
		method, path, _ := strings.Cut(route, " ")
		reply, err := tr.open(t.Context(), method, path, hello, "Authorization", "Bearer dummy", "X-Api-Key", "dummy")
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(reply.Body)
		reply.Body.Close()
		contains(t, "reply", string(body), "*** is wrong")
		visible = append(visible, string(body), fmt.Sprint(reply.Header))
	}
	log := tr.end()
	same(t, "what the server saw", seen, list{
		"/proxy/llm/v1/chat/completions Bearer " + key + " ",
		"/proxy/llm/v1/messages?beta=true Bearer " + key + " " + key,
		"/proxy/llm/props?autoload=false&model=big Bearer " + key + " ",
	})
	visible = append(visible, fmt.Sprintf("%s", bodiesOf(t, log)), encode(list{log.Exchanges, log.Transcript, exchange.Fault(log.Exchanges), tr.analyse(log)}))
	for _, text := range visible {
		if strings.Contains(text, "0123456789") {
			t.Errorf("the key shows in %s", text)
		}
	}
}

func TestRoles(t *testing.T) {
	cloud := `{"type":"message","content":[],"usage":{"input_tokens":5,"cache_read_input_tokens":100,"cache_creation_input_tokens":20,"output_tokens":7}}`
	planner := begin(t, meter.Config{Role: "planner", Upstream: fake(t, "cloud", replying(cloud))})
	worker := begin(t, meter.Config{Upstream: fake(t, exchange.Ollama, replying(`{"done":true,"prompt_eval_count":30,"eval_count":3}`))})
	planner.post("/v1/messages", hello)
	worker.post("/api/chat", hello)
	planner.post("/v1/messages", hello)
	log := meter.Close(planner.start, worker.meter, planner.meter)
	defer log.Close()
	same(t, "order", list{log.Exchanges[0].Role, log.Exchanges[1].Role, log.Exchanges[2].Role}, list{"planner", "", "planner"})
	same(t, "roles", encode(log.Roles()), `{"":{"requests":1,"prompt_tokens":30,"output_tokens":3,"peak_context":33},`+
		`"planner":{"requests":2,"prompt_tokens":250,"cached_tokens":200,"cache_write_tokens":40,"output_tokens":14,"peak_context":132}}`)
	same(t, "the total, whose cached part is unknown", encode(exchange.Usage(log.Exchanges...)), `{"requests":3,"prompt_tokens":280,"cache_write_tokens":40,"output_tokens":17,"peak_context":132}`)
	same(t, "not applied", log.NotApplied(), list{"thinking (messages API of planner)"})
}

func TestServersQuirks(t *testing.T) {
	response := func(cached int) string {
		return encode(obj{"id": "r", "usage": obj{"input_tokens": 10, "output_tokens": 1, "input_tokens_details": obj{"cached_tokens": cached}}})
	}
	for name, c := range map[string]struct {
		kind, path string
		replies    []string
		want       list // prompt and cached tokens
	}{
		"vLLM leaves out a zero":           {exchange.VLLM, chatPath, []string{last, answer}, list{20, 4}},
		"others' silence is not a zero":    {"cloud", chatPath, []string{last, answer}, list{20, nil}},
		"Ollama's zero is a placeholder":   {exchange.Ollama, "/v1/responses", []string{response(0), response(0)}, list{20, nil}},
		"until it has reported some reuse": {exchange.Ollama, "/v1/responses", []string{response(0), response(7)}, list{20, 7}},
		"Ollama's first count is a guess":  {exchange.Ollama, "/v1/messages", []string{`data: {"type":"message_start","message":{"usage":{"input_tokens":9}}}`}, list{nil, nil}},
	} {
		tr := begin(t, meter.Config{Upstream: fake(t, c.kind, replying(c.replies...))})
		for range c.replies {
			tr.post(c.path, hello)
		}
		u := exchange.Usage(tr.end().Exchanges...)
		same(t, name, list{u.PromptTokens, u.CachedTokens}, c.want)
	}
}

func TestThinkingThatCannotBeSwitchedOff(t *testing.T) {
	tr := begin(t, meter.Config{Upstream: fake(t, exchange.LlamaServer, replying(`{"choices":[{"message":{"reasoning_content":"hm"}}]}`))})
	tr.post(chatPath, hello)
	same(t, "not applied", tr.end().NotApplied(), list{"thinking (chat API)"})
}

func TestForcedSettings(t *testing.T) {
	const off = `"chat_template_kwargs":{"enable_thinking":false}`
	for _, c := range []struct{ kind, path, sent, want, notApplied string }{
		{exchange.LlamaServer, chatPath, `{"seed":1, "x":1.0e0,"SEED":2,"se\u0065d":3}`, `{"x":1.0e0,` + off + `,"temperature":0.5,"seed":7}`, ""},
		{exchange.LlamaServer, "/v1/responses", `{"chat_template_kwargs":{"enable_thinking":true,"a":1}}`, `{"chat_template_kwargs":{"a":1,"enable_thinking":false},"temperature":0.5,"seed":7}`, ""},
		{exchange.LlamaServer, "/v1/messages", `{}`, `{` + off + `,"temperature":0.5}`, "seed (messages API)"},
		{exchange.LlamaServer, "/completion", `{}`, `{"temperature":0.5,"seed":7}`, "thinking (native API)"},
		{exchange.VLLM, chatPath, `{}`, `{` + off + `,"temperature":0.5,"seed":7}`, ""},
		{exchange.Ollama, chatPath, `{"reasoning":{"effort":"high"}}`, `{"reasoning_effort":"none","temperature":0.5,"seed":7}`, ""},
		{exchange.Ollama, "/api/chat", `{"options":{"num_ctx":9}}`, `{"think":false,"options":{"num_ctx":9,"temperature":0.5,"seed":7}}`, ""},
		{"cloud", chatPath, `{}`, `{"temperature":0.5,"seed":7}`, "thinking (chat API)"},
		{"cloud", "/v1/responses", `{"tools":[{"type":"web_search"},{"type":"function"}]}`, `{"tools":[{"type":"function"}],"temperature":0.5}`, "seed (responses API), thinking (responses API)"},
	} {
		var got []byte
		tr := begin(t, meter.Config{Temperature: new(0.5), Seed: new(int64(7)), Upstream: fake(t, c.kind, func(_ http.ResponseWriter, r *http.Request) {
			got, _ = io.ReadAll(r.Body)
		})})
		tr.post(c.path, c.sent)
		log := tr.end()
		b := bodiesOf(t, log)[0]
		same(t, c.kind+c.path, list{string(b.Request), string(b.Forwarded), string(got), strings.Join(log.NotApplied(), ", ")}, list{c.sent, c.want, c.want, c.notApplied})
		contains(t, "edits", encode(log.Exchanges[0].Edits), "temperature=0.5")
	}
}
