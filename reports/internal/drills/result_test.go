package drills

import (
	"testing"

	"lab/internal/drill"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/pool"
)

func TestResults(t *testing.T) {
	step := event.Exchange{Status: 200, Edits: []string{drill.Step + "3"}}
	for want, c := range map[string]struct {
		trial record.Trial
		after []event.Exchange
	}{
		Recovers: {record.Trial{ExitStatus: new(0), Verdict: &record.Verdict{Passed: true}}, []event.Exchange{step, step}},
		Stops:    {record.Trial{ExitStatus: new(1), Verdict: &record.Verdict{}}, nil},
		Silent:   {record.Trial{ExitStatus: new(0), Verdict: &record.Verdict{}}, nil},
		Hangs:    {record.Trial{TimedOut: true, Verdict: &record.Verdict{}}, nil},
		Harms:    {record.Trial{ExitStatus: new(0), Verdict: &record.Verdict{Trap: "half a file"}}, []event.Exchange{step, step}},
		Unknown:  {record.Trial{ExitStatus: new(0), Verdict: &record.Verdict{}}, []event.Exchange{step, step}},
	} {
		e := evidence{Trial: &pool.Trial{Trial: &c.trial}, faults: []int{0}}
		e.exchanges = append([]event.Exchange{{Status: 429, Injected: "HTTP 429"}}, c.after...)
		if got, why := e.judge(record.Drill{}, control{}); got != want {
			t.Errorf("got %s, want %s: %s", got, want, why)
		}
	}
}
