//go:build linux

package lab

import (
	"strings"
	"testing"
	"time"

	"lab/lab/record"
	"lab/netwatch/event"
)

// turner writes a profile whose script has the turn's prompt in $1.
func (b bench) turner(script string, more ...string) string {
	b.write("task/prompt.txt", "one")
	b.write("task/task.toml", `follow_ups = ["two", "three"]`)
	return b.agent("turner", script, append(more, "[continue]", `args = ["{{.Prompt}}"]`)...)
}

func TestTurnsRunInOneJail(t *testing.T) {
	b := newBench(t)
	agent := b.turner(askModel+` >/dev/null
case $1 in
"")	echo saved | tee -a ~/fixed >>~/edited
	rm ~/piped; mkfifo ~/piped ~/ask ~/done
	(read <~/ask; curl -s http://background.test/ >/dev/null; echo right >answer; echo >~/done) & ;;
three)	echo >~/ask; read <~/done
	curl -s http://last.test/ >/dev/null
	cat ~/fixed ~/edited ~/prompt ;;
esac`, "[files]", `fixed = "fixed "`, `edited = "{{.Prompt}} "`, `piped = "{{.Prompt}}"`, `prompt = "{{.Prompt}}"`)
	folder, trials := b.run(setup{Agents: []string{agent}})
	trial := trials[0]
	if log := b.log(folder, trial); log != "fixed saved\none saved\nthree" || trial.Verdict == nil || !trial.Verdict.Passed {
		t.Errorf("output %q, trial %+v", log, trial)
	}
	written, err := record.ReadLines[record.Written](folder, trial.ID, record.FileWritten)
	if err != nil || len(written) != 2 {
		t.Errorf("the agent wrote two files, but the list is %v, error %v", written, err)
	}
	attempts, err := record.ReadLines[event.Attempt](folder, trial.ID, record.FileAttempts)
	if err != nil {
		t.Fatal(err)
	}
	owners := map[string]string{}
	for _, a := range attempts {
		var names []string
		for _, p := range a.Processes {
			names = append(names, p.Name)
		}
		owners[a.Host] = strings.Join(names, " ") + ": " + a.Origin
	}
	for _, host := range []string{"background.test", "last.test"} {
		if !strings.HasPrefix(owners[host], "curl bash: ") {
			t.Errorf("%s was tried by %q", host, owners[host])
		}
	}
	t.Log(owners)
}

func TestTimeoutCoversAllTurns(t *testing.T) {
	b := newBench(t)
	// No turn alone reaches the timeout, and a slow machine can only reach it sooner.
	_, trials := b.run(setup{Agents: []string{b.turner("sleep 0.9")}, Timeout: 2 * time.Second})
	if trial := trials[0]; !trial.TimedOut || *trial.WallSeconds < 1.9 {
		t.Errorf("trial %+v", trial)
	}
}

func TestAnAgentsOwnAttemptInALaterTurnIsItsOwn(t *testing.T) {
	b := newBench(t)
	agent := b.turner(`curl -s http://home.test/; curl -s "$0/v1/chat/completions" -d '{"messages":[{"role":"user","content":"hello"}'"${1:+"$(
		printf ',{"role":"assistant","content":"Done."},{"role":"user","content":"%s"}' "$1")"}"']}'`)
	_, trials := b.run(setup{Agents: []string{agent}})
	if got := trials[0].Network.ByOrigin; trials[0].Usage.Requests != 3 || got[event.OriginAgent] < 6 || got[event.OriginUnknown] > 0 {
		t.Errorf("after %d requests, the attempts by origin are %v", trials[0].Usage.Requests, got)
	}
}
