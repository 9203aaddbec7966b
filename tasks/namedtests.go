//go:build linux

package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/project"
	"lab/tasks/internal/runner"
	"lab/tasks/internal/taskdir"
	"lab/tasks/internal/tree"
)

// maxReports bounds what lab reads of a runner's reports, which code under test can write to.
const maxReports = 128 << 20

// namedTests is the table [tests] of task.toml: a verifier that runs the project's own tests.
type namedTests struct {
	project.Tests

	runner *runner.Runner
	ours   runner.Patterns // the files that the agent has no say over
	hidden tree.Index

	// Only a Draft sets these.
	asAtStart []string            // files that lose their change, whether that is the answer's or a hidden one
	alter     func(*sandbox.Spec) // changes the jail of the tests
}

func (nt *namedTests) check(f *taskdir.Files) error {
	if nt.runner = runner.Named(nt.Runner); nt.runner == nil {
		return hint.Unknown("runner", nt.Runner, runner.Names())
	}
	nt.tidyNames()
	if nt.Files == nil {
		nt.Files = nt.runner.Tests
	}
	nt.ours = runner.NewPatterns(nt.Files, nt.runner.Config)
	nt.Command = cmp.Or(strings.TrimSpace(nt.Command), nt.runner.Command)
	switch {
	case f.Has(f.Verifier()):
		return hint.With(fmt.Errorf("the task has %s too", f.Verifier()), "a task has one verifier, so remove one of the two")
	case nt.Command == "":
		return fmt.Errorf("the runner %s needs a command", nt.runner.Name)
	case len(nt.Names) == 0 && !f.Has(taskdir.Solution):
		return hint.With(errors.New("names is empty, so any answer would pass"), "list the tests, or add a %s for lab to take them from", taskdir.Solution)
	case slices.ContainsFunc(nt.Remove, func(name string) bool { return !filepath.IsLocal(name) || path.Clean(name) == "." }):
		return errors.New("remove must list paths inside the workspace")
	}
	return nil
}

func (nt *namedTests) tidyNames() {
	for _, names := range [][]string{nt.Names, nt.KeepPassing} {
		for i, name := range names {
			names[i] = runner.Canonical(strings.TrimSpace(name))
		}
	}
}

// nameTests names the tests of a task that names none: they are those that run with its solution.
func (n *native) nameTests(ctx context.Context, sb *sandbox.Sandbox) error {
	if n.Tests == nil || len(n.Tests.Names) > 0 {
		return nil
	}
	_, err := cachedWith(ctx, sb, taskdir.CacheKind, filepath.Base(n.task.frozen)+" tests", &n.Tests.Names, func(string) (any, error) {
		g, err := n.task.try(ctx, sb, n.task.solution)
		maps.DeleteFunc(g.Tests, func(_ string, status runner.Status) bool { return status == runner.Skipped })
		if err == nil && len(g.Tests) == 0 {
			err = hint.Usagef("no test runs with its solution:\n%s", jailed.LastLines(g.Log, 12))
		}
		n.Tests.Names = slices.Sorted(maps.Keys(g.Tests))
		if err == nil && slices.ContainsFunc(n.Tests.Names, n.Tests.mayLieInCode) {
			err = n.forgetSolutionsTests(ctx, sb)
		}
		return n.Tests.Names, err
	})
	n.Tests.tidyNames()
	return err
}

// forgetSolutionsTests drops the named tests that the solution has written into the code, since no other answer has them.
func (n *native) forgetSolutionsTests(ctx context.Context, sb *sandbox.Sandbox) error {
	var without answer                  // the start
	if n.Tests.runner.Name == "cargo" { // the start need not compile, but grading puts its named tests into any answer
		without = n.task.solution
	}
	g, err := n.task.try(ctx, sb, without)
	n.Tests.Names = slices.DeleteFunc(n.Tests.Names, func(name string) bool {
		return len(g.Tests) > 0 && g.Tests[name] == runner.Missing && n.Tests.mayLieInCode(name)
	})
	return err
}

// mayLieInCode reports whether a test's name leaves it open that the test is in a file of code, as a doctest is.
func (nt *namedTests) mayLieInCode(name string) bool {
	file, _, hasFile := strings.Cut(name, "::")
	return hasFile && !nt.ours.Match(file)
}

// try grades an answer, without asking whose fault a fail is.
func (t *Task) try(ctx context.Context, sb *sandbox.Sandbox, a answer) (g jailed.Grading, err error) {
	err = t.playStored(ctx, sb, a, func(dir string, ran jailed.Finished) error {
		if ran.Failed() {
			return hint.Usagef("%s %s", a.path, ran.Describe())
		}
		g, _, err = t.examine(ctx, sb, dir, jailed.Candidate{Running: ran.Running})
		return err
	})
	return g, err
}

// read passes over what it cannot read, whose tests are then missing. The jail has ended, so no file can change.
func (nt *namedTests) read(dir string) runner.Results {
	var results runner.Results
	room := int64(maxReports)
	names, _ := tree.Select(dir, func(_ string, isDir bool) bool { return !isDir })
	written := map[string]time.Time{}
	for _, name := range names {
		if info, err := os.Lstat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			written[name] = info.ModTime()
		}
	}
	// The report of a retry must come after that of the first try.
	byAge := func(a, b string) int { return cmp.Or(written[a].Compare(written[b]), cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(written), byAge) {
		if f, err := os.Open(filepath.Join(dir, name)); err == nil {
			report, _ := io.ReadAll(io.LimitReader(f, room))
			f.Close()
			room -= int64(len(report))
			nt.runner.Read(report, &results)
		}
	}
	return results
}

var errorLine = regexp.MustCompile(`\w+Error: .*`)

// grade passes an answer only if every named test ran and passed, and nothing else counts against it.
func (nt *namedTests) grade(run testRun, solved bool) jailed.Grading {
	ran, results := run.Finished, run.Results
	var log jailed.Log
	fmt.Fprintf(&log, "%s%s\n%s", ran.Log, results.Output, run.laterLog)
	var problems []string
	failed := run.notPassed(nt.Names)
	passed := len(nt.Names) - len(failed)
	for _, name := range slices.Concat(failed, run.keep) {
		problems = append(problems, jailed.OneLine(name+" "+results.Tests[name].String()))
		fmt.Fprintln(&log, "not ok:", problems[len(problems)-1])
	}
	g := jailed.Grading{Tests: results.Tests, Faults: results.Faults}
	switch {
	case ran.CutShort():
		g.Reason, g.Tests = "the tests "+ran.Describe(), nil
	case len(results.Tests) == 0:
		ran.Log += string(results.Output)
		if found := errorLine.FindAllString(ran.Log, -1); found != nil { // a runner's last line is often only a count
			ran.Log = found[len(found)-1]
		}
		g.Reason = "no test ran: the runner " + ran.Describe()
		// Starting code need not compile, so without a solution only a missing program is the task's fault.
		if g.Suspect = solved || ran.Status == 126 || ran.Status == 127; g.Suspect {
			g.Broken = "the verifier cannot start: " + g.Reason
		}
	case len(problems) == 1:
		g.Reason = "the test " + problems[0]
	case len(problems) > 1:
		g.Reason = jailed.OneLine(fmt.Sprintf("%d of %d tests did not pass; first, %s", len(problems), len(nt.Names)+len(nt.KeepPassing), problems[0]))
	case len(run.faults) > 0:
		g.Reason = jailed.OneLine("the named tests passed, but " + run.faults[0])
	default:
		g.Passed = true
	}
	if len(nt.Names) > 0 && !ran.CutShort() {
		g.Score = &record.Score{Got: float64(passed), Of: float64(len(nt.Names))}
	}
	if g.Passed {
		fmt.Fprintln(&log, "PASS")
	} else {
		fmt.Fprintln(&log, "FAIL:", g.Reason)
	}
	g.Log = log.String()
	return g
}
