package atif

import (
	"encoding/json"
	"flag"
	"os"
	"testing"
	"time"

	"lab/lab/judge/conduct"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/evidence"
)

var update = flag.Bool("update", false, "rewrite the golden file")

// golden is what TestHarborAccepts hands to the format's own validator.
const golden = "testdata/awkward.json"

func TestAwkwardConversation(t *testing.T) {
	n := func(v int64) *int64 { return &v }
	d := &evidence.Evidence{
		Trial: &record.Trial{Key: record.Key{ID: "x", Agent: "ant", Model: "m", Task: "csv", Repeat: 1}, Outcome: record.Fail,
			Started: time.Date(2026, 3, 14, 12, 0, 0, 0, time.UTC), Usage: event.Usage{Requests: 3, PromptTokens: n(130), OutputTokens: n(12), LowerBound: true}},
		Exchanges: []event.Exchange{
			{Start: 0.5, End: 1, Side: true, Role: "planner", PromptTokens: n(30), OutputTokens: n(2)},
			{Start: 1, End: 2.25, PromptTokens: n(100), CachedTokens: n(0), OutputTokens: n(10)},
			{Start: 3, End: 4},
		},
		Transcript: []event.Message{
			{Thread: 1, Role: "user", Text: "A title, please."},
			{Thread: 1, Role: "assistant", Text: "CSV"},
			{Exchange: 1, Role: "system", Text: "Be brief."},
			{Exchange: 1, Role: "assistant", Text: "An example that the agent wrote."},
			{Exchange: 1, Role: "user", Text: "Fix it."},
			{Exchange: 1, Role: "assistant", Reasoning: "Look first.", Calls: []event.ToolCall{
				{ID: "a", Name: "bash", Arguments: `{"command":"false"}`},
				{Name: "read", Arguments: `{"path": "cut`},
				{ID: "c", Name: "ls", Arguments: `[]`},
			}},
			{Exchange: 2, Role: "tool", Text: "no such file"},
			{Exchange: 2, Role: "tool", CallID: "a", Text: "Exit code 1"},
			{Exchange: 2, Role: "tool", CallID: "stray", Text: "answers nothing"},
			{Exchange: 2, Role: "assistant", Text: "Done."},
		},
	}
	d.Calls = conduct.Calls(d.Transcript)
	run := &record.Run{Lab: "test", Agents: []record.Agent{{Name: "ant", Version: "1.2"}}, Models: []record.Model{{Name: "m", Rehearsal: true}},
		Roles: map[string]record.Model{"planner": {Name: "large"}}}
	trajectory := Of(run, d)
	trajectory.Extra = nil // the trial's record, which has its own tests
	got, err := json.MarshalIndent(trajectory, "", "  ")
	if err == nil && *update {
		err = os.WriteFile(golden, got, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	if want, err := os.ReadFile(golden); err != nil || string(got) != string(want) {
		t.Errorf("differs from %s (%v):\n%s", golden, err, got)
	}
}
