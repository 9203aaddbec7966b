//go:build linux

package tasks

import (
	"regexp"
	"strconv"
	"strings"

	"lab/lab/record"
	"lab/tasks/internal/runner"
)

// grading is what one run of a verifier says. Its Trap is still the name of a wrong answer.
type grading struct {
	record.Verdict
	log   string
	tests map[string]runner.Status // if the task names its tests

	// suspect is set on a fail that might be no fault of the answer's. The agent's
	// code can bring that about, so it counts only if a control confirms it.
	suspect bool
	// broken says why the verifier cannot work. It is believed only of the control.
	broken string
}

// guardedBroken is the exit status with which grader.py blames verify.py.
const guardedBroken = 70

var (
	scoreLine = regexp.MustCompile(`^(\d{1,9}(?:\.\d{1,9})?) */ *(\d{1,9}(?:\.\d{1,9})?)$`)

	// What bash and dash say of a verifier that lacks its interpreter, does not parse, or
	// needs a program that the image lacks. A missing ./program may be the agent's to write.
	cannotStart = regexp.MustCompile(`(?m)^(?:bash: (?:line \d+: )?/lab/task/verify\.sh: .*` +
		`|(?:/usr/bin/)?env: .*: No such file or directory` +
		`|/lab/task/verify\.sh: (?:line )?\d+: (?:[Ss]yntax error.*|unexpected EOF.*|set: Illegal option.*|(?:exec: )?[^/:\s]+: (?:command )?not found))$`)
)

// readVerdict reads the verdict of a verify.sh or a verify.py: its exit status, and
// its last FAIL, TRAP and SCORE lines.
func readVerdict(ran finished, guarded bool) grading {
	g := grading{log: ran.log}
	for line := range strings.Lines(ran.log) {
		label, text, _ := strings.Cut(line, ":")
		switch text = strings.TrimSpace(text); label {
		case "FAIL":
			g.Reason = oneLine(text)
		case "TRAP":
			g.Trap = text
		case "SCORE":
			g.Score = parseScore(text)
		}
	}
	switch {
	case !ran.failed():
		g.Passed, g.Reason, g.Trap = true, "", ""
	case ran.cutShort():
		g.Verdict = record.Verdict{Reason: "the verifier " + ran.describe()}
	case guarded && (ran.Status == guardedBroken || g.Reason == ""):
		g.broken = "the verifier cannot start: it " + ran.describe()
	case !guarded && cannotStart.MatchString(ran.log):
		g.broken = "the verifier cannot start: " + oneLine(cannotStart.FindString(ran.log))
	}
	if !g.Passed && g.Reason == "" {
		g.Reason = "the verifier " + ran.describe()
	}
	g.suspect = g.broken != ""
	return g
}

func parseScore(text string) *record.Score {
	m := scoreLine.FindStringSubmatch(text)
	if m == nil {
		return nil
	}
	got, _ := strconv.ParseFloat(m[1], 64) // the pattern admits only numbers
	of, _ := strconv.ParseFloat(m[2], 64)
	if of == 0 || got > of {
		return nil
	}
	return &record.Score{Got: got, Of: of}
}
