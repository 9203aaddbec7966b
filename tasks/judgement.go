//go:build linux

package tasks

import (
	"regexp"
	"strconv"
	"strings"

	"lab/lab/record"
)

// judgement is what one run of a verifier says. Its Trap is still the name of a wrong answer.
type judgement struct {
	record.Verdict
	log string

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

// judge reads the verdict of a verify.sh or a verify.py: its exit status, and
// its last FAIL, TRAP and SCORE lines.
func judge(ran finished, guarded bool) judgement {
	j := judgement{log: ran.log}
	for line := range strings.Lines(ran.log) {
		label, text, _ := strings.Cut(line, ":")
		switch text = strings.TrimSpace(text); label {
		case "FAIL":
			j.Reason = oneLine(text)
		case "TRAP":
			j.Trap = text
		case "SCORE":
			j.Score = parseScore(text)
		}
	}
	switch {
	case !ran.failed():
		j.Passed, j.Reason, j.Trap = true, "", ""
	case ran.cutShort():
		j.Verdict = record.Verdict{Reason: "the verifier " + ran.describe()}
	case guarded && (ran.Status == guardedBroken || j.Reason == ""):
		j.broken = "the verifier cannot start: it " + ran.describe()
	case !guarded && cannotStart.MatchString(ran.log):
		j.broken = "the verifier cannot start: " + oneLine(cannotStart.FindString(ran.log))
	}
	if !j.Passed && j.Reason == "" {
		j.Reason = "the verifier " + ran.describe()
	}
	j.suspect = j.broken != ""
	return j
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
