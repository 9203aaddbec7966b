//go:build linux

package tasks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/internal/tree"
)

// Grade stores the work on a staged disk in trialDir, and grades a copy of it
// in a new jail without network. The agent's jail must have ended, and its
// attempts to go online be in trialDir already. Grade adds the diff and the
// verifier's log. An error means that lab or the verifier broke: nothing that
// an agent does can cause one.
func (t *Task) Grade(ctx context.Context, sb *sandbox.Sandbox, disk *sandbox.Disk, trialDir string) (record.Verdict, error) {
	return t.GradeBeside(ctx, sb, disk, trialDir, nil)
}

// GradeBeside is Grade for a jail that lingers, as a Harbor task's may. The verifier
// runs beside the processes that the agent left, and they end with it.
func (t *Task) GradeBeside(ctx context.Context, sb *sandbox.Sandbox, disk *sandbox.Disk, trialDir string, running *sandbox.Jail) (record.Verdict, error) {
	err := t.store(disk, trialDir)
	if past, ok := errors.AsType[tree.LimitError](err); ok {
		return record.Verdict{Reason: "the workspace " + past.Error(), TaskDigest: t.Digest}, nil
	} else if err != nil {
		return record.Verdict{}, fmt.Errorf("storing the workspace: %w", err)
	}
	return t.gradeStored(ctx, sb, trialDir, running)
}

func (t *Task) store(disk *sandbox.Disk, trialDir string) error {
	if err := os.MkdirAll(trialDir, 0o755); err != nil {
		return err
	}
	name, limit := t.format.work()
	work := filepath.Join(disk.Dir, name)
	if err := t.format.beforeStoring(work); err != nil {
		return err
	}
	return tree.Pack(filepath.Join(trialDir, record.FileWorkspace), work, limit)
}

// ErrNoWork means that a trial stored no workspace, as happens to one that is past the limit.
var ErrNoWork = errors.New("the trial stored no workspace")

// Regrade grades the work that is stored in trialDir, and replaces the diff and the verifier's log.
// The error is ErrNoWork if none is stored. Any other missing file is a fault.
func (t *Task) Regrade(ctx context.Context, sb *sandbox.Sandbox, trialDir string) (record.Verdict, error) {
	if _, err := os.Lstat(filepath.Join(trialDir, record.FileWorkspace)); errors.Is(err, os.ErrNotExist) {
		return record.Verdict{}, fmt.Errorf("%w: %w", ErrNoWork, err)
	}
	return t.gradeStored(ctx, sb, trialDir, nil)
}

func (t *Task) gradeStored(ctx context.Context, sb *sandbox.Sandbox, trialDir string, running *sandbox.Jail) (record.Verdict, error) {
	g, fingerprint, err := t.examine(ctx, sb, trialDir, running)
	if err != nil {
		return record.Verdict{}, err
	}
	if g.suspect {
		broken, err := t.control.get(func() (string, error) { return t.runControl(ctx, sb) })
		if err != nil {
			return record.Verdict{}, err
		} else if broken != "" {
			return record.Verdict{}, errors.New(broken)
		}
	}
	if !g.Passed && g.Trap == "" && fingerprint != "" {
		known, err := t.known.get(func() (map[string]answer, error) { return t.fingerprintWrong(ctx, sb) })
		if err != nil {
			return record.Verdict{}, err
		}
		g.Trap = known[fingerprint].about
	}
	return g.Verdict, nil
}

// examine restores stored work and grades it, without asking whose fault a fail is.
func (t *Task) examine(ctx context.Context, sb *sandbox.Sandbox, trialDir string, running *sandbox.Jail) (g grading, fingerprint string, err error) {
	_, limit := t.format.work()
	scratch, err := sandbox.NewDisk(scratchBytes(limit))
	if err != nil {
		return g, "", err
	}
	defer scratch.Close()
	work := filepath.Join(scratch.Dir, "restored")
	if err := tree.Unpack(work, filepath.Join(trialDir, record.FileWorkspace), limit); err != nil {
		return g, "", err
	}
	if err := t.format.afterRestoring(work); err != nil {
		return g, "", err
	}
	before, after, err := t.format.compare(work)
	if err != nil {
		return g, "", err
	}
	diff, err := tree.Diff(before, after)
	if err != nil {
		return g, "", err
	}
	if g.Verdict, err = t.format.violation(before, after, trialDir); err != nil {
		return g, "", err
	}
	fingerprint = t.fingerprint(before, after, g.Protected) // before the verifier can alter the files
	if g.Reason != "" {
		g.log = "FAIL: " + oneLine(g.Reason) + "\n"
	} else if g, err = t.format.verify(ctx, sb, candidate{scratch, work, running}); err != nil {
		return g, "", err
	} else {
		g.Trap = t.wrongNamed(g.Trap).about
	}
	g.TaskDigest, g.Changed = t.Digest, new(len(tree.Changed(before, after)))
	if _, harbor := t.format.(*harbor); harbor && *g.Changed == 0 {
		g.Changed = nil // its work may all lie outside the working folder
	}
	return g, fingerprint, errors.Join(
		replace(filepath.Join(trialDir, record.FileDiff), diff),
		replace(filepath.Join(trialDir, record.FileVerifyLog), []byte(g.log)))
}

// replace never writes through a link, which a stranger's run folder could hold.
func replace(name string, data []byte) error {
	if err := os.RemoveAll(name); err != nil {
		return err
	}
	return os.WriteFile(name, data, 0o644)
}

// runControl grades the reference answer, over which no agent has had any say,
// and returns why the verifier cannot work, if it cannot.
func (t *Task) runControl(ctx context.Context, sb *sandbox.Sandbox) (broken string, err error) {
	err = t.playStored(ctx, sb, t.reference(), func(dir string, ran finished) error {
		g, _, err := t.examine(ctx, sb, dir, ran.running)
		broken = g.broken
		return err
	})
	return broken, err
}

// playStored is play, with the work stored in a scratch trial folder.
func (t *Task) playStored(ctx context.Context, sb *sandbox.Sandbox, a answer, then func(trialDir string, ran finished) error) error {
	return t.play(ctx, sb, a, func(disk *sandbox.Disk, ran finished) error {
		dir := filepath.Join(disk.Dir, "trial")
		if err := t.store(disk, dir); err != nil {
			return fmt.Errorf("storing the workspace: %w", err)
		}
		return then(dir, ran)
	})
}

// memo is a value that is worked out when it is first needed. An error, such as an interrupt, is not kept.
type memo[T any] struct {
	mu    sync.Mutex
	value *T
}

func (m *memo[T]) get(compute func() (T, error)) (T, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.value == nil {
		value, err := compute()
		if err != nil {
			return value, err
		}
		m.value = &value
	}
	return *m.value, nil
}
