//go:build linux

package lab

import (
	"errors"
	"strings"
	"testing"

	"lab/lab/model"
	"lab/lab/record"
	"lab/netwatch/event"
)

func TestSettle(t *testing.T) {
	right, wrong := &record.Verdict{Passed: true}, &record.Verdict{Reason: "wrong"}
	called := event.Usage{Requests: 1}
	for want, trial := range map[string]record.Trial{
		"pass: ":                                 {Verdict: right, ExitStatus: new(1), Overflow: true, Refusal: "once"},
		"fail: wrong":                            {Verdict: wrong, Usage: called, ExitStatus: new(0)},
		"fail: the agent never called the model": {Verdict: wrong},
		"fail: the conversation outgrew the context": {Verdict: wrong, Usage: called, Overflow: true},
		"fail: changed a":                              {Verdict: &record.Verdict{Reason: "changed a", Protected: []string{"a"}}},
		"fail: the agent overdid it":                   {Verdict: right, Limit: "overdid it"},
		"timeout: out of time":                         {Verdict: wrong, Usage: called, TimedOut: true},
		"timeout: out of time, though its work passes": {Verdict: right, TimedOut: true},
		"incompatible: bad form":                       {Verdict: wrong, TimedOut: true, Refusal: "bad form"},
		"error: the server died":                       {Verdict: right, Fault: "the server died"},
		"error: no verifier":                           {Usage: called},
	} {
		var ungraded error
		if trial.Verdict == nil {
			ungraded = errors.New("no verifier")
		}
		if settle(&trial, ungraded); string(trial.Outcome)+": "+trial.Reason != want {
			t.Errorf("got %s: %s, want %s", trial.Outcome, trial.Reason, want)
		}
	}
}

func TestServersRefusalsBecomeReasons(t *testing.T) {
	b := newBench(t)
	post := func(messages string) string {
		return `curl -s "$0/v1/chat/completions" -d '{"messages":[` + messages + `],"max_tokens":8}'`
	}
	_, trials := b.run(Options{Context: 1024, Agents: []string{
		b.agent("late", post(`{"role":"user","content":"a"},{"role":"system","content":"b"}`)),
		b.agent("long", post(`{"role":"user","content":"`+strings.Repeat("a", 20_000)+`"}`)),
	}})
	for _, trial := range trials {
		got := string(trial.Outcome) + ": " + strings.ToLower(trial.Reason)
		if trial.Agent == "late" && (!strings.HasPrefix(got, "incompatible") || !strings.Contains(got, "system")) ||
			trial.Agent == "long" && got != "fail: the conversation outgrew the context" {
			t.Errorf("%s: %s", trial.Agent, got)
		}
	}
}

func TestPrice(t *testing.T) {
	e := event.Exchange{PromptTokens: new(int64(1e6)), CachedTokens: new(int64(5e5)), CacheWriteTokens: new(int64(25e4)), OutputTokens: new(int64(1e5))}
	if got := price(model.Price{Input: 4, Cached: new(1.0), CacheWrite: new(8.0), Output: 20}, e); got != 1+0.5+2+2 {
		t.Errorf("with all four prices: %v", got)
	}
	if got := price(model.Price{Input: 4, Output: 20}, e); got != 4+2 {
		t.Errorf("with two: %v", got)
	}
}

func TestBudgetStopsAtAnUncountedReply(t *testing.T) {
	r := &runner{selection: &selection{experiment: &experiment{Options: Options{Budget: new(1.0)}}}}
	r.spending.pay(model.Price{Input: 1}, event.Exchange{Status: 429, Error: "slow down"})
	if err := r.checkBudget(); err != nil {
		t.Errorf("after a refusal: %v", err)
	}
	r.spending.pay(model.Price{Input: 1}, event.Exchange{Status: 200})
	if err := r.checkBudget(); !errors.Is(err, errBudget) {
		t.Errorf("after a reply without counts: %v", err)
	}
}
