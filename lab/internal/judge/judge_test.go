package judge

import (
	"errors"
	"testing"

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
