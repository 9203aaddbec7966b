//go:build linux

package tasks

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/tree"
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
	right := t.HasSolution() && a == t.solution || a.path == "" && t.startPasses()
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

// An answer is tied to a known wrong one when the verifier names that on a TRAP
// line. A wrong answer that the verifier never names is matched by its fingerprint.

// maxFingerprinted is the size above which a file's spacing counts too.
const maxFingerprinted = 1 << 20

// wrongNamed returns the wrong answer of that name, or the zero answer.
func (t *Task) wrongNamed(name string) answer {
	for _, a := range t.wrong {
		if strings.EqualFold(a.name, name) {
			return a
		}
	}
	return answer{}
}

// fingerprint is the same for two answers that change the same protected files,
// or else that make the same changes but for spacing. It is empty if nothing could match.
func (t *Task) fingerprint(before, after tree.Index, protected []string) string {
	if !slices.ContainsFunc(t.wrong, func(a answer) bool { return !a.named }) {
		return ""
	}
	if len(protected) > 0 {
		return fmt.Sprintf("protected %q", protected)
	}
	changed := tree.Changed(before, after)
	if len(changed) == 0 {
		return ""
	}
	sum := sha256.New()
	for _, name := range changed {
		entry := after[name]
		if entry.Size <= maxFingerprinted {
			contents, err := after.Read(name)
			if err != nil {
				return ""
			}
			entry.Sum = sha256.Sum256(bytes.Join(bytes.Fields(contents), []byte(" ")))
		}
		fmt.Fprintf(sum, "%q %x\n", name, entry.Sum)
	}
	return string(sum.Sum(nil))
}

// fingerprintWrong plays the wrong answers that the verifier does not name. A fingerprint that several share names none of them.
func (t *Task) fingerprintWrong(ctx context.Context, sb *sandbox.Sandbox) (map[string]answer, error) {
	known := map[string]answer{}
	for _, a := range t.wrong {
		if a.named {
			continue
		}
		err := t.playCompared(ctx, sb, a, func(before, after tree.Index, dir string) error {
			v, err := t.violation(before, after, dir)
			key := t.fingerprint(before, after, v.Protected)
			if _, shared := known[key]; shared {
				a = answer{}
			}
			known[key] = a
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return known, nil
}
