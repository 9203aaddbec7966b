//go:build linux

package tasks

import (
	"regexp"
	"strconv"
	"strings"

	"lab/lab/record"
	"lab/tasks/internal/jailed"
)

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
func readVerdict(ran jailed.Finished, guarded bool) jailed.Grading {
	g := jailed.Grading{Log: ran.Log}
	for line := range strings.Lines(ran.Log) {
		label, text, _ := strings.Cut(line, ":")
		switch text = strings.TrimSpace(text); label {
		case "FAIL":
			g.Reason = jailed.OneLine(text)
		case "TRAP":
			g.Trap = text
		case "SCORE":
			g.Score = parseScore(text)
		}
	}
	switch {
	case !ran.Failed():
		g.Passed, g.Reason, g.Trap = true, "", ""
	case ran.CutShort():
		g.Verdict = record.Verdict{Reason: "the verifier " + ran.Describe()}
	case guarded && (ran.Status == guardedBroken || g.Reason == ""):
		g.Broken = "the verifier cannot start: it " + ran.Describe()
	case !guarded && cannotStart.MatchString(ran.Log):
		g.Broken = "the verifier cannot start: " + jailed.OneLine(cannotStart.FindString(ran.Log))
	}
	if !g.Passed && g.Reason == "" {
		g.Reason = "the verifier " + ran.Describe()
	}
	g.Suspect = g.Broken != ""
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
