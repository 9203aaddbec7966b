package reports

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/madeup"
)

func sixTasks() *madeup.Run {
	return madeup.New(6, 2, "a", "b").Each("a", failing(2)).Each("b", func(t *madeup.Trial) {
		t.WallSeconds = new(float64(10*t.TaskNumber + t.Repeat))
		t.Call(event.OriginAgent, "b.test", "/")
	})
}

// shardOf keeps the tasks of one shard.
func shardOf(run *madeup.Run, index, count int) *madeup.Run {
	run.Shard, run.Plan = &record.Shard{Index: index, Count: count}, nil
	run.Trials = slices.DeleteFunc(run.Trials, func(t *madeup.Trial) bool { return t.TaskNumber%count != index-1 })
	return run.Each("", func(t *madeup.Trial) { run.Plan = append(run.Plan, t.Key) })
}

func TestShardsMergeIntoTheWholeRun(t *testing.T) {
	parent := t.TempDir()
	var dirs []string
	for i, name := range []string{"x", "y", "z"} {
		dirs = append(dirs, shardOf(sixTasks(), i+1, 3).WriteTo(t, filepath.Join(parent, name)))
	}
	whole, merged := tablesOf(t, sixTasks().Write(t)), tablesOf(t, dirs...)
	for _, file := range []string{"terminal.txt", "summary.csv"} {
		if whole[file] != merged[file] {
			t.Errorf("whole:\n%s\nmerged:\n%s", whole[file], merged[file])
		}
	}
	if !maps.Equal(merged, tablesOf(t, dirs[2], dirs[0], dirs[1], dirs[0])) || !maps.Equal(merged, tablesOf(t, parent)) {
		t.Error("the way the folders were named changed the report")
	}
	says(t, tablesOf(t, dirs[0], dirs[2])["terminal.txt"], "Shard 2 of 3 is missing.")
	alone := tablesOf(t, dirs[1])
	for _, file := range []string{"terminal.txt", "report.md", "summary.csv"} {
		says(t, alone[file], "Shards 1 and 3 of 3 are missing.")
	}
	says(t, tablesOf(t, shardOf(sixTasks(), 2, 1000).Write(t))["terminal.txt"], "Shards 1 and 3 to 1000 of 1000 are missing.")
}

func TestACopyCountsOnceAndASecondRunTwice(t *testing.T) {
	first := sixTasks().Write(t)
	if !maps.Equal(tablesOf(t, first), tablesOf(t, first, sixTasks().Write(t))) {
		t.Error("a copy changed the report")
	}
	twice := tablesOf(t, first, sixTasks().Later().Write(t))
	hasCells(t, sheet(t, twice["summary.csv"])[1], "agent=a", "passed=16", "trials=24")
	trials := sheet(t, twice["trials.csv"])
	hasCells(t, trials[24], "trial="+trials[0]["trial"], "run=2")
}

func TestTheNewerCopyOfATrialWins(t *testing.T) {
	old, retried := madeup.New(2, 1, "a"), madeup.New(2, 1, "a")
	old.Trials[0].End(record.Error, "broke")
	old.Trials = old.Trials[:1]
	retried.Trials[0].Started = retried.Started.Add(1)
	a, b := old.Write(t), retried.Write(t)
	for _, dirs := range [][]string{{a, b}, {b, a}} {
		hasCells(t, sheet(t, tablesOf(t, dirs...)["summary.csv"])[0], "passed=2", "errors=0", "unfinished=0")
	}
}

func TestAnEarlyCopyWithALongerPlanCountsOnce(t *testing.T) {
	early, late := madeup.New(2, 1, "a", "b"), madeup.New(2, 1, "a", "b")
	early.Trials = early.Trials[:1]
	late.Plan, late.Trials, late.LeftOut = late.Plan[:2], late.Trials[:2], []record.LeftOut{{Agent: "b", Model: "m", Reason: "too little context"}}
	a, b := early.Write(t), late.Write(t)
	if want := tablesOf(t, b); !maps.Equal(want, tablesOf(t, a, b)) || !maps.Equal(want, tablesOf(t, b, a)) {
		t.Error("the copy changed the report")
	}
}

func TestOnlyTheFlagsThatDifferAreNamed(t *testing.T) {
	a, b := madeup.New(1, 1, "a"), madeup.New(1, 1, "a").Later()
	a.Models[0].Flags = []string{"--metrics", "-ctk", "f16", "--seed", "-1"}
	b.Models[0].Flags = []string{"--metrics", "--seed", "-1", "-ctk", "q4_0"}
	says(t, tablesOf(t, a.Write(t), b.Write(t))["terminal.txt"], "server flags -ctk f16 against -ctk q4_0.")
}

func TestOneNameForTwoThingsIsRefused(t *testing.T) {
	for want, change := range map[string]func(*madeup.Run){
		"version 1.0.0 against 2.0.0":               func(r *madeup.Run) { r.Agents[0].Version = "2.0.0" },
		"privacy level telemetry-off against stock": func(r *madeup.Run) { r.Agents[1].Privacy = "stock" },
		"the agent b is not the same":               func(r *madeup.Run) { r.Agents[1].Digest = "other" },
		"the task t3 is not the same":               func(r *madeup.Run) { r.Tasks[2].Digest = "other" },
		"the model m is not the same":               func(r *madeup.Run) { r.Models[0].Digest = "other" },
		"context 65536 against 8192":                func(r *madeup.Run) { r.Models[0].Context = 8192 },
		"thinking off against on":                   func(r *madeup.Run) { r.Settings.Thinking = true },
		"temperature unset against 0":               func(r *madeup.Run) { r.Settings.Temperature = new(0.0) },
	} {
		other := madeup.New(3, 1, "a", "b").Later()
		change(other)
		_, err := Load(madeup.New(3, 1, "a", "b").Write(t), other.Write(t))
		if err == nil || hint.Status(err) != hint.StatusUsage {
			t.Fatalf("%s: got %v", want, err)
		}
		says(t, err.Error(), want)
	}
}

func TestTimesFromOtherHardwareStayApart(t *testing.T) {
	slow := func(t *madeup.Trial) { t.WallSeconds = new(50.0) }
	other := madeup.New(5, 1, "a", "b").Later().Each("", slow)
	other.Models[0].Backend, other.Models[0].Build = "Old GPU", "b2"
	files := tablesOf(t, madeup.New(5, 1, "a", "b").Write(t), other.Write(t))
	says(t, files["terminal.txt"], "a 10/10 by machine", "a M1 5 10.0 s", "a M2 5 50.0 s", "Old GPU", "!30.0 s", "server build b1 against b2")
	hasCells(t, sheet(t, files["summary.csv"])[0], "median_seconds=", "machine=M1, M2", "median_tokens=1000")

	elsewhere := madeup.New(5, 1, "b").Later().Each("", slow)
	elsewhere.Host.CPU = "Old CPU"
	says(t, tablesOf(t, madeup.New(5, 1, "a").Write(t), elsewhere.Write(t))["terminal.txt"], "b M2 5 50.0 s", "!faster")

	resumed := madeup.New(5, 1, "a")
	resumed.Trials[4].Machine = &record.Machine{Host: elsewhere.Host, Backend: "Test GPU"}
	says(t, tablesOf(t, resumed.Write(t))["terminal.txt"], "a M1 4 10.0 s", "a M2 1 10.0 s")

	twin := madeup.New(5, 1, "a").Later()
	twin.Host.MemoryBytes -= 8 << 20
	says(t, tablesOf(t, madeup.New(5, 1, "a").Write(t), twin.Write(t))["terminal.txt"], "a 10/10 10.0 s")
}

func TestADamagedRecordIsNamed(t *testing.T) {
	for file, text := range map[string]string{
		"trials/a_m_t1_1/trial.json":     `{"id": "a_m_t1_1", "agent": "a", "model": "m", "task": "t1", "repeat": 1, "outcome": "won"}`,
		"trials/a_m_t2_1/trial.json":     `{"id": "a_m_t2`,
		"trials/a_m_t2_1/attempts.jsonl": `{"count": "many"}`,
	} {
		dir := madeup.New(2, 1, "a").Write(t)
		if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		files := tablesOf(t, dir)
		says(t, files["terminal.txt"], "missing or damaged", file)
		if rows := sheet(t, files["trials.csv"]); len(rows) != 2 || rows[0]["damaged"]+rows[1]["damaged"] != filepath.Base(file) {
			t.Errorf("trials.csv: %v", rows)
		}
		var listed strings.Builder
		if err := errors.Join(ListTrials(&listed, dir, Filter{}, false), ShowTrial(&listed, dir, filepath.Dir(file), View{})); err != nil {
			t.Error(err)
		}
		says(t, listed.String(), filepath.Base(file))
	}
}
