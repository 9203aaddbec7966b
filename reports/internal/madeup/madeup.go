// Package madeup writes run folders with made-up figures, for tests and benchmarks.
package madeup

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"lab/lab/record"
	"lab/netwatch/event"
)

// Run is a run that can be changed before it is written.
type Run struct {
	record.Run
	Trials []*Trial // a planned trial that is not here is unfinished
}

// Trial is a trial with its attempts.
type Trial struct {
	record.Trial
	TaskNumber int // from 1
	Attempts   []event.Attempt
}

// New makes a run of the agents on the model "m" and the tasks t1, t2 and so on.
// Every trial passes in 10 s, with 900 prompt tokens, 450 of them cached, and 100 of output.
func New(tasks, repeats int, agents ...string) *Run {
	return Sweep([]string{"m"}, tasks, repeats, agents...)
}

// Sweep is New on several models.
func Sweep(models []string, tasks, repeats int, agents ...string) *Run {
	r := &Run{Run: record.Run{
		Format: record.Format, Kind: record.KindRun, Lab: "v1.0.0", Started: time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC), Seed: 7,
		Command:  []string{"lab", "run", "--tasks", "my tasks"},
		Host:     record.Host{OS: "Debian 12", Arch: "amd64", CPU: "Test CPU", Cores: 8, MemoryBytes: 32 << 30},
		Settings: record.Settings{Repeats: repeats},
	}}
	for _, name := range agents {
		r.Agents = append(r.Agents, record.Agent{Name: name, Profile: name, Version: "1.0.0", Digest: "d-" + name, API: "chat", Privacy: "telemetry-off"})
	}
	for n := 1; n <= tasks; n++ {
		r.Tasks = append(r.Tasks, record.Task{Name: fmt.Sprint("t", n), Source: "suite", Digest: fmt.Sprint("d", n)})
	}
	for _, model := range models {
		r.Models = append(r.Models, record.Model{Name: model, Digest: "d-" + model, Context: 65536, Server: "llama-server", Build: "b1", Backend: "Test GPU", ColdCache: true})
		for _, agent := range agents {
			for n, task := range r.Tasks {
				for repeat := 1; repeat <= repeats; repeat++ {
					key := record.Key{ID: fmt.Sprintf("%s_%s_%s_%d", agent, model, task.Name, repeat), Agent: agent, Model: model, Task: task.Name, Repeat: repeat}
					t := &Trial{TaskNumber: n + 1, Trial: record.Trial{
						Key: key, Started: r.Started, Outcome: record.Pass, WallSeconds: new(10.0),
						Verdict: &record.Verdict{Passed: true}, Network: record.Network{Watched: true},
					}}
					t.Use(900, 450, 100)
					r.Plan, r.Trials = append(r.Plan, key), append(r.Trials, t)
				}
			}
		}
	}
	return r
}

// Each changes the trials of an agent, or all if the name is empty.
func (r *Run) Each(agent string, change func(*Trial)) *Run {
	for _, t := range r.Trials {
		if agent == "" || t.Agent == agent {
			change(t)
		}
	}
	return r
}

// Later makes the run an independent one of the same plan.
func (r *Run) Later() *Run {
	r.Started = r.Started.Add(time.Hour)
	return r.Each("", func(t *Trial) { t.Started = r.Started })
}

// Use sets the trial's token counts.
func (t *Trial) Use(prompt, cached, output int64) {
	t.Usage = event.Usage{Requests: 3, PromptTokens: &prompt, CachedTokens: &cached, OutputTokens: &output, PeakContext: new(prompt / 2)}
}

// End sets an outcome other than a pass.
func (t *Trial) End(outcome record.Outcome, reason string) {
	t.Outcome, t.Reason, t.Verdict = outcome, reason, &record.Verdict{}
	if outcome == record.Error {
		t.Verdict = nil
	}
}

// Call adds a look-up and an HTTPS request.
func (t *Trial) Call(origin, host, path string, leaked ...string) {
	sender := []event.Process{{Name: "node"}, {Name: "init"}}
	t.Attempts = append(t.Attempts,
		event.Attempt{Count: 1, Protocol: "dns", Host: host, Method: "A", Origin: origin, Purpose: "telemetry", Processes: sender},
		event.Attempt{Count: 2, Protocol: "https", Host: host, Port: 443, Method: "POST", URL: "https://" + host + path,
			Header: map[string][]string{"User-Agent": {"test"}}, Body: make([]byte, 200), BodySize: 200,
			Origin: origin, Purpose: "telemetry", Processes: sender, Leaked: leaked})
	if t.Network.ByOrigin == nil {
		t.Network.ByOrigin = map[string]int{}
	}
	t.Network.ByOrigin[origin] += 3
	t.Network.Leaked = append(t.Network.Leaked, leaked...)
}

// Write writes the run to a new temporary folder, and returns that.
func (r *Run) Write(tb testing.TB) string { return r.WriteTo(tb, tb.TempDir()) }

// WriteTo writes the run to dir, and returns dir. Unlike lab, it does not wait for the disk.
func (r *Run) WriteTo(tb testing.TB, dir string) string {
	tb.Helper()
	write := func(path string, v any) {
		data, err := json.MarshalIndent(v, "", "  ")
		if err == nil {
			err = os.MkdirAll(filepath.Dir(path), 0o755)
		}
		if err == nil {
			err = os.WriteFile(path, data, 0o644)
		}
		if err != nil {
			tb.Fatal(err)
		}
	}
	folder := record.Folder(dir)
	write(filepath.Join(dir, "run.json"), r.Run)
	for _, t := range r.Trials {
		t.Files = map[string]int64{record.FileTrial: 0} // so that nothing else is missed
		write(filepath.Join(folder.TrialDir(t.ID), record.FileTrial), t.Trial)
		if err := record.WriteLines(folder, t.ID, record.FileAttempts, t.Attempts); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}
