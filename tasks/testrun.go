//go:build linux

package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lab/sandbox"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/runner"
	"lab/tasks/internal/taskdir"
)

// testTries is how often a test that must keep passing has to fail before that counts.
const testTries = 3

// A testRun is what the runs of a task's named tests have shown of one answer.
type testRun struct {
	jailed.Finished // the first run
	runner.Results

	laterLog string
	keep     []string // the tests that must keep passing, and have not passed yet
	faults   []string // those of the Faults that count against the answer
}

// verifyTests grades an answer by the task's named tests.
func (n *native) verifyTests(ctx context.Context, sb *sandbox.Sandbox, a jailed.Candidate) (jailed.Grading, error) {
	// The work lies read-only in each jail, so no run sees what an earlier one wrote.
	layer := filepath.Join(a.Scratch.Dir, "answer")
	err := errors.Join(os.Chown(a.Work, sandbox.UID, sandbox.UID), os.Mkdir(layer, 0o755), os.Rename(a.Work, filepath.Join(layer, taskdir.Workspace)))
	if err != nil {
		return jailed.Grading{}, err
	}
	run, err := n.runTests(ctx, sb, a.Scratch, layer)
	if err != nil {
		return jailed.Grading{}, err
	}
	// Without a solution, trials are held against the start, so a flaky test gets its tries there too.
	isReference := a.Reference == nil && !n.task.HasSolution()
	if a.IsStart {
		solved, err := n.task.gradedSolution(ctx, sb)
		if err != nil {
			return jailed.Grading{}, err
		}
		isReference = solved == nil
	}
	namesPass := len(run.notPassed(n.Tests.Names)) == 0
	for try := 1; !run.CutShort() && len(run.Tests) > 0 && (namesPass || isReference); try++ {
		if err := n.excuse(ctx, sb, a, &run); err != nil {
			return jailed.Grading{}, err
		}
		open := len(run.keep) > 0 && len(run.faults) == 0
		if isReference {
			open = len(run.notPassed(n.Tests.KeepPassing)) > 0
		}
		if !open || try == testTries {
			break
		}
		again, err := n.runTests(ctx, sb, a.Scratch, layer)
		if err != nil {
			return jailed.Grading{}, err
		}
		run.add(again, n.Tests.KeepPassing)
	}
	return n.Tests.grade(run, n.task.HasSolution()), nil
}

// runTests runs the project's command once, in a new jail above the layer that holds the work.
func (n *native) runTests(ctx context.Context, sb *sandbox.Sandbox, scratch *sandbox.Disk, layer string) (run testRun, err error) {
	spec := n.verifierJail(scratch, "")
	reports := filepath.Join(scratch.Dir, "results")
	if err := jailed.OpenToAll(scratch.Dir, "results"); err != nil {
		return run, err
	}
	spec.Layers = append(spec.Layers, layer)
	spec.Args = []string{"bash", "-c", n.Tests.runner.Script(n.Tests.Command)}
	spec.Mounts = append(spec.Mounts,
		sandbox.Mount{Source: filepath.Join(n.task.frozen, frozenHelpers), Target: runner.HelpersDir},
		sandbox.Mount{Source: reports, Target: runner.ResultsDir, Writable: true})
	if n.Tests.alter != nil {
		n.Tests.alter(&spec)
	}
	if run.Finished, err = jailed.Run(ctx, sb, spec, cmp.Or(n.VerifyTimeout.Duration, defaultVerifyTimeout)); err != nil {
		return run, err
	}
	run.Results = n.Tests.read(reports)
	run.Finish(run.Status)
	run.keep, run.faults = run.notPassed(n.Tests.KeepPassing), slices.Clone(run.Faults)
	return run, errors.Join(os.RemoveAll(reports), os.RemoveAll(spec.Upper))
}

func (run *testRun) notPassed(names []string) []string {
	var rest []string
	for _, name := range names {
		if name = strings.TrimSpace(name); run.Tests[name] != runner.Passed {
			rest = append(rest, name)
		}
	}
	return rest
}

// add takes from a later run its faults, which a flaky test may have hidden, and the passes among keepPassing.
func (run *testRun) add(again testRun, keepPassing []string) {
	failed := run.notPassed(keepPassing)
	run.laterLog += fmt.Sprintf("lab runs the tests again, because %d that must keep passing did not pass:\n%s%s\n", len(failed), again.Log, again.Output)
	if again.CutShort() {
		return
	}
	for _, name := range failed {
		if again.Tests[name] == runner.Passed {
			run.Tests[name] = runner.Passed
			run.laterLog += "flaky: " + jailed.OneLine(name) + "\n"
		}
	}
	run.Faults = append(run.Faults, again.Faults...)
	run.keep, run.faults = run.notPassed(run.keep), append(run.faults, again.Faults...)
}

// excuse drops the failures that are not the answer's doing, because the control has them too.
func (n *native) excuse(ctx context.Context, sb *sandbox.Sandbox, a jailed.Candidate, run *testRun) error {
	if len(run.keep) == 0 && len(run.faults) == 0 {
		return nil
	}
	if a.Reference == nil && !a.IsStart && n.task.HasSolution() { // this is the solution
		run.faults = nil
		return nil
	}
	solved, err := n.task.gradedSolution(ctx, sb)
	if err != nil {
		return err
	}
	if solved != nil { // it fails its control unless every test of keep passes
		run.faults = slices.DeleteFunc(run.faults, func(fault string) bool { return slices.Contains(solved.Faults, fault) })
		return nil
	}
	start := jailed.Grading{Tests: run.Tests}
	if a.Reference != nil && len(run.keep) > 0 {
		if start, err = a.Reference(); err != nil {
			return err
		}
	}
	run.keep = slices.DeleteFunc(run.keep, func(name string) bool {
		// A start that does not compile says nothing of its tests.
		if start.Tests[name] == runner.Missing {
			return len(start.Tests) > 0 && run.Tests[name] == runner.Missing
		}
		return start.Tests[name] != runner.Passed
	})
	return nil
}
