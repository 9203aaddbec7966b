//go:build linux

package tasks

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/internal/jailed"
)

// Proof is how one known answer fared under a task's verifier.
type Proof struct {
	Answer  string         `json:"answer"` // "nothing", or a script's path in the task's folder
	Verdict record.Verdict `json:"verdict"`
	Problem string         `json:"problem,omitempty"` // empty if it fared as it should
	Log     string         `json:"log,omitempty"`     // the output behind a problem
}

// HasSolution reports whether the task comes with a right answer.
func (t *Task) HasSolution() bool { return t.solution.path != "" }

// Check proves a prepared task: doing nothing fails, the solution passes, every
// wrong answer fails, and each verdict is the same a second time. The error is
// lab's own; the task's faults are the proofs' problems.
func (t *Task) Check(ctx context.Context, sb *sandbox.Sandbox) ([]Proof, error) {
	answers := []answer{{}}
	if t.HasSolution() {
		answers = append(answers, t.solution)
	}
	var proofs []Proof
	for _, a := range slices.Concat(answers, t.wrong) {
		err := t.playStored(ctx, sb, a, func(dir string, ran jailed.Finished) error {
			proofs = append(proofs, t.prove(ctx, sb, a, dir, ran))
			return ctx.Err()
		})
		if err != nil {
			return nil, fmt.Errorf("task %s: %w", t.Name, err)
		}
	}
	return proofs, nil
}

func (t *Task) prove(ctx context.Context, sb *sandbox.Sandbox, a answer, dir string, ran jailed.Finished) Proof {
	p := Proof{Answer: cmp.Or(a.path, "nothing")}
	right := t.HasSolution() && a == t.solution
	var err error
	p.Verdict, err = t.gradeStored(ctx, sb, dir, ran.Running)
	switch {
	case err != nil:
		p.Problem = err.Error()
	case ran.Failed() && (!right || !p.Verdict.Passed): // a wrong answer that crashed has proved nothing
		p.Problem, p.Log = "the script "+ran.Describe(), ran.Log
		return p
	case right && !p.Verdict.Passed:
		p.Problem = "fails, and should pass: " + p.Verdict.Reason
	case !right && p.Verdict.Passed:
		p.Problem = "passes, and should fail"
	case a.named && p.Verdict.Trap != a.about:
		p.Problem = "fails, but the verifier does not name this trap: " + p.Verdict.Reason
	case a.path == "" && p.Verdict.Trap != "":
		p.Problem = "is reported as a trap: " + p.Verdict.Trap
	case !p.Verdict.Live: // the processes of a live one have ended, so it cannot be graded again
		p.Problem = t.repeat(ctx, sb, dir, p.Verdict)
	}
	if p.Problem != "" {
		log, _ := os.ReadFile(filepath.Join(dir, record.FileVerifyLog)) // there is none if the jail broke
		p.Log = string(log)
	}
	return p
}

// repeat grades again. Reasons may differ, since they can quote times and scratch paths.
func (t *Task) repeat(ctx context.Context, sb *sandbox.Sandbox, dir string, first record.Verdict) (problem string) {
	second, err := t.Regrade(ctx, sb, dir)
	switch {
	case err != nil:
		return "graded a second time: " + err.Error()
	case second.Passed != first.Passed || second.Trap != first.Trap || !reflect.DeepEqual(second.Score, first.Score):
		return "gets another verdict when it is graded a second time"
	}
	return ""
}
