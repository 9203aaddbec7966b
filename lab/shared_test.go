//go:build linux

package lab

import (
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"lab/lab/experiment"
	"lab/lab/model/modeltest"
	"lab/lab/record"
)

// disturbDrills runs twelve trials, six at once, and calls disturb when the first six are running. It returns their outcomes.
func disturbDrills(t *testing.T, disturb func()) string {
	const jobs = 6
	b := newBench(t)
	request := experiment.Request{Kind: record.KindDrill, Rehearse: true, Drill: experiment.Drill{Names: []string{"rate-limit"}, Jobs: jobs}}
	request.Agents, request.Repeats = []string{b.agent("slow", "sleep 6")}, new(jobs)
	var started atomic.Int32
	folder, err := Run(t.Context(), request, Output{Dir: t.TempDir(), Progress: func(p Progress) {
		if p.Finished == nil && started.Add(1) == jobs {
			disturb()
		}
	}})
	if err != nil {
		t.Fatal(err)
	}
	return outcomes(b.trials(folder))
}

func TestOneCrashCountsOnceAmongSharedTrials(t *testing.T) {
	got := disturbDrills(t, func() { killServer(t) })
	if broken := strings.Count(got, "error"); broken == 0 || broken > 6 || strings.Count(got, "fail") != 12-broken {
		t.Errorf("the outcomes are: %s", got)
	}
}

func TestOneSuspensionSpoilsNoSharedTrial(t *testing.T) {
	got := disturbDrills(t, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGCONT) })
	if strings.Count(got, "fail") != 12 {
		t.Errorf("the outcomes are: %s", got)
	}
}

func TestATrialThatMeetsAnOldPromptRunsAgain(t *testing.T) {
	b := newBench(t)
	server := modeltest.Start(t).Upstream().URL.String()
	const body = `{"messages":[{"role":"user","content":"a question that is long enough for the server to keep it"}],"max_tokens":8}`
	ask := func(body string) {
		reply, err := http.Post(server+"/v1/chat/completions", "application/json", strings.NewReader(body))
		if err != nil {
			t.Error(err)
			return
		}
		reply.Body.Close()
	}
	var once sync.Once
	_, trials := b.run(setup{
		Agents: []string{b.agent("a", `curl -s "$0/v1/chat/completions" -d '`+body+`' && echo right > answer`)}, Servers: []string{server},
		Progress: func(Progress) { once.Do(func() { ask(body) }) },
	})
	if got := trials[0]; got.Outcome != record.Pass || len(got.Tries) != 1 || *got.Usage.CachedTokens > 1 {
		t.Errorf("the trial is %+v", got)
	}
}
