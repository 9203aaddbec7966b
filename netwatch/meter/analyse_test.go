package meter_test

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"lab/lab/model/modeltest"
	"lab/netwatch/event"
	"lab/netwatch/exchange"
	"lab/netwatch/meter"
)

var rules = strings.Repeat("Be careful. ", 50)

// turns is a conversation after n turns.
func turns(system string, n int, tools ...any) obj {
	messages := list{say("system", system), say("user", "go")}
	for i := range n {
		messages = append(messages, say("assistant", "Done."), say("user", fmt.Sprint("more ", i)))
	}
	return obj{"messages": messages, "temperature": 0, "tools": append(list{}, tools...)}
}

func TestMissesAreExplained(t *testing.T) {
	server := modeltest.Start(t, noCacheInRAM)
	a, b := chatTool("alpha", commandSchema), chatTool("beta", commandSchema)
	for name, c := range map[string]struct {
		first, second obj
		want          event.Miss
	}{
		"a clock": {turns("It is 12:00:07.\n"+rules, 0), turns("It is 12:00:09.\n"+rules, 1),
			event.Miss{Where: "the system prompt", Before: "12:00:07", After: "12:00:09"}},
		"a clock, and no history": {turns("It is 12:00:07.\n"+rules, 0), turns("It is 12:00:09.\n"+rules, 0),
			event.Miss{Where: "the system prompt", Before: "12:00:07", After: "12:00:09"}},
		"reordered tools": {turns(rules, 0, a, b), turns(rules, 1, b, a),
			event.Miss{Where: "the list of tools", Before: "alpha, beta", After: "beta, alpha"}},
		"a rewritten message": {
			obj{"temperature": 0, "messages": list{say("user", "old "+rules)}},
			obj{"temperature": 0, "messages": list{say("user", "new "+rules), say("assistant", "Done."), say("user", "more")}},
			event.Miss{Where: "message 1 (user)", Before: "old", After: "new"}},
	} {
		t.Run(name, func(t *testing.T) {
			tr, log := reconciled(t, server, meter.Config{}, func(tr *trial) {
				tr.post(chatPath, c.first)
				tr.post(chatPath, c.second)
			})
			analysis := tr.analyse(log)
			if len(analysis.Misses) != 1 || analysis.PossibleCached == nil {
				t.Fatalf("analysis: %s", encode(analysis))
			}
			miss := analysis.Misses[0]
			same(t, "miss", list{miss.Exchange, miss.Whose, miss.Where, miss.Tokens}, list{1, "agent", c.want.Where, *log.Exchanges[0].PromptTokens - *analysis.PossibleCached})
			contains(t, "before", miss.Before, c.want.Before)
			contains(t, "after", miss.After, c.want.After)
			if miss.Seconds == nil || *miss.Seconds <= 0 {
				t.Errorf("the miss cost no time: %s", encode(miss))
			}
		})
	}

	t.Run("the server forgets", func(t *testing.T) {
		tr := begin(t, meter.Config{Upstream: server.Upstream()})
		for n := range 2 {
			if err := server.Reset(t.Context()); err != nil {
				t.Fatal(err)
			}
			tr.post(chatPath, turns(rules, n))
		}
		log := tr.end()
		analysis, first := tr.analyse(log), *log.Exchanges[0].PromptTokens
		same(t, "actual and possible reuse", list{exchange.Usage(log.Exchanges...).CachedTokens, analysis.PossibleCached}, list{0, first})
		if len(analysis.Misses) != 1 || analysis.Misses[0].Whose != "server" || analysis.Misses[0].Tokens != first {
			t.Errorf("misses: %s", encode(analysis.Misses))
		}
	})
}

func TestMissesWithoutATokenizer(t *testing.T) {
	reply := func(prompt, cached int) string {
		return encode(obj{"choices": list{obj{"message": say("assistant", "Done.")}},
			"usage": obj{"prompt_tokens": prompt, "completion_tokens": 1, "prompt_tokens_details": obj{"cached_tokens": cached}}})
	}
	tr := begin(t, meter.Config{Upstream: fake(t, "cloud", replying(reply(1000, 0), reply(1100, 990), reply(1200, 500), reply(1300, 0)))})
	for n, clock := range []string{"1", "1", "1", "2"} {
		tr.post(chatPath, turns(clock+rules, n))
	}
	a := tr.analyse(tr.end())
	same(t, "what needs a tokenizer", list{a.PossibleCached, a.Tokens}, list{nil, nil})
	contains(t, "the reason", a.Unknown, "tokenizer")
	var misses []string
	for _, m := range a.Misses {
		misses = append(misses, fmt.Sprintf("%d %s %d %s", m.Exchange, m.Whose, m.Tokens, m.Where))
	}
	same(t, "misses", misses, list{"2 server 600 ", "3 agent 1200 the system prompt"})
}

func TestParallelRequests(t *testing.T) {
	server := modeltest.Start(t, noCacheInRAM)
	tr, log := reconciled(t, server, meter.Config{}, func(tr *trial) {
		var agents sync.WaitGroup
		for i := range 6 {
			agents.Go(func() {
				d := dialects[i%len(dialects)]
				request := d.request(list{say("user", fmt.Sprint(i, rules))})
				request["stream"], request["temperature"] = true, 0
				tr.post(d.path, request)
			})
		}
		agents.Wait()
	})
	same(t, "requests", exchange.Usage(log.Exchanges...).Requests, 6)
	end := 0.0
	for _, x := range log.Exchanges {
		end = max(end, x.End)
	}
	// Time that requests share counts once.
	if s := tr.analyse(log).Time; s.Prompt <= 0 || s.Generation <= 0 || s.Undivided != 0 || s.Startup+s.Prompt+s.Generation > end+1e-6 {
		t.Errorf("the last request ended at %f, and the split is %s", end, encode(s))
	}
}

func TestTimeOfAWholeReplyIsNotGuessedAt(t *testing.T) {
	tr := begin(t, meter.Config{Upstream: fake(t, "cloud", replying(answer))})
	tr.post(chatPath, hello)
	s := tr.end().Analyse(t.Context(), 1e12).Time
	if s.Prompt != 0 || s.Generation != 0 || s.Undivided <= 0 || math.Abs(s.Startup+s.Undivided+s.Rest-1000) > 1e-6 {
		t.Errorf("split: %s", encode(s))
	}
}

// Builds of llama-server after 9222 send such a ping every 30 s while they read a prompt.
func TestAPingIsNotGeneration(t *testing.T) {
	for _, rest := range []string{"", "data: {\"type\":\"message_start\"}\n\ndata: {\"type\":\"message_stop\"}\n\n"} {
		pinged := make(chan struct{})
		tr := begin(t, meter.Config{Upstream: fake(t, exchange.LlamaServer, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, ":\n\n")
			w.(http.Flusher).Flush()
			<-pinged
			fmt.Fprint(w, rest)
		})})
		response, err := tr.open(t.Context(), http.MethodPost, "/v1/messages", obj{"stream": true, "messages": list{say("user", "hello")}})
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.ReadFull(response.Body, make([]byte, 3))
		reading := time.Since(tr.start).Round(time.Microsecond).Seconds()
		close(pinged)
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()

		log := tr.end()
		x, split := log.Exchanges[0], tr.analyse(log).Time
		if (x.FirstToken == nil) != (rest == "") || split.Generation > x.End-reading+1e-9 || rest == "" && split.Generation != 0 {
			t.Errorf("the prompt was still being read at %f, but the exchange is %s and the split %s", reading, encode(x), encode(split))
		}
	}
}

func TestRealRefusals(t *testing.T) {
	server := modeltest.Start(t, noCacheInRAM)
	main := dialects[0].request
	late := main(list{say("system", "a second system message")})
	fine := main(nil)
	fine["temperature"] = 0
	for name, c := range map[string]struct {
		requests          []obj
		refusal, overflow bool
	}{
		"the template refuses":      {[]obj{turns("Name this.", 0), late, late}, true, false},
		"the agent recovers":        {[]obj{late, fine}, false, false},
		"a side request is refused": {[]obj{fine, {"messages": list{say("user", "a"), say("system", "b")}}}, false, false},
		"overflow":                  {[]obj{main(list{say("user", strings.Repeat("x ", server.Facts().Context*2))})}, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			_, log := reconciled(t, server, meter.Config{}, func(tr *trial) {
				for _, request := range c.requests {
					tr.send(http.MethodPost, chatPath, request)
				}
			})
			if (exchange.Refusal(log.Exchanges) != "") != c.refusal || (exchange.Overflow(log.Exchanges) != "") != c.overflow || exchange.Fault(log.Exchanges) != "" {
				t.Errorf("refusal %q, overflow %q, fault %q", exchange.Refusal(log.Exchanges), exchange.Overflow(log.Exchanges), exchange.Fault(log.Exchanges))
			}
		})
	}
}

func TestWhatSpoilsReconciliation(t *testing.T) {
	server := modeltest.Start(t, noCacheInRAM)
	for cause, agent := range map[string]func(*trial){
		"someone else": func(tr *trial) {
			tr.post(chatPath, turns("mine", 0))
			begin(t, meter.Config{Upstream: server.Upstream()}).post(chatPath, turns("theirs", 0))
		},
		"without counts": func(tr *trial) { tr.post("/v1/completions", obj{"prompt": list{"aaa", "bbbbb"}, "max_tokens": 3}) },
		"cut short": func(tr *trial) {
			reply, err := tr.open(t.Context(), http.MethodPost, "/completion", obj{"prompt": "hi", "stream": true, "ignore_eos": true})
			if err != nil {
				t.Fatal(err)
			}
			defer reply.Body.Close()
			if _, err := io.ReadFull(reply.Body, make([]byte, 500)); err != nil {
				t.Fatal(err)
			}
		},
	} {
		before, _ := server.Counters(t.Context())
		tr := begin(t, meter.Config{Upstream: server.Upstream()})
		agent(tr)
		log := tr.end()
		if err := server.Reset(t.Context()); err != nil {
			t.Fatal(err)
		}
		after, _ := server.Counters(t.Context())
		contains(t, "reconciliation", log.Reconcile("", before, after), cause)
		same(t, "lower bound and fault", list{exchange.Usage(log.Exchanges...).LowerBound, exchange.Fault(log.Exchanges)}, list{cause != "someone else", ""})
	}
}

func TestReconcileAllowsForSixDigits(t *testing.T) {
	tr := begin(t, meter.Config{Upstream: fake(t, exchange.LlamaServer, replying(answer))})
	tr.post(chatPath, hello) // 6 processed, 2 output
	log := tr.end()
	for _, c := range []struct {
		before, after int64
		agrees        bool
	}{{999_000, 999_006, true}, {999_000, 999_007, false}, {1_000_000, 1_000_010, true}, {1_000_000, 1_000_000, true}, {1_000_000, 1_000_020, false}, {50, 6, false}} {
		if got := log.Reconcile("", exchange.Counters{Processed: c.before}, exchange.Counters{Processed: c.after, Output: 2}); (got == "") != c.agrees {
			t.Errorf("%d to %d: %q", c.before, c.after, got)
		}
	}
}

func TestAThinkingTemplate(t *testing.T) {
	server := modeltest.Start(t, "--chat-template-file", "testdata/thinking.jinja")
	parts := func(kind string) list {
		return list{obj{"type": kind, "text": "one"}, obj{"type": kind, "text": "two"}}
	}
	call := event.Message{Text: "Looking.", Calls: []event.ToolCall{{ID: "a", Name: "bash", Arguments: `{"command":"ls"}`}}}
	reasoned := map[string]list{
		"chat":      {obj{"role": "user", "content": parts("text")}, obj{"role": "assistant", "content": "", "reasoning_content": rules}},
		"responses": {obj{"role": "user", "content": parts("input_text")}, obj{"type": "reasoning", "summary": list{}, "content": list{obj{"type": "reasoning_text", "text": rules}}}},
		"messages":  {obj{"role": "user", "content": parts("text")}, obj{"role": "assistant", "content": list{obj{"type": "thinking", "thinking": rules}}}},
	}
	for _, d := range dialects {
		t.Run(d.api.Name, func(t *testing.T) {
			history := append(reasoned[d.api.Name], d.turn(call, rules)...)
			first := map[bool]int64{}
			for _, thinking := range []bool{false, true} {
				tr, log := reconciled(t, server, meter.Config{Thinking: thinking, Temperature: new(0.0)}, func(tr *trial) {
					tr.post(d.path, d.request(history))
					tr.post(d.path, d.request(append(history, say("user", "again"))))
				})
				first[thinking] = *log.Exchanges[0].PromptTokens
				a := tr.analyse(log)
				if a.Unknown != "" || len(a.Misses) != 1 {
					t.Fatalf("analysis: %s", encode(a))
				}
				same(t, "miss", list{a.Misses[0].Whose, a.Misses[0].Where}, list{"server", "the chat template's rendering"})
				contains(t, "before", a.Misses[0].Before, "<think>Be careful.")
			}
			same(t, "what the switch adds to the prompt", first[false]-first[true], len("<think></think>\n"))
		})
	}
}
