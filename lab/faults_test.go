//go:build linux

package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"lab/internal/hint"
	"lab/lab/experiment"
	"lab/lab/model"
	"lab/lab/model/modeltest"
	"lab/lab/record"
	"lab/sandbox"
)

func outcomes(trials []*record.Trial) string {
	var all []string
	for _, t := range trials {
		all = append(all, string(t.Outcome))
	}
	return strings.Join(all, " ")
}

// killServer kills the llama-server that this process started.
func killServer(t *testing.T) {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list) // the thread may have ended
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			if name, _ := os.ReadFile("/proc/" + child + "/comm"); string(name) == "llama-server\n" && syscall.Kill(pid, syscall.SIGKILL) == nil {
				return
			}
		}
	}
	t.Error("no server to kill")
}

func killDuringSecondTrial(t *testing.T) func(Progress) {
	return func(p Progress) {
		if p.Finished == nil && p.Done == 1 {
			killServer(t)
		}
	}
}

func TestOwnServerIsRestartedAndErrorsRetried(t *testing.T) {
	b := newBench(t)
	agent := b.agent("a", askModel+" && echo right > answer")
	folder, trials := b.run(setup{Agents: []string{agent}, Repeats: 3, Progress: killDuringSecondTrial(t)})
	if got := outcomes(trials); got != "pass error pass" {
		t.Fatalf("outcomes: %s", got)
	}
	if _, err := Resume(t.Context(), Changes{RetryErrors: true}, Output{Dir: string(folder)}); err != nil {
		t.Fatal(err)
	}
	retried := b.trials(folder)
	if got := outcomes(retried); got != "pass pass pass" || !retried[0].Started.Equal(trials[0].Started) {
		t.Errorf("after retrying: %s, and the first trial started %v, not %v", got, retried[0].Started, trials[0].Started)
	}
	if tries := retried[1].Tries; len(tries) != 1 || tries[0].Reason != trials[1].Reason {
		t.Errorf("earlier tries: %+v", tries)
	}
	try, err := os.ReadFile(filepath.Join(folder.TrialDir(trials[1].ID), "tries/1/trial.json"))
	if !bytes.Contains(try, []byte(`"outcome": "error"`)) {
		t.Errorf("the first try: %s (%v)", try, err)
	}
}

func TestLostAttachedServerStopsTheRun(t *testing.T) {
	b := newBench(t)
	folder, err := start(t.Context(), b.options(setup{
		Config: b.write("lab.toml", `server_patience = "1s"`), Agents: []string{b.agent("a", askModel+"; echo right > answer")},
		Servers: []string{modeltest.Start(t).Upstream().URL.String()}, Repeats: 100, Progress: killDuringSecondTrial(t),
	}))
	if got := outcomes(b.trials(folder)); err == nil || got != "pass error" {
		t.Errorf("outcomes: %s; error %v", got, err)
	}
}

func TestFullDiskStopsTheRun(t *testing.T) {
	b := newBench(t)
	disk, err := sandbox.NewDisk(2 << 20)
	if err != nil {
		t.Fatal(err)
	}
	defer disk.Close()
	ballast := filepath.Join(disk.Dir, "ballast")
	fill := func(p Progress) {
		if p.Finished == nil && p.Done == 1 && os.WriteFile(ballast, make([]byte, 3<<20), 0o644) == nil {
			t.Error("the disk did not fill")
		}
	}
	agent := b.agent("a", askModel+"; echo right > answer")
	folder, err := start(t.Context(), b.options(setup{Agents: []string{agent}, Repeats: 3, Out: disk.Dir + "/run", Progress: fill}))
	left, _ := os.ReadDir(filepath.Join(string(folder), "trials"))
	if got := outcomes(b.trials(folder)); !errors.Is(err, syscall.ENOSPC) || got != "pass" || len(left) != 1 || !strings.Contains(hint.Of(err), "--resume") {
		t.Fatalf("outcomes: %s; folders %v; error %v", got, left, err)
	}
	if _, err := Resume(t.Context(), Changes{}, Output{Dir: string(folder)}); err == nil {
		t.Fatal("it resumed on a full disk")
	}
	if err := os.Remove(ballast); err != nil {
		t.Fatal(err)
	}
	if _, err := Resume(t.Context(), Changes{}, Output{Dir: string(folder)}); err != nil || outcomes(b.trials(folder)) != "pass pass pass" {
		t.Errorf("after making room: %s; error %v", outcomes(b.trials(folder)), err)
	}
}

// Each agent stops by itself, a little past its limit.
func TestGreedyAgentsEndOnlyTheirOwnTrials(t *testing.T) {
	b := newBench(t)
	const answer = "echo right > answer; "
	want := map[string]string{
		"modest": "",
		"output": "the agent printed more than 1.0 MiB",
		"disk":   "the agent filled the jail's disk",
		"memory": "the agent used more than 100 MiB of memory",
		"forks":  "the agent started more than 30 processes and threads",
	}
	folder, trials := b.run(setup{
		Config: b.write("lab.toml", "[limits]\nmemory = '100MiB'\nprocesses = 30\ndisk = '8 MiB'\noutput = '1MiB'"),
		Agents: []string{
			b.agent("modest", answer),
			b.agent("output", answer+"yes | head -c 20000000"),
			b.agent("disk", answer+"head -c 20000000 /dev/zero > /tmp/big"),
			b.agent("memory", answer+`python -c 'b"x" * 300_000_000'`),
			b.agent("forks", answer+"seq 90 | timeout 2 xargs -P 90 -I{} sleep 1"),
		},
	})
	run, _ := folder.Run()
	if slices.ContainsFunc(run.Warnings, func(w string) bool { return strings.Contains(w, "not enforced") }) {
		want["memory"], want["forks"] = "", ""
	}
	for _, trial := range trials {
		if trial.Reason != want[trial.Agent] || (trial.Outcome == record.Pass) != (trial.Reason == "") {
			t.Errorf("%s: %s (%s), want the reason %q", trial.Agent, trial.Outcome, trial.Reason, want[trial.Agent])
		}
	}
	if len(trials) != len(want) {
		t.Errorf("%d trials", len(trials))
	}
}

func TestRolesKeysAndBudget(t *testing.T) {
	b := newBench(t)
	const key = "the-real-key-0123456789"
	t.Setenv("PLANNER_KEY", key)
	cloud, err := model.Open(t.Context(), model.Spec{}, model.Options{Key: key})
	if err != nil {
		t.Fatal(err)
	}
	defer cloud.Close()
	// A prompt token costs 1, and an output token 100.
	config := b.write("lab.toml", fmt.Sprintf(`roles.planner = "cloud"
		[[model]]
		name = "cloud"
		server = %q
		key_env = "PLANNER_KEY"
		price = { input = 1e6, output = 1e8 }`, cloud.Upstream().URL))
	plan := strings.Replace(askModel, "$0", "{{.Roles.planner.URL}}", 1)
	agent := b.agent("a", "env; "+askModel+"; "+askModel+"; "+plan+"; echo right > answer", `roles = ["planner"]`)

	folder, trials := b.run(setup{Config: config, Agents: []string{agent}})
	planner, worker := trials[0].Roles["planner"], trials[0].Roles[""]
	if planner.Requests != 1 || worker.Requests != 2 || planner.PromptTokens == nil {
		t.Fatalf("planner %+v, worker %+v", planner, worker)
	}
	cost := float64(*planner.PromptTokens + 100**planner.OutputTokens)
	if got := trials[0].Cost; got == nil || *got != cost {
		t.Errorf("cost %v, want %v", got, cost)
	}
	if found, _ := exec.Command("grep", "-rl", key, string(folder)).Output(); len(found) > 0 {
		t.Errorf("the key is in %s", found)
	}

	folder, err = start(t.Context(), b.options(setup{Config: config, Agents: []string{agent}, Repeats: 4, Budget: new(1.5 * cost)}))
	if n := len(b.trials(folder)); !errors.Is(err, errBudget) || n != 2 {
		t.Fatalf("with a budget for one trial and a half: %d trials, error %v", n, err)
	}
	if _, err := Resume(t.Context(), Changes{RetryErrors: true}, Output{Dir: string(folder)}); !errors.Is(err, errBudget) {
		t.Errorf("resuming forgot what was spent: %v", err)
	}
	_, err = Resume(t.Context(), Changes{RetryErrors: true, Settings: experiment.Settings{Budget: new(10 * cost)}}, Output{Dir: string(folder)})
	if got := outcomes(b.trials(folder)); err != nil || got != "pass pass pass pass" {
		t.Errorf("with a larger budget: %s, error %v", got, err)
	}
}

func TestSeveralServersShareTheRounds(t *testing.T) {
	b := newBench(t)
	servers := []string{modeltest.Start(t).Upstream().URL.String(), modeltest.Start(t).Upstream().URL.String()}
	_, trials := b.run(setup{Agents: []string{b.agent("a", askModel), b.agent("b", askModel)}, Servers: servers, Repeats: 3})
	byRound, used := map[int]int{}, map[int]bool{}
	for _, trial := range trials {
		if other, ok := byRound[trial.Repeat]; ok && other != trial.Server {
			t.Errorf("repeat %d ran on two servers", trial.Repeat)
		}
		if trial.Metrics == nil || trial.Metrics.Mismatch != "" || *trial.Usage.CachedTokens != 0 {
			t.Errorf("%s did not have a cold server to itself: %+v", trial.ID, trial.Metrics)
		}
		byRound[trial.Repeat], used[trial.Server] = trial.Server, true
	}
	if len(trials) != 6 || !used[1] || !used[2] {
		t.Errorf("%d trials, on the servers %v", len(trials), used)
	}
}
