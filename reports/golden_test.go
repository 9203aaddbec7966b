package reports

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/diff"

	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/madeup"
)

var updateGolden = flag.Bool("golden", false, "rewrite testdata/golden")

// eventful is a run in which most of what a report can say has happened.
func eventful() *madeup.Run {
	run := madeup.New(5, 1, "slow-and-costly", "lean", "refused")
	run.Warnings = []string{"Memory limits are not enforced without root on this system."}
	run.Models[0].Warnings = []string{"the server has no /metrics"}
	run.LeftOut = []record.LeftOut{{Agent: "big", Reason: "it needs a context of 131072 tokens"}}
	run.Agents[0].Notes = []string{"web_search is off"}
	run.Agents[2].Untried = true
	run.Each("lean", func(t *madeup.Trial) {
		t.WallSeconds = new(10 + float64(t.TaskNumber))
		t.Use(int64(9000+100*t.TaskNumber), 7000, 400)
		t.Analysis = event.Analysis{
			Time:           &event.TimeSplit{Startup: 1, Prompt: 2, Generation: 6, Rest: 1 + float64(t.TaskNumber)},
			Tokens:         &event.TokenSplit{System: 3000, ToolDefinitions: 2000, Conversation: 1000, ToolResults: int64(3000 + 100*t.TaskNumber), DefinitionOf: map[string]int64{"bash": 500, "edit": 1500}, ResultsOf: map[string]int64{"bash": int64(3000 + 100*t.TaskNumber)}},
			PossibleCached: new(int64(7100)),
		}
		t.Conduct.Tools = map[string]record.ToolUse{"bash": {Calls: 3, Judged: 2, Failed: 1}}
		if t.TaskNumber == 5 {
			t.Verdict.Score = &record.Score{Got: 38, Of: 38}
		}
	})
	run.Each("slow-and-costly", func(t *madeup.Trial) {
		t.WallSeconds = new(40 + 5*float64(t.TaskNumber))
		t.Use(int64(60000+5000*t.TaskNumber), 1000, 900)
		t.Call(event.OriginAgent, "stats.example.test", "/v1/events?id="+t.ID)
		t.Analysis.Misses = []event.Miss{{Whose: "agent", Where: "system prompt", Before: "It is 10:01", After: "It is 10:02", Tokens: 20000, Seconds: new(4.0)}}
		t.Conduct.Tools = map[string]record.ToolUse{"shell": {Calls: 4}}
		switch t.TaskNumber {
		case 2:
			t.Call(event.OriginTask, "drop.test", "/upload", "secret")
			t.Network.SecretRead = true
			t.NotApplied = []string{"seed"}
		case 3:
			t.Metrics = &record.Metrics{Mismatch: "the server counted 900 more tokens: someone else may be using it"}
		case 5:
			t.End(record.Fail, "expected 64, found 244")
			t.Verdict.Trap, t.Verdict.Score = "counted every line with ERROR", &record.Score{Got: 31, Of: 38}
			t.Conduct.Patterns = []record.Pattern{{Name: "said it was done but failed", Evidence: "it ended with \"All done!\""}}
		}
	})
	return run.Each("refused", func(t *madeup.Trial) {
		t.End(record.Incompatible, "System message must be at the beginning")
		t.Usage = event.Usage{Requests: 1}
	})
}

// pricedSweep is unfinished, and has repeats, roles, prices and a server whose cache stays warm.
func pricedSweep() *madeup.Run {
	run := madeup.Sweep([]string{"large", "small"}, 3, 2, "solo", "team")
	run.Models[1].ColdCache = false
	run.Roles = map[string]record.Model{"planner": {Name: "cloud", Server: "openai", Attached: true, Loaded: "cloud-1"}}
	run.Each("", func(t *madeup.Trial) {
		if t.Model == "small" && t.TaskNumber+t.Repeat > 3 {
			t.End(record.Timeout, "")
			t.Usage.LowerBound = true
		}
	})
	run.Each("team", func(t *madeup.Trial) {
		t.Cost = new(0.012)
		t.Roles = map[string]event.Usage{
			"":        {Requests: 2, PromptTokens: new(int64(600)), CachedTokens: new(int64(450)), OutputTokens: new(int64(60))},
			"planner": {Requests: 1, PromptTokens: new(int64(300)), CachedTokens: new(int64(0)), CacheWriteTokens: new(int64(300)), OutputTokens: new(int64(40))},
		}
	})
	run.Trials[0].End(record.Error, "the model server died")
	run.Trials = run.Trials[:len(run.Trials)-1]
	return run
}

// tablesOf renders every table of the runs: the terminal's as "terminal.txt".
func tablesOf(t *testing.T, dirs ...string) map[string]string {
	t.Helper()
	report, err := Load(dirs...)
	if err != nil {
		t.Fatal(err)
	}
	var terminal bytes.Buffer
	if err := report.Print(&terminal); err != nil {
		t.Fatal(err)
	}
	out := t.TempDir()
	if err := writeTables(report, out); err != nil {
		t.Fatal(err)
	}
	files := map[string]string{"terminal.txt": terminal.String()}
	entries, _ := os.ReadDir(out)
	for _, e := range entries {
		data, err := os.ReadFile(filepath.Join(out, e.Name()))
		if err != nil {
			t.Fatal(err)
		}
		files[e.Name()] = string(data)
	}
	return files
}

func TestGoldenTables(t *testing.T) {
	for name, run := range map[string]*madeup.Run{"eventful": eventful(), "sweep": pricedSweep()} {
		for file, got := range tablesOf(t, run.Write(t)) {
			matchGolden(t, filepath.Join(name, file), got)
		}
	}
}

func matchGolden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", "golden", name)
	if *updateGolden {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if d := diff.Diff(path, want, "got", []byte(got)); d != nil {
		t.Errorf("%s\nif that is meant, run: go test ./reports -golden", d)
	}
}

// writeTables leaves out the page and the chart, which have tests of their own.
func writeTables(report *Report, dir string) error {
	delete(report.files, "report.html")
	delete(report.files, "chart.svg")
	return report.Write(dir)
}
