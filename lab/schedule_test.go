//go:build linux

package lab

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"lab/internal/hint"
	"lab/lab/experiment"
	"lab/lab/race"
	"lab/lab/record"
)

// skilled is an agent that passes that many of every ten numbered tasks.
func (b bench) skilled(tenths int) string {
	return b.agent(fmt.Sprint("skill", tenths), fmt.Sprintf("[ $(($(cat number) %% 10)) -lt %d ] && echo right > answer", tenths))
}

// raceOf runs a race that is interrupted once, and returns its leader and its number of trials.
func raceOf(t *testing.T, tasks int, tenths ...int) (leader string, trials int) {
	b := newBench(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	opts := setup{Tasks: []string{b.numberedTasks(tasks)}, Servers: []string{cloud(t, nil)}, Race: true, OrderSeed: new(uint64(1)), Out: t.TempDir()}
	for _, n := range tenths {
		opts.Agents = append(opts.Agents, b.skilled(n))
	}
	opts.Progress = func(p Progress) {
		if p.Done == 7 {
			interrupt()
		}
	}
	folder, err := start(ctx, opts)
	if err == nil {
		t.Fatal("the race was not interrupted")
	}
	if _, err := Resume(t.Context(), Changes{}, Output{Dir: string(folder)}); err != nil {
		t.Fatal(err)
	}
	run, _ := folder.Run()
	decisions, err := folder.Decisions()
	if err != nil || decisions[len(decisions)-1].End == "" {
		t.Fatalf("decisions: %+v, %v", decisions, err)
	}
	standings, finished := race.New(run.Plan, run.Seed, decisions), b.trials(folder)
	for _, trial := range finished {
		standings.Add(trial)
	}
	return standings.Standings()[0].Agent, len(finished)
}

func TestARaceResumesAndEndsEarly(t *testing.T) {
	if leader, trials := raceOf(t, 30, 1, 9, 2); leader != "skill9" || trials > 45 {
		t.Errorf("%s leads after %d of 90 trials", leader, trials)
	}
}

func TestARaceRefusesShards(t *testing.T) {
	b := newBench(t)
	_, err := start(t.Context(), b.options(setup{Agents: []string{b.agent("a", solve)}, Race: true, Shard: &record.Shard{Index: 1, Count: 2}}))
	if err == nil || hint.Status(err) != hint.StatusUsage || !strings.Contains(err.Error(), "shards") {
		t.Errorf("got %v", err)
	}
}

func TestADeadlineCutsNoTrial(t *testing.T) {
	b := newBench(t)
	opts := b.options(setup{
		Agents: []string{b.agent("a", solve), b.agent("b", solve)}, Servers: []string{cloud(t, nil)},
		Repeats: 5000, Timeout: time.Minute, For: 30 * time.Second,
	})
	if _, err := start(t.Context(), opts); err == nil || !strings.Contains(err.Error(), "no trial fits") {
		t.Fatalf("with a timeout beyond the deadline: %v", err)
	}
	var folder record.Folder
	var trials []*record.Trial
	for spare := 12 * time.Second; len(trials) == 0 && spare < 2*time.Minute; spare *= 3 { // a busy machine needs longer to start
		opts.For, opts.Out = opts.Timeout+spare, t.TempDir()
		var err error
		if folder, err = start(t.Context(), opts); err == nil {
			trials = b.trials(folder)
		}
	}
	run, _ := folder.Run()
	byAgent := map[string]int{}
	for _, trial := range trials {
		byAgent[trial.Agent]++
		if trial.Outcome != record.Pass || trial.Started.Add(opts.Timeout).After(run.Started.Add(opts.For)) {
			t.Errorf("%s began %v into the run, and ended as %s", trial.ID, trial.Started.Sub(run.Started), trial.Outcome)
		}
	}
	if gap := byAgent["a"] - byAgent["b"]; len(trials) == 0 || gap*gap > 1 {
		t.Errorf("trials by agent: %v", byAgent)
	}
}

func TestARunGrows(t *testing.T) {
	b := newBench(t)
	first, second := b.agent("first", solve), b.agent("second", solve)
	folder, old := b.run(setup{Agents: []string{first}, Servers: []string{cloud(t, nil)}})
	more := Changes{Settings: experiment.Settings{Agents: []string{second}, Tasks: []string{b.dir + "/task", b.numberedTasks(1)}, Repeats: new(2)}}
	if _, err := Resume(t.Context(), more, Output{Dir: string(folder)}); err == nil || !strings.Contains(err.Error(), "lacks first") {
		t.Fatalf("without the old agent: %v", err)
	}
	more.Agents = []string{first, second}
	for _, opts := range []Changes{more, {}} {
		if _, err := Resume(t.Context(), opts, Output{Dir: string(folder)}); err != nil {
			t.Fatal(err)
		}
	}
	run, _ := folder.Run()
	if trials := b.trials(folder); len(trials) != 8 || !trials[0].Started.Equal(old[0].Started) || len(run.Grown) != 1 || run.Grown[0].Trials != 7 {
		t.Errorf("%d trials, after growing by %+v", len(trials), run.Grown)
	}
}

func TestTurnsShareASession(t *testing.T) {
	b := newBench(t)
	b.write("task/task.toml", `follow_ups = ["Go on."]`)
	_, trials := b.run(setup{Servers: []string{cloud(t, nil)}, Agents: []string{
		b.agent("forgetful", solve),
		b.agent("talker", askModel+`; if [ "$1" = again ]; then cp ~/session answer; else echo right > ~/session; fi`, "continue.args = ['again']"),
	}})
	if len(trials) != 1 || trials[0].Outcome != record.Pass || len(trials[0].FollowUps) != 1 {
		t.Errorf("%d trials; the first is %+v", len(trials), trials[0])
	}
}
