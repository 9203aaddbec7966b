package exchange

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"lab/netwatch/event"
	"lab/netwatch/internal/wire"
)

const chatPath = "/v1/chat/completions"

// read gives the exchanges of requests and replies, which alternate in bodies.
func read(path string, status int, bodies ...string) []event.Exchange {
	api, _ := wire.Route(http.MethodPost, path)
	route := &Route{}
	var calls []*Call
	for i := 0; i < len(bodies); i += 2 {
		calls = append(calls, &Call{
			Route: route, API: api, Seen: event.Exchange{Path: path, Status: status}, Forwarded: time.Unix(1, 0),
			Request: func() string { return bodies[i] }, Reply: func() string { return bodies[i+1] },
		})
	}
	return Read(time.Time{}, []*Route{route}, calls, nil, func(*Call) {}).Exchanges
}

func whose(exchanges []event.Exchange) string {
	for name, message := range map[string]string{"refusal": Refusal(exchanges), "overflow": Overflow(exchanges), "fault": Fault(exchanges)} {
		if message != "" {
			return name
		}
	}
	return "none"
}

func TestGatewaysChangeNobodysTrouble(t *testing.T) {
	text, err := os.ReadFile("testdata/server-messages.txt")
	if err != nil {
		t.Fatal(err)
	}
	failure := func(message string) string { return `{"error":{"message":` + wire.JSON(message) + `}}` }
	nested := func(raw string) string {
		return `{"error":{"message":"Provider returned error","code":400,"metadata":{"raw":` + wire.JSON(raw) + `}}}`
	}
	for line := range strings.Lines(string(text)) {
		if line[0] == '#' {
			continue
		}
		fields := strings.SplitN(strings.TrimSpace(line), " | ", 4)
		want, message := fields[0], fields[3]
		own, _ := strconv.Atoi(fields[1])
		statuses := []int{own}
		if want == "none" || want == "overflow" {
			statuses = []int{200, 400, 500, 502}
		}
		for _, status := range statuses {
			for _, body := range []string{
				failure("litellm.InternalServerError: InternalServerError: OpenAIException - " + message + ". Received Model Group=m"),
				failure("litellm.APIConnectionError: Ollama_chatException - " + `{"error":` + wire.JSON(message) + "}"),
				failure("Error code: 500 - {'error': {'message': '" + message + "'}}"),
				nested(message), nested(failure(message)), nested(nested(failure(message))),
				"upstream error: " + message,
			} {
				if status == http.StatusOK {
					if body[0] != '{' {
						continue
					}
					body = "data: " + body + "\n\n"
				}
				if got := whose(read(chatPath, status, "{}", body)); got != want {
					t.Errorf("%s is %s with the status %d, want %s", body, got, status, want)
				}
			}
		}
	}
	coded := read(chatPath, 400, "{}", nested(`{"error":{"message":"New words.","code":"tool_use_failed"}}`))
	if whose(coded) != "none" || !Usage(coded...).LowerBound {
		t.Errorf("a failed call that only its code tells is %s, with %+v", whose(coded), Usage(coded...))
	}
}

func TestRepliesThatFillTheContext(t *testing.T) {
	for path, c := range map[string]struct{ request, reply string }{
		chatPath:          {`{"max_tokens":%d}`, `{"choices":[{"finish_reason":"length"}],"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`},
		"/v1/completions": {`{"max_tokens":%d}`, `{"choices":[{"finish_reason":"length"}],"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`},
		"/v1/messages":    {`{"max_tokens":%d}`, `{"type":"message","stop_reason":"max_tokens","usage":{"input_tokens":%d,"output_tokens":%d}}`},
		"/v1/responses":   {`{"max_output_tokens":%d}`, `{"id":"r","status":"completed","usage":{"input_tokens":%d,"output_tokens":%d}}`},
		"/completion":     {`{"n_predict":%d}`, `{"stop":true,"stop_type":"limit","tokens_evaluated":%d,"tokens_predicted":%d}`},
		"/api/chat":       {`{"options":{"num_predict":%d}}`, `{"done":true,"done_reason":"length","prompt_eval_count":%d,"eval_count":%d}`},
	} {
		for _, n := range []struct {
			limit, prompt, output int
			want                  bool
		}{{4000, 4000, 96, true}, {-1, 4000, 96, true}, {96, 4000, 96, false}, {4000, 1000, 512, false}} {
			x := read(path, 200, fmt.Sprintf(c.request, n.limit), fmt.Sprintf(c.reply, n.prompt, n.output))[0]
			if Filled(x, 4096) != n.want || path != "/v1/responses" && Filled(x, 0) != n.want {
				t.Errorf("%s, %+v: filled is %v, and %v if the context is unknown", path, n, Filled(x, 4096), Filled(x, 0))
			}
		}
	}
}

func TestSilentCuts(t *testing.T) {
	const step = 3000 // tokens in each new message
	for name, c := range map[string]struct {
		counts   [][3]int // prompt, cached and output
		compacts bool
		extra    string
		want     bool
	}{
		"an honest server":             {counts: [][3]int{{step, 0, 1}, {2 * step, step, 1}, {3 * step, 2 * step, 1}}},
		"a server that estimates":      {counts: [][3]int{{step * 95 / 100, 0, 1}, {step * 190 / 100, 0, 1}}},
		"the count falls":              {counts: [][3]int{{step, 0, 1}, {2 * step, 0, 1}, {4096, 0, 1}}, want: true},
		"the count stays":              {counts: [][3]int{{step, 0, 1}, {2 * step, step, 1}, {2 * step, 500, 1}}, want: true},
		"the first prompt is cut":      {counts: [][3]int{{1024, 0, 1}}, want: true},
		"the agent compacts":           {counts: [][3]int{{step, 0, 1}, {2 * step, 0, 1}, {step + 900, 0, 1}}, compacts: true},
		"cached tokens stand apart":    {counts: [][3]int{{step, 0, 1}, {step, step, 1}, {step, 2 * step, 1}}},
		"cached tokens are left out":   {counts: [][3]int{{step, 0, 1}, {2 * step, 0, 1}, {step + 20, 0, 1}}},
		"the template drops reasoning": {counts: [][3]int{{step, 0, 5000}, {2*step + 5000, 0, 1}, {3 * step, 0, 1}}},
		"the server is told to clear":  {counts: [][3]int{{step, 0, 1}, {2 * step, 0, 1}, {4096, 0, 1}}, extra: `"context_management":{"edits":[{"type":"clear_tool_uses_20250919"}]},`},
	} {
		var bodies, messages []string
		for i, n := range c.counts {
			if c.compacts && i == 2 {
				messages = []string{`{"role":"user","content":"A summary."}`}
			}
			messages = append(messages, `{"role":"user","content":"`+strings.Repeat("word ", step)+`"}`)
			bodies = append(bodies, `{`+c.extra+`"messages":[`+strings.Join(messages, ",")+`]}`, fmt.Sprintf(
				`{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":%d,"cached_tokens":%d,"completion_tokens":%d}}`, n[0], n[1], n[2]))
			messages = append(messages, `{"role":"assistant","content":"ok"}`)
		}
		exchanges := read(chatPath, 200, bodies...)
		if got := PromptCut(exchanges); (got != "") != c.want {
			t.Errorf("%s: got %q", name, got)
		}
		var prompts Prompts
		for i, x := range exchanges {
			x.PromptCut = ""
			if prompts.Review(&x, []byte(bodies[2*i])); x.PromptCut != exchanges[i].PromptCut {
				t.Errorf("%s: regrading gives %q", name, x.PromptCut)
			}
		}
	}
}

func TestStepsCountOnce(t *testing.T) {
	const (
		compaction = `{"type":"compaction","input_tokens":50000,"cache_read_input_tokens":10000,"output_tokens":900}`
		answer     = `{"type":"message","input_tokens":2000,"output_tokens":100}`
		own        = `"input_tokens":2000,"output_tokens":100`
		steps      = `"iterations":[` + compaction + `,` + answer + `]`
	)
	for name, reply := range map[string]string{
		"whole":           `{"type":"message","usage":{` + own + `,` + steps + `}}`,
		"already summed":  `{"type":"message","usage":{"input_tokens":52000,"cache_read_input_tokens":10000,"output_tokens":1000,` + steps + `}}`,
		"only compaction": `{"type":"message","usage":{` + own + `,"iterations":[` + compaction + `]}}`,
		"streamed": `data: {"type":"message_start","message":{"usage":{"input_tokens":50000,"iterations":[` + compaction + "]}}}\n\n" +
			`data: {"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{` + own + `,` + steps + "}}\n\n",
	} {
		old := event.Exchange{Path: "/v1/messages", Status: 200, PromptTokens: new(int64(2000)), OutputTokens: new(int64(100))}
		for _, x := range []event.Exchange{read(old.Path, 200, "{}", reply)[0], Reread(old, []byte(reply))} {
			u := Usage(x)
			got := [4]int64{value(u.PromptTokens), value(u.CachedTokens), value(u.OutputTokens), value(u.PeakContext)}
			if got != [4]int64{62000, 10000, 1000, 60900} || u.LowerBound {
				t.Errorf("%s: prompt, cached, output and peak are %v; doubt: %s", name, got, cmp.Or(u.Doubt, "none"))
			}
		}
	}
}
