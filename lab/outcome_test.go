//go:build linux

package lab

import (
	"strings"
	"testing"
)

func TestServersRefusalsBecomeReasons(t *testing.T) {
	b := newBench(t)
	post := func(messages string) string {
		return `curl -s "$0/v1/chat/completions" -d '{"messages":[` + messages + `],"max_tokens":8}'`
	}
	_, trials := b.run(setup{Context: 1024, Agents: []string{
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
