package reports_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"lab/lab/pastruns"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports"
	"lab/reports/internal/madeup"
)

// foundTrials lists the trials that match, sorted, and what the search had to say.
func foundTrials(t *testing.T, q reports.Query) (ids, log string) {
	t.Helper()
	var said strings.Builder
	q.JSON = true
	out := printed(t, func(w io.Writer) error { return reports.Search(t.Context(), w, &said, q) })
	var list []string
	for _, id := range gjson.Get(out, "#.trial").Array() {
		list = append(list, id.Str)
	}
	slices.Sort(list)
	return strings.Join(list, " "), said.String()
}

const failedSpecimens = "a0-t0-1 a0-t1-1 a1-t0-1"

func TestSearchFinds(t *testing.T) {
	t.Setenv("LAB_CACHE", filepath.Join(t.TempDir(), "odd ?#% name"))
	dir := fixtureRun(t, "")
	ant, day := reports.Filter{Agents: []string{" ANT"}}, madeup.Started.AddDate(0, 0, 1)
	for _, test := range []struct {
		why  string
		q    reports.Query
		want string
	}{
		{"by stem, in any order", reports.Query{Text: "deleted PERMISSIONS"}, failedSpecimens},
		{"words of two messages", reports.Query{Text: "permission parser"}, ""},
		{"a phrase", reports.Query{Text: `"permission denied"`}, failedSpecimens},
		{"a phrase out of order", reports.Query{Text: `"denied permission"`}, ""},
		{"a prefix", reports.Query{Text: "pyte*"}, failedSpecimens},
		{"no prefix unasked", reports.Query{Text: "pyte"}, ""},
		{"punctuation and operators", reports.Query{Text: `NOT (rows.py: -"exact`}, failedSpecimens},
		{"after a line end in arguments", reports.Query{Text: `"csv return next"`, Filter: reports.Filter{Tasks: []string{"paths"}}}, "a0-t2-1 a1-t2-1"},
		{"by agent", reports.Query{Text: "denied", Filter: ant}, "a0-t0-1 a0-t1-1"},
		{"by outcome", reports.Query{Text: "parser", Filter: reports.Filter{Outcomes: []string{"fail", "error"}}}, failedSpecimens},
		{"from a time", reports.Query{Text: "denied", From: day}, "a0-t1-1"},
		{"before it", reports.Query{Text: "denied", Before: day}, "a0-t0-1 a1-t0-1"},
		{"not in system prompts", reports.Query{Text: "conventions"}, ""},
		{"unless asked", reports.Query{Text: "conventions", Roles: []string{"system"}, Filter: ant}, "a0-t0-1 a0-t1-1 a0-t2-1"},
		{"the newest of equals", reports.Query{Text: "denied", Limit: 1}, "a0-t1-1"},
	} {
		test.q.Dirs = []string{dir, dir + "/."}
		if got, _ := foundTrials(t, test.q); got != test.want {
			t.Errorf("%s: got %q, want %q", test.why, got, test.want)
		}
	}
}

func TestSearchFollowsTheRunFolders(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("LAB_CACHE", cache)
	first, second := record.Folder(fixtureRun(t, "")), record.Folder(fixtureRun(t, " zebra"))
	check := func(err error, why, text, want string) string {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		got, log := foundTrials(t, reports.Query{Text: text})
		if got != want {
			t.Errorf("%s: got %q, want %q", why, got, want)
		}
		return log
	}
	check(pastruns.Add(string(first)), "a run that is not remembered", "zebra denied", "")
	check(pastruns.Add(string(second)), "one that is", "zebra denied", failedSpecimens)
	check(record.WriteLines(second, "a0-t0-1", record.FileTranscript, []event.Message{{Role: "user", Text: "okapi"}}), "a trial run again", "okapi", "a0-t0-1")
	check(os.RemoveAll(second.TrialDir("a0-t1-1")), "a removed trial, and an old text", "zebra denied", "a1-t0-1")
	log := check(os.WriteFile(filepath.Join(second.TrialDir("a1-t0-1"), record.FileTranscript), []byte("{"), 0o644), "a damaged trial", "zebra denied", "")
	if !strings.Contains(log, "not searched") {
		t.Errorf("a damaged trial goes unmentioned: %q", log)
	}
	check(os.RemoveAll(string(second)), "a removed run", "okapi", "")

	databases, _ := filepath.Glob(filepath.Join(cache, "search", "*.db"))
	if data, err := os.ReadFile(databases[0]); err != nil || bytes.Contains(data, []byte("parser. zebra")) {
		t.Errorf("the index still quotes a removed run (%v)", err)
	}
	check(os.WriteFile(databases[0], bytes.Repeat([]byte("junk"), 2000), 0o644), "a damaged index", "denied", failedSpecimens)
	check(os.RemoveAll(filepath.Join(cache, "search")), "no index", "denied", failedSpecimens)
}

func TestSearchesSideBySide(t *testing.T) {
	t.Setenv("LAB_CACHE", t.TempDir())
	q := reports.Query{Text: "denied", Dirs: []string{fixtureRun(t, "")}}
	logs := make([]strings.Builder, 3)
	var group errgroup.Group
	for i := range logs {
		group.Go(func() error { return reports.Search(t.Context(), io.Discard, &logs[i], q) })
	}
	err := group.Wait()
	for i := range logs {
		if err != nil || logs[i].String() != "Found in 3 trials of 1 run.\n" {
			t.Errorf("got %q, %v", logs[i].String(), err)
		}
	}
}

// BenchmarkSearch looks through 1,000 trials of about 40 KB of conversation each.
func BenchmarkSearch(b *testing.B) {
	dir := b.TempDir()
	if err := (madeup.Plan{Agents: strings.Fields("a b c d e"), Tasks: strings.Fields("w x y z"), Repeats: 50, Steps: 15}).Write(dir); err != nil {
		b.Fatal(err)
	}
	search := func(b *testing.B) {
		if err := reports.Search(b.Context(), io.Discard, io.Discard, reports.Query{Text: "permission denied", Dirs: []string{dir}, Limit: 20}); err != nil {
			b.Fatal(err)
		}
	}
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			b.Setenv("LAB_CACHE", b.TempDir())
			search(b)
		}
	})
	b.Run("again", func(b *testing.B) {
		b.Setenv("LAB_CACHE", b.TempDir())
		search(b)
		for b.Loop() {
			search(b)
		}
	})
}
