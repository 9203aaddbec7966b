package reports_test

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports"
	"lab/reports/internal/madeup"
)

// fixtureRun has the trials aI-tJ-1. Those of ant fail on csv and dates, and that of bee on csv.
func fixtureRun(t *testing.T, spice string) string {
	t.Helper()
	dir := t.TempDir()
	plan := madeup.Plan{Agents: []string{"ant", "bee"}, Tasks: []string{"csv", "dates", "paths"}, Repeats: 1, Steps: 1, Spice: spice}
	if err := plan.Write(dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

func printed(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestShowTellsTheWholeTrial(t *testing.T) {
	dir := fixtureRun(t, "")
	out := printed(t, func(w io.Writer) error { return reports.ShowTrial(w, dir, "A1-T0", reports.View{}) })
	rest := out
	for _, want := range []string{
		"a1-t0-1  fail  the verifier exited with status 1", "- thrashed on edits that did not match: 3 edits", "(#9)",
		"#1 system", "bytes left out", "#9 assistant  request 4", "→ edit", "│ new:\n  │   import csv\n", "#10 result of edit  failed",
		"Requests to the model", "POST https://metrics.agent.test/v1/events", "3 in all", "│ +    return next(", "assert 3 == 2", "--full",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, out)
		}
	}
	for _, view := range []reports.View{{Full: true}, {Message: 1}, {JSON: true}} {
		out := printed(t, func(w io.Writer) error { return reports.ShowTrial(w, dir, "a1-t0-1", view) })
		if n := strings.Count(out, "Follow the conventions"); n != 300 {
			t.Errorf("%+v shows %d of the system prompt's 300 lines", view, n)
		}
	}
}

func TestHostileTextCannotDriveATerminal(t *testing.T) {
	t.Setenv("LAB_CACHE", t.TempDir())
	dir := fixtureRun(t, madeup.Hostile)
	search := func(asJSON bool) func(io.Writer) error {
		return func(w io.Writer) error {
			return reports.Search(t.Context(), w, w, reports.Query{Text: "2J amp", Dirs: []string{dir}, JSON: asJSON})
		}
	}
	for name, write := range map[string]func(io.Writer) error{
		"list":        func(w io.Writer) error { return reports.ListTrials(w, dir, reports.Filter{}, false) },
		"list JSON":   func(w io.Writer) error { return reports.ListTrials(w, dir, reports.Filter{}, true) },
		"trial":       func(w io.Writer) error { return reports.ShowTrial(w, dir, "a1-t0-1", reports.View{Full: true}) },
		"trial JSON":  func(w io.Writer) error { return reports.ShowTrial(w, dir, "a1-t0-1", reports.View{JSON: true}) },
		"search":      search(false),
		"search JSON": search(true),
	} {
		out := printed(t, write)
		if strings.ContainsAny(out, "\x1b\u009b\u202e") || name != "list" && !strings.Contains(out, `\u202e`) {
			t.Errorf("%s: want control characters spelled out:\n%q", name, out)
		}
		if name == "trial JSON" && !strings.HasSuffix(gjson.Get(out, "verify_log").Str, madeup.Hostile) {
			t.Errorf("JSON does not give the text back: %s", gjson.Get(out, "verify_log"))
		}
	}
}

func TestShowBodyIsExact(t *testing.T) {
	dir := fixtureRun(t, "")
	stored := []event.Bodies{
		{Request: []byte("{ \"a\":\r\n1 }\xff"), Forwarded: []byte(`{"a":2}`), Reply: []byte("data: \x1b\n\n")},
		{Request: []byte("unedited")},
	}
	err := record.Folder(dir).WriteBodies("a0-t0-1", func(yield func(event.Bodies, error) bool) { _ = yield(stored[0], nil) && yield(stored[1], nil) })
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		n     int
		which reports.Body
		want  []byte
	}{
		{1, reports.Request, stored[0].Request}, {1, reports.Forwarded, stored[0].Forwarded},
		{1, reports.Reply, stored[0].Reply}, {2, reports.Forwarded, stored[1].Request},
	} {
		if got := printed(t, func(w io.Writer) error { return reports.ShowBody(w, dir, "a0-t0-1", test.n, test.which) }); got != string(test.want) {
			t.Errorf("%s %d: got %q, want %q", test.which, test.n, got, test.want)
		}
	}
	if err := reports.ShowBody(io.Discard, dir, "a0-t0-1", 3, reports.Request); hint.Status(err) != hint.StatusUsage {
		t.Errorf("a request that was never made: %v", err)
	}
}

func TestExportKeepsTheCounts(t *testing.T) {
	dir, out := fixtureRun(t, ""), filepath.Join(t.TempDir(), "new")
	if err := os.Remove(filepath.Join(record.Folder(dir).TrialDir("a0-t1-1"), record.FileTranscript)); err != nil {
		t.Fatal(err)
	}
	var log bytes.Buffer
	paths, err := reports.Export(dir, out, reports.Filter{Outcomes: []string{"fail"}}, &log)
	if err != nil || len(paths) != 2 || !strings.Contains(log.String(), "left out a0-t1-1") {
		t.Fatalf("got %v, %v, and the log %q", paths, err, &log)
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil || !json.Valid(data) {
			t.Fatal(path, err)
		}
		for _, kind := range []string{"prompt", "cached", "completion"} {
			var sum int64
			for _, n := range gjson.GetBytes(data, "steps.#.metrics."+kind+"_tokens").Array() {
				sum += n.Int()
			}
			if total := gjson.GetBytes(data, "final_metrics.total_"+kind+"_tokens").Int(); sum != total || sum == 0 {
				t.Errorf("%s: the steps have %d %s tokens, and the trial %d", path, sum, kind, total)
			}
		}
		if outcome := gjson.GetBytes(data, "extra.lab.trial.outcome").Str; outcome != "fail" {
			t.Errorf("%s: outcome %q", path, outcome)
		}
	}
}
