package meter_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"lab/lab/model/modeltest"
	"lab/netwatch/exchange"
	"lab/netwatch/meter"
)

func troubleIn(log *meter.Log) string {
	for name, message := range map[string]string{"refusal": exchange.Refusal(log.Exchanges), "overflow": exchange.Overflow(log.Exchanges), "fault": exchange.Fault(log.Exchanges)} {
		if message != "" {
			return name
		}
	}
	return "none"
}

func TestTroubleThatNoMessageTells(t *testing.T) {
	for body, want := range map[string]string{
		`{"choices":[{"message":{"content":"so"},"finish_reason":"error"}]}`:                 "fault",
		`{"choices":[{"message":{"content":"so"},"finish_reason":"abort"}]}`:                 "fault",
		`{"error":{"message":"Please shorten it.","code":"context_length_exceeded"}}`:        "overflow",
		`<html>The gateway is restarting.</html>`:                                            "fault",
		`{"choices":[{"message":{"content":"an invalid answer"},"finish_reason":"length"}]}`: "none",
	} {
		tr := begin(t, meter.Config{Upstream: fake(t, "cloud", replying(body))})
		tr.post(chatPath, hello)
		same(t, body, troubleIn(tr.end()), want)
	}
}

func TestProvidersCounts(t *testing.T) {
	const hi = `"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}]`
	usage := func(fields string) string {
		return `{` + hi + `,"usage":{"prompt_tokens":50,"completion_tokens":7,` + fields + `}}`
	}
	for name, c := range map[string]struct {
		reply string
		want  list // prompt, cached, output, and whether they are a lower bound
	}{
		"reasoning inside the output": {usage(`"total_tokens":57,"completion_tokens_details":{"reasoning_tokens":5}`), list{50, nil, 7, false}},
		"reasoning beside the output": {usage(`"total_tokens":62,"completion_tokens_details":{"reasoning_tokens":5}`), list{50, nil, 12, false}},
		"reasoning only in the total": {usage(`"total_tokens":300`), list{50, nil, 7, true}},
		"a total that is too small":   {usage(`"total_tokens":20`), list{nil, nil, nil, true}},
		"cache hits":                  {usage(`"prompt_cache_hit_tokens":32,"prompt_cache_miss_tokens":18`), list{50, 32, 7, false}},
		"cached at the top":           {usage(`"cached_tokens":16`), list{50, 16, 7, false}},
		"cached beside the prompt":    {usage(`"cache_read_input_tokens":200,"total_tokens":257`), list{250, 200, 7, false}},
		"more cached than prompt":     {usage(`"cached_tokens":51`), list{50, nil, 7, true}},
		"in a field of its own":       {`{` + hi + `,"x_groq":{"usage":{"prompt_tokens":3,"completion_tokens":2}}}`, list{3, nil, 2, false}},
		"no prompt":                   {`{` + hi + `,"usage":{"prompt_tokens":0,"completion_tokens":4}}`, list{nil, nil, 4, true}},
		"text without tokens":         {`{` + hi + `,"usage":{"prompt_tokens":9,"completion_tokens":0}}`, list{9, nil, nil, true}},
		"a later zero": {"data: " + usage(`"cached_tokens":8`) + "\n\ndata: " + `{"usage":{"prompt_tokens":0,"completion_tokens":0,"cached_tokens":0}}` + "\n\n",
			list{50, 8, 7, false}},
	} {
		tr := begin(t, meter.Config{Upstream: fake(t, "cloud", replying(c.reply))})
		tr.post(chatPath, hello)
		u := exchange.Usage(tr.end().Exchanges...)
		same(t, name, list{u.PromptTokens, u.CachedTokens, u.OutputTokens, u.LowerBound}, c.want)
		same(t, name+" has a reason", u.Doubt != "", u.LowerBound)
	}
}

func TestACutReplyIsRecounted(t *testing.T) {
	server := modeltest.Start(t, noCacheInRAM)
	request := obj{"messages": list{say("user", rules)}, "max_tokens": 3}
	before, _ := server.Counters(t.Context())
	tr := begin(t, meter.Config{Upstream: server.Upstream()})
	tr.post(chatPath, request)

	request["stream"], request["ignore_eos"], request["max_tokens"] = true, true, 30_000
	ctx, hangUp := context.WithCancel(t.Context())
	reply, err := tr.open(ctx, http.MethodPost, chatPath, request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	if _, err := io.ReadFull(reply.Body, make([]byte, 2000)); err != nil {
		t.Fatal(err)
	}
	hangUp()
	log := tr.end()
	after, _ := server.Counters(t.Context())
	log.Recount(t.Context(), &before, &after)

	whole, cut := log.Exchanges[0], log.Exchanges[1]
	same(t, "prompt and cached", list{cut.PromptTokens, cut.CachedTokens}, list{whole.PromptTokens, *whole.PromptTokens - 1})
	same(t, "lower bound and mismatch", list{exchange.Usage(log.Exchanges...).LowerBound, log.Reconcile("", before, after)}, list{false, ""})
	if output := *exchange.Usage(log.Exchanges...).OutputTokens; *cut.OutputTokens < 3 || after.CountsCached && output != after.Output-before.Output {
		t.Errorf("%d output tokens, and the server counted %d", output, after.Output-before.Output)
	}
}

func TestARejectedEffortIsRemoved(t *testing.T) {
	for path, effort := range map[string]string{
		chatPath: `"reasoning_effort":"%s"`, "/v1/responses": `"reasoning":{"effort":"%s"}`, "/v1/messages": `"output_config":{"effort":"%s"}`,
	} {
		tr := begin(t, meter.Config{Upstream: fake(t, exchange.VLLM, replying(answer)), RejectedEfforts: []string{"high"}})
		for _, level := range []string{"high", "xhigh"} {
			tr.post(path, "{"+strings.Replace(effort, "%s", level, 1)+"}")
		}
		log := tr.end()
		for i, b := range bodiesOf(t, log) {
			kept, recorded := strings.Contains(string(b.Forwarded), "high"), strings.Contains(strings.Join(log.Exchanges[i].Edits, " "), "removed")
			same(t, path, list{kept, recorded}, list{i == 1, i == 0})
			contains(t, path, string(b.Forwarded), `"enable_thinking":false`)
		}
	}
}

func TestAMissBackToACheckpointIsTheAgents(t *testing.T) {
	server := modeltest.Start(t, "--no-cache-prompt") // it reuses nothing, as if no checkpoint stood before the change
	for checkpoints, want := range map[bool][]string{true: {"agent"}, false: {"server", "agent"}} {
		tr := begin(t, meter.Config{Upstream: server.Upstream(), Checkpoints: checkpoints})
		for _, clock := range []string{"9:00", "9:01"} {
			tr.post(chatPath, obj{"messages": list{say("system", rules+clock+rules), say("user", "go")}, "max_tokens": 3})
		}
		var whose []string
		for _, miss := range tr.analyse(tr.end()).Misses {
			whose = append(whose, miss.Whose)
		}
		same(t, "whose misses", whose, want)
	}
}
