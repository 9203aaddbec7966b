//go:build linux

package lab

import (
	"errors"
	"strings"
	"testing"

	"lab/lab/model"
	"lab/netwatch/event"
)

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
