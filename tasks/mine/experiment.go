//go:build linux

package mine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/tasks"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/runner"
	"lab/tasks/mine/internal/history"
)

const (
	// A solution runs until calmRuns in a row have lost no test, but at most mostRuns times.
	// Once it has run for repeatTime, fewestCalmRuns in a row are enough.
	fewestCalmRuns, calmRuns, mostRuns = 2, 6, 30
	repeatTime                         = 10 * time.Second

	// later changes the year, the month, the day of the week and the hour.
	later = (3*365+200)*24*time.Hour + 13*time.Hour
)

// An experiment finds out by running them which tests of a commit a task can require.
// It ends as soon as no test is left to make pass.
type experiment struct {
	*miner
	draft  tasks.Draft
	change *history.Change

	seed    int // each run has its own
	timeout time.Duration
	// The tests that are still in the running.
	names, keep []string
}

// findTests names the tests of the draft in the change's settings. If the solution
// holds files that belong to the tests, it returns those instead.
func (m *miner) findTests(ctx context.Context, dir string, change *history.Change) (fixtures []string, err error) {
	draft, err := tasks.PrepareDraft(ctx, m.sandbox, dir, m.installs)
	if failure, ok := errors.AsType[tasks.InstallError](err); ok {
		return nil, brokenProject{"its dependencies do not install", failure.Error()}
	} else if hint.Status(err) == hint.StatusUsage {
		return nil, brokenProject{"lab cannot make a task of its files", plain.Text(err.Error())}
	} else if err != nil {
		return nil, err
	}
	defer draft.Close()
	e := &experiment{miner: m, draft: draft, change: change}
	for _, step := range []func(context.Context) error{e.compare, e.leaveOutExactOutput, e.repeatStart, e.changeDate, e.repeatSolution} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	// This comes last, since a flaky test would seem to need any file.
	fixtures, err = e.findFixtures(ctx)
	change.Settings.Tests.Names, change.Settings.Tests.KeepPassing = e.names, e.keep
	return fixtures, err
}

func (e *experiment) try(ctx context.Context, c tasks.Conditions) (jailed.Grading, error) {
	c.Seed, c.Timeout = e.seed, e.timeout
	e.seed++
	g, err := e.draft.Try(ctx, e.sandbox, c)
	if !errors.Is(err, tasks.ErrNoClock) && hint.Status(err) == hint.StatusUsage {
		return g, history.Dropped("its code change does not apply by itself")
	}
	return g, err
}

// failing lists the tests that are still in the running, and did not pass.
func (e *experiment) failing(g jailed.Grading) []string {
	return slices.DeleteFunc(slices.Concat(e.names, e.keep), func(name string) bool { return g.Tests[name] == runner.Passed })
}

// leaveOut drops tests, and the commit too if none is left to make pass.
func (e *experiment) leaveOut(tests []string, reason history.Dropped) error {
	out := map[string]bool{}
	for _, name := range tests {
		out[name] = true
	}
	isOut := func(name string) bool { return out[name] }
	e.names, e.keep = slices.DeleteFunc(e.names, isOut), slices.DeleteFunc(e.keep, isOut)
	if len(e.names) == 0 {
		return reason
	}
	return nil
}

const (
	mendsNothing = history.Dropped("no test fails before its code change and passes after it")
	partlyTested = history.Dropped("the test command does not run all of its new tests")
	flaky        = history.Dropped("the tests that it mends are flaky")
	unfair       = history.Dropped("its tests demand what its message does not say")
)

// compare sorts the tests by one run with the code change and one without it.
func (e *experiment) compare(ctx context.Context) error {
	began := time.Now()
	solved, err := e.try(ctx, tasks.Conditions{Solved: true})
	if err != nil {
		return err
	}
	reported := slices.Collect(maps.Keys(solved.Tests))
	maps.DeleteFunc(solved.Tests, func(_ string, status runner.Status) bool { return status != runner.Passed })
	if len(solved.Tests) == 0 {
		return brokenProject{"none of its tests passes, even with its code change", jailed.LastLines(solved.Log, 12)}
	}
	if e.change.LeavesTestsUnrun(reported) {
		return partlyTested
	}
	e.timeout = time.Minute + 5*time.Since(began) // without the change, a test may never end
	e.seed = 0                                    // a test must fail on the start with grading's seed
	start, err := e.try(ctx, tasks.Conditions{})
	if err != nil {
		return err
	}
	var tooStrict []string
	for _, name := range slices.Sorted(maps.Keys(solved.Tests)) {
		kind := e.change.Judge(name)
		// An old test that is missing only because a new one beside it does not load shows nothing of the change.
		if before := start.Tests[name]; before == runner.Passed || before == runner.Missing && kind == history.Untouched {
			e.keep = append(e.keep, name)
		} else {
			e.names = append(e.names, name)
		}
		if kind == history.OfTheSolution || kind == history.TooStrict && start.Tests[name] != runner.Passed {
			tooStrict = append(tooStrict, name)
		}
	}
	if len(e.names) == 0 {
		return mendsNothing
	}
	return e.leaveOut(tooStrict, unfair)
}

// leaveOutExactOutput drops the tests that need a change to a golden file, or a table of data, which the prompt does not give.
func (e *experiment) leaveOutExactOutput(ctx context.Context) error {
	golden := slices.Concat(e.change.ExactOutput(), e.change.BulkData())
	if len(golden) == 0 {
		return nil
	}
	g, err := e.try(ctx, tasks.Conditions{Solved: true, Without: golden})
	if err != nil {
		return err
	}
	return e.leaveOut(e.failing(g), unfair)
}

// findFixtures returns those files of the solution that the code does not name, and without which a test fails.
// It tries the files of one folder together.
func (e *experiment) findFixtures(ctx context.Context) (fixtures []string, err error) {
	unclaimed := e.change.Unclaimed()
	if len(unclaimed) == 0 {
		return nil, nil
	}
	g, err := e.try(ctx, tasks.Conditions{Solved: true, Without: unclaimed})
	lost := e.failing(g)
	if err != nil || len(lost) == 0 {
		return nil, err
	}
	groups := map[string][]string{}
	for _, name := range unclaimed {
		key := path.Dir(name)
		if key == "." {
			key = name
		}
		groups[key] = append(groups[key], name)
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		if g, err = e.try(ctx, tasks.Conditions{Solved: true, Without: groups[key]}); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(e.failing(g), func(name string) bool { return slices.Contains(lost, name) }) {
			fixtures = append(fixtures, groups[key]...)
		}
	}
	if len(fixtures) > 0 {
		return fixtures, nil
	}
	return nil, e.leaveOut(lost, flaky)
}

// repeatStart drops the tests that do not always fail without the code change.
func (e *experiment) repeatStart(ctx context.Context) error {
	g, err := e.try(ctx, tasks.Conditions{})
	if err != nil {
		return err
	}
	unsteady := slices.DeleteFunc(slices.Clone(e.names), func(name string) bool { return g.Tests[name] != runner.Passed })
	for _, name := range e.keep {
		if g.Tests[name] == runner.Failed {
			unsteady = append(unsteady, name)
		}
	}
	return e.leaveOut(unsteady, flaky)
}

// changeDate drops the tests that fail some years from now. A run in which no test ends says nothing of them.
func (e *experiment) changeDate(ctx context.Context) error {
	if e.clockError != nil || !e.change.MayReadClock(ctx) {
		return nil //nolint:nilerr // the user has been told
	}
	g, err := e.try(ctx, tasks.Conditions{Solved: true, Later: later})
	if err == nil && len(g.Tests) == 0 {
		err = fmt.Errorf("%w: %s", tasks.ErrNoClock, g.Reason)
	}
	if errors.Is(err, tasks.ErrNoClock) && ctx.Err() == nil {
		e.clockError = err
		fmt.Fprintf(e.Log, "The tasks may keep tests that depend on the date, because %s\n", jailed.OneLine(err.Error()))
		return nil
	} else if err != nil {
		return err
	}
	lost := e.failing(g)
	if len(lost) == 0 {
		return nil
	}
	// A false clock breaks some tests at any date, such as those that sleep in Python.
	if g, err = e.try(ctx, tasks.Conditions{Solved: true, Later: time.Second}); err != nil {
		return err
	}
	lost = slices.DeleteFunc(lost, func(name string) bool { return g.Tests[name] != runner.Passed })
	return e.leaveOut(lost, "the tests that it mends depend on the date")
}

// repeatSolution drops the tests that do not always pass with the code change.
func (e *experiment) repeatSolution(ctx context.Context) error {
	began := time.Now()
	for run, calm := 0, 0; run < mostRuns && calm < calmRuns && (calm < fewestCalmRuns || time.Since(began) < repeatTime); run++ {
		g, err := e.try(ctx, tasks.Conditions{Solved: true})
		if err != nil {
			return err
		}
		lost := e.failing(g)
		if calm++; len(lost) > 0 {
			calm = 0
		}
		if err := e.leaveOut(lost, flaky); err != nil {
			return err
		}
	}
	return nil
}
