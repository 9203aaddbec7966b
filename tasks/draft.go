//go:build linux

package tasks

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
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

// Try runs the tests on the solution, or on the untouched start. A timeout of 0 keeps the last one.
func (d Draft) Try(ctx context.Context, sb *sandbox.Sandbox, solved bool, timeout time.Duration) (jailed.Grading, error) {
	limit := &d.task.native.VerifyTimeout.Duration
	*limit = cmp.Or(timeout, *limit)
	if !solved {
		return d.task.try(ctx, sb, answer{})
	}
	return d.task.try(ctx, sb, d.task.solution)
}

// Close removes the draft from the cache. No task has its digest, since a finished one names its tests.
func (d Draft) Close() error { return os.RemoveAll(d.task.frozen) }
