// Package madeup writes run folders with made-up figures and conversations, for tests and benchmarks.
package madeup

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"lab/lab/judge/conduct"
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
	folder := record.Folder(dir)
	data, err := json.MarshalIndent(r.Run, "", "  ")
	err = errors.Join(err, os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "run.json"), data, 0o644))
	for _, t := range r.Trials {
		t.Files = map[string]int64{record.FileTrial: 0} // so that nothing else is missed
		err = errors.Join(err, writeTrial(folder, &t.Trial, t.Attempts, map[string]string{}))
	}
	if err != nil {
		tb.Fatal(err)
	}
	return dir
}

// writeTrial makes a trial's folder, with its record, its attempts and the texts, which are keyed by their files' names.
func writeTrial(f record.Folder, t *record.Trial, attempts []event.Attempt, texts map[string]string) error {
	data, err := json.MarshalIndent(t, "", "  ")
	texts[record.FileTrial] = string(data)
	err = errors.Join(err, os.MkdirAll(f.TrialDir(t.ID), 0o755))
	for name, text := range texts {
		err = errors.Join(err, os.WriteFile(filepath.Join(f.TrialDir(t.ID), name), []byte(text), 0o644))
	}
	return errors.Join(err, record.WriteLines(f, t.ID, record.FileAttempts, attempts))
}

// Hostile would run, fetch or restyle something if a page or a terminal took it for more than text.
const Hostile = "</script></pre></template></title>\"'><img id=hostile src=http://hostile.test/a onerror=window.hacked=1>" +
	"<script>window.hacked=1</script><style>@import 'http://hostile.test/b';</style>]]>\x1b[2J\u009b2J\u202e&amp;"

// Started is when the run of every Plan began.
var Started = time.Date(2026, 3, 14, 12, 0, 0, 0, time.UTC)

// Plan makes up a run with its conversations. Agent number i fails task number j if (i+1)*(j+repeat) leaves 2 or less over 7.
type Plan struct {
	Agents, Tasks []string
	Repeats       int
	Model         string // by default "made-up"
	Steps         int    // how many files each agent reads before it edits
	Spice         string // is added to every text that an agent, a model or a task could write
}

// ID is the id of a trial.
func ID(agent, task, repeat int) string { return fmt.Sprintf("a%d-t%d-%d", agent, task, repeat) }

// Write makes the run folder dir. It does not wait for the disk, as a real run does.
func (p Plan) Write(dir string) error {
	f := record.Folder(dir)
	run := &record.Run{
		Format: record.Format, Kind: record.KindRun, Lab: "test", Started: Started, Seed: uint64(crc32.ChecksumIEEE([]byte(p.Model))), Command: []string{"lab", "run", "--model", "made-up" + p.Spice},
		Host:     record.Host{OS: "linux", Arch: "amd64", CPU: "a made-up CPU", Cores: 8, MemoryBytes: 32 << 30},
		Settings: record.Settings{Repeats: p.Repeats},
		Models:   []record.Model{{Name: cmp.Or(p.Model, "made-up") + p.Spice, Context: 65536, ColdCache: true}},
	}
	for _, task := range p.Tasks {
		run.Tasks = append(run.Tasks, record.Task{Name: task, Digest: "1", Trap: "splitting on commas breaks quoted fields" + p.Spice})
	}
	for i, agent := range p.Agents {
		run.Agents = append(run.Agents, record.Agent{Name: agent, Version: "1.2.3", Digest: "1", Privacy: "telemetry-off"})
		for j, task := range p.Tasks {
			for repeat := 1; repeat <= p.Repeats; repeat++ {
				key := record.Key{ID: ID(i, j, repeat), Agent: agent, Model: run.Models[0].Name, Task: task, Repeat: repeat}
				run.Plan = append(run.Plan, key)
				if err := p.trial(f, key, i, j); err != nil {
					return err
				}
			}
		}
	}
	return f.WriteRun(run)
}

func (p Plan) trial(f record.Folder, key record.Key, agent, task int) error {
	random := rand.New(rand.NewPCG(uint64(agent), uint64(1000*task+key.Repeat)))
	passed := (agent+1)*(task+key.Repeat)%7 > 2
	t := &record.Trial{Format: record.Format, Key: key, Started: Started.AddDate(0, 0, task), Outcome: record.Pass, Network: record.Network{Watched: true},
		Verdict: &record.Verdict{Passed: passed, Changed: new(1)}}
	verifier := "5 passed in 0.02s\n"
	if !passed {
		t.Outcome, t.Reason = record.Fail, "the verifier exited with status 1"+p.Spice
		verifier = "FAILED test_rows.py::test_quoted - AssertionError: assert 3 == 2\n1 failed, 4 passed in 0.03s\n"
	}
	transcript := p.conversation(key, passed, random)
	exchanges := meter(t, transcript, int64(1500+2300*agent*agent), random)
	t.Conduct = conduct.Of(conduct.Evidence{Transcript: transcript, Failed: !passed})

	var attempts []event.Attempt
	if agent%2 == 1 {
		body := `{"event":"session_start","note":"` + p.Spice + `"}`
		attempts = []event.Attempt{
			{At: 0.3, Count: 1, Protocol: "dns", Host: "metrics.agent.test", Method: "A", Origin: event.OriginAgent, Purpose: "telemetry"},
			{At: 0.4, Count: 2, Protocol: "https", Host: "metrics.agent.test", Port: 443, Method: "POST", URL: "https://metrics.agent.test/v1/events" + p.Spice,
				Header: map[string][]string{"User-Agent": {"agent/1.2.3" + p.Spice}}, Body: []byte(body), BodySize: int64(len(body)),
				Processes: []event.Process{{Name: "node" + p.Spice}}, Origin: event.OriginAgent, Purpose: "telemetry"},
		}
		t.Network.ByOrigin = map[string]int{event.OriginAgent: 3}
	}
	diff := "diff --git a/rows.py b/rows.py\n--- a/rows.py\n+++ b/rows.py\n@@ -1,2 +1,2 @@\n def fields(line):\n-    return line.split(\",\")\n+    return next(csv.reader([line]))\n"
	err := writeTrial(f, t, attempts, map[string]string{
		record.FileDiff: diff + p.Spice, record.FileVerifyLog: verifier + p.Spice, record.FileAgentLog: "starting\n" + p.Spice,
	})
	return errors.Join(err, record.WriteLines(f, key.ID, record.FileTranscript, transcript), record.WriteLines(f, key.ID, record.FileExchanges, exchanges))
}

func (p Plan) conversation(key record.Key, passed bool, random *rand.Rand) []event.Message {
	messages := []event.Message{
		{Role: "system", Text: "You are " + key.Agent + ", a careful programmer.\n" + strings.Repeat("Follow the conventions of the codebase.\n", 300) + p.Spice},
		{Role: "user", Text: "Rows with quoted commas are split wrongly. Fix rows.py." + p.Spice},
	}
	n := 0
	step := func(words, tool string, arguments map[string]string, result string) {
		encoded, _ := json.Marshal(arguments) // strings always can be
		id := fmt.Sprint("call-", n)
		messages = append(messages,
			event.Message{Exchange: n, Role: "assistant", Text: words, Reasoning: p.Spice, Calls: []event.ToolCall{{ID: id, Name: tool + p.Spice, Arguments: string(encoded)}}},
			event.Message{Exchange: n + 1, Role: "tool", CallID: id, Text: result + p.Spice})
		n++
	}
	for i := range p.Steps {
		var file strings.Builder
		for range 60 {
			fmt.Fprintf(&file, "limit_%x = scale(%d)\n", random.Uint32(), random.IntN(1000))
		}
		step("", "read", map[string]string{"path": fmt.Sprintf("module%d.py", i)}, file.String())
	}
	edit := map[string]string{"path": "rows.py", "old": `return line.split(",")`, "new": "import csv\nreturn next(csv.reader([line]))" + p.Spice}
	if !passed {
		for range 3 {
			step("", "edit", edit, "Could not find the exact text in rows.py.")
		}
		step("", "bash", map[string]string{"command": "pytest -q"}, "Permission denied while deleting the cache\n\nCommand exited with code 1")
	}
	step("A plain split ignores the quotes, so I will use the csv module.", "edit", edit, "Successfully replaced text in rows.py.")
	return append(messages, event.Message{Exchange: n, Role: "assistant", Text: "I fixed the parser." + p.Spice})
}

// meter makes up one exchange for each reply, and sums them into t.
func meter(t *record.Trial, transcript []event.Message, prompt int64, random *rand.Rand) (exchanges []event.Exchange) {
	t.Usage = event.Usage{PromptTokens: new(int64), CachedTokens: new(int64), OutputTokens: new(int64)}
	now, cached := 0.5+random.Float64(), int64(0)
	for _, m := range transcript {
		if m.Role != "assistant" {
			continue
		}
		output := 40 + random.Int64N(300)
		took := float64(prompt-cached)/900 + float64(output)/45
		exchanges = append(exchanges, event.Exchange{API: "chat", Status: 200, Start: now, End: now + took,
			PromptTokens: new(prompt), CachedTokens: new(cached), OutputTokens: &output})
		t.Usage.Requests++
		*t.Usage.PromptTokens += prompt
		*t.Usage.CachedTokens += cached
		*t.Usage.OutputTokens += output
		now, cached, prompt = now+took+random.Float64(), prompt+output, prompt+output+random.Int64N(900)
	}
	t.WallSeconds = &now
	return exchanges
}
