//go:build linux

package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"lab/sandbox"
	"lab/tasks/internal/jailed"
)

// A Draft is a task with a table [tests] whose names are still to be found.
type Draft struct{ task *Task }

// PrepareDraft reads and prepares the draft in dir. It does not repeat an install
// step that is in failed, and it adds the InstallError of a new one.
func PrepareDraft(ctx context.Context, sb *sandbox.Sandbox, dir string, failed map[string]error) (Draft, error) {
	t, err := FromFS(filepath.Base(dir), dir, os.DirFS(dir))
	if err != nil {
		return Draft{}, err
	}
	key, err := t.native.installKey()
	if err = cmp.Or(err, failed[key]); err != nil {
		return Draft{}, err
	}
	t.frozen, err = t.native.Prepare(ctx, sb)
	if _, ok := errors.AsType[InstallError](err); ok {
		failed[key] = err
	}
	return Draft{t}, err
}

// Conditions are those of one run of a draft's tests.
type Conditions struct {
	Solved  bool          // the tests run on the solution, and not on the untouched start
	Without []string      // these files of the solution or of hidden/ stay as they are at the start
	Seed    int           // of hashes; grading uses 0
	Later   time.Duration // how far the clock is ahead
	Timeout time.Duration // 0 keeps the last one
}

// ErrNoClock means that lab cannot set the clock of a project's tests.
var ErrNoClock = errors.New("lab cannot run the tests at another date")

// Try runs the tests once.
func (d Draft) Try(ctx context.Context, sb *sandbox.Sandbox, c Conditions) (g jailed.Grading, err error) {
	n := d.task.native
	n.VerifyTimeout.Duration = cmp.Or(c.Timeout, n.VerifyTimeout.Duration)
	setClock := func(*sandbox.Spec) {}
	if c.Later != 0 {
		if setClock, err = laterClock(ctx, sb, n.Tests.runner.Name, c.Later); err != nil {
			return g, fmt.Errorf("%w: %w", ErrNoClock, err)
		}
	}
	usual, varied := n.Tests, *n.Tests
	n.Tests = &varied
	defer func() { n.Tests = usual }()
	varied.asAtStart, varied.hidden = c.Without, maps.Clone(usual.hidden)
	for _, name := range c.Without {
		delete(varied.hidden, name)
	}
	varied.alter = func(spec *sandbox.Spec) {
		// These go first, since a seed that the project sets holds in grading too.
		spec.Env = slices.Insert(spec.Env, 0, fmt.Sprint("PYTHONHASHSEED=", c.Seed), fmt.Sprint("PERL_HASH_SEED=", c.Seed))
		setClock(spec)
	}
	if !c.Solved {
		return d.task.try(ctx, sb, answer{})
	}
	return d.task.try(ctx, sb, d.task.solution)
}

// Close removes the draft from the cache. No task has its digest, since a finished one names its tests.
func (d Draft) Close() error { return os.RemoveAll(d.task.frozen) }
