//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"lab/lab/record"
)

const solve = askModel + "; echo right > answer"

func TestASwappedModelIsNotCredited(t *testing.T) {
	b := newBench(t)
	var requests atomic.Int32
	server := cloud(t, func(w http.ResponseWriter, _ *http.Request) {
		answerAs(w, map[bool]string{true: "m", false: "n"}[requests.Add(1) <= 2])
	})
	folder, err := start(t.Context(), b.options(setup{Agents: []string{b.agent("a", solve)}, Servers: []string{server}, Repeats: 5}))
	if got := outcomes(b.trials(folder)); err == nil || got != "pass pass error" {
		t.Errorf("outcomes: %s; error %v", got, err)
	}
}

func TestAnOverloadedServerIsWaitedFor(t *testing.T) {
	b := newBench(t)
	var requests atomic.Int32
	server := cloud(t, func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			http.Error(w, "busy", http.StatusServiceUnavailable)
			return
		}
		answerAs(w, "m")
	})
	var log strings.Builder
	_, trials := b.run(setup{
		Config: b.write("lab.toml", `server_patience = "10s"`), Agents: []string{b.agent("a", solve)}, Servers: []string{server}, Repeats: 2, Log: &log,
	})
	if got := outcomes(trials); got != "error pass" || !strings.Contains(log.String(), "waiting") {
		t.Errorf("outcomes: %s; log: %s", got, &log)
	}
}

func TestASuspendedTrialRunsAgain(t *testing.T) {
	b := newBench(t)
	var requests atomic.Int32
	server := cloud(t, func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			_ = syscall.Kill(os.Getpid(), syscall.SIGCONT) // as the shell's fg does
			<-r.Context().Done()
			return
		}
		answerAs(w, "m")
	})
	_, trials := b.run(setup{Agents: []string{b.agent("a", solve)}, Servers: []string{server}})
	if tries := trials[0].Tries; outcomes(trials) != "pass" || len(tries) != 1 || tries[0].Reason != errSuspended.Error() {
		t.Errorf("%s after %+v", outcomes(trials), tries)
	}
}

func TestEveryPricedReplyIsOnRecord(t *testing.T) {
	b := newBench(t)
	var served atomic.Int32
	count := func(w http.ResponseWriter, _ *http.Request) { served.Add(1); answerAs(w, "m") }
	config := b.write("lab.toml", "[[model]]\nname = 'm'\nsource = 'm'\nprice = { input = 1e5, output = 1e5 }") // a reply costs 1
	spender := b.agent("a", "for i in $(seq 50); do "+askModel+"; sleep 0.2; done")
	folder, err := start(t.Context(), b.options(setup{
		Config: config, Agents: []string{spender}, Servers: []string{cloud(t, count), cloud(t, count)}, Repeats: 6, Budget: new(7.0),
	}))
	recorded, uncounted := 0.0, false
	for _, trial := range b.trials(folder) {
		recorded += trial.Charged
		uncounted = uncounted || trial.Uncounted
	}
	spent := served.Load()
	if !errors.Is(err, errBudget) || recorded < 7-1e-9 || math.Abs(recorded-float64(spent)) > 1e-9 && !uncounted {
		t.Errorf("%d served, %v recorded; error %v", spent, recorded, err)
	}
	if _, err := Resume(t.Context(), Changes{}, Output{Dir: string(folder)}); !errors.Is(err, errBudget) || served.Load() != spent {
		t.Errorf("resuming served %d more; error %v", served.Load()-spent, err)
	}
}

func TestACutPricedReplyStopsABudgetedRun(t *testing.T) {
	b := newBench(t)
	server := cloud(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	config := b.write("lab.toml", fmt.Sprintf("[[model]]\nname = 'm'\nsource = 'm'\nserver = %q\nprice = { input = 1, output = 1 }", server))
	folder, err := start(t.Context(), b.options(setup{Config: config, Agents: []string{b.agent("a", askModel+" -m 0.3")}, Repeats: 3, Budget: new(9.0)}))
	if trials := b.trials(folder); !errors.Is(err, errBudget) || len(trials) != 1 || trials[0].Cost != nil || !trials[0].Uncounted {
		t.Errorf("%d trials; error %v", len(trials), err)
	}
}

func TestDamagedTrialsKeepTheirVerdictsAndRunAgain(t *testing.T) {
	b := newBench(t)
	folder, trials := b.run(setup{Agents: []string{b.agent("a", solve)}, Servers: []string{cloud(t, nil)}, Repeats: 4})
	for i, name := range []string{record.FileWorkspace, record.FileExchanges, record.FileTrial} {
		dir := folder.TrialDir(trials[i].ID)
		if err := errors.Join(os.Truncate(filepath.Join(dir, name), 25), os.MkdirAll(filepath.Join(dir, "unpacked", "src"), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	if err := Regrade(t.Context(), string(folder), nil, io.Discard); err != nil {
		t.Fatal(err)
	}
	for _, trial := range trials[:2] {
		if now, err := folder.Trial(trial.ID); err != nil || now.Outcome != record.Pass || now.OldVerdicts != nil {
			t.Errorf("after regrading: %+v, %v", now, err)
		}
	}
	if _, err := Resume(t.Context(), Changes{}, Output{Dir: string(folder)}); err != nil {
		t.Fatal(err)
	}
	for i, trial := range b.trials(folder) {
		if ranAgain := len(trial.Tries) == 1; trial.Outcome != record.Pass || ranAgain != (i < 3) || folder.Damaged(trial) != nil {
			t.Errorf("%s: %s after %+v", trial.ID, trial.Outcome, trial.Tries)
		}
	}
}
