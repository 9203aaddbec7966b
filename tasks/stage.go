//go:build linux

package tasks

import (
	"context"
	"fmt"
	"path"
	"path/filepath"

	"lab/internal/hint"
	"lab/sandbox"
	"lab/tasks/harbor"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/taskdir"
	"lab/tasks/internal/tree"
)

const (
	dirUpper     = "upper"
	jailSolution = "/solution"
)

// Prepare gets the task's image and freezes its files in lab's cache, so that
// editing its folder cannot change a run. Call it once, before any trial.
func (t *Task) Prepare(ctx context.Context, sb *sandbox.Sandbox) (err error) {
	t.frozen, err = t.format.Prepare(ctx, sb)
	if h, ok := t.format.(*harbor.Task); ok && err == nil {
		err = h.RecordDownloads(ctx, sb, func() error {
			_, err := t.runControl(ctx, sb)
			return err
		})
	} else if err == nil {
		err = t.native.nameTests(ctx, sb)
	}
	if err != nil {
		return fmt.Errorf("task %s: %w", t.Name, err)
	}
	return nil
}

// Stage puts a fresh workspace on the disk, and returns the jail around it, for
// the caller to add an agent to. The solution is mounted only for a rehearsal.
func (t *Task) Stage(disk *sandbox.Disk, rehearsal bool) (sandbox.Spec, error) {
	spec, err := t.format.Stage(disk)
	if err != nil {
		return spec, fmt.Errorf("staging %s: %w", t.Name, err)
	}
	if script, env := t.format.SolutionScript(); rehearsal && t.solved {
		spec.Mounts, spec.Env = append(spec.Mounts, t.answerMount(script)), append(spec.Env, env...)
	}
	return spec, nil
}

// answerMount shows a script in /solution. A Harbor solution brings the files beside it.
func (t *Task) answerMount(script string) sandbox.Mount {
	if script == taskdir.SolveSh {
		return sandbox.Mount{Source: filepath.Join(t.frozen, taskdir.SolutionDir), Target: jailSolution}
	}
	return sandbox.Mount{Source: filepath.Join(t.frozen, script), Target: path.Join(jailSolution, path.Base(script))}
}

// RehearsalCommand is the shell command that solves the task in a jail staged
// for a rehearsal, or a harmless one if it has no solution. The task must be prepared.
func (t *Task) RehearsalCommand() string {
	if !t.solved {
		return "pwd"
	}
	script, _ := t.format.SolutionScript()
	_, dir := t.format.Workspace()
	return fmt.Sprintf("cd %s && bash %s", hint.Quote(dir), path.Join(jailSolution, path.Base(script)))
}

// File is a change to one file of the workspace.
type File struct {
	Path     string // from the workspace
	Old, New []byte // nil where there is no such file
}

// SolutionFiles runs the solution and returns what it changed in the workspace,
// for rehearsing an agent that can edit files but not run commands.
func (t *Task) SolutionFiles(ctx context.Context, sb *sandbox.Sandbox) ([]File, error) {
	var changes []File
	err := t.play(ctx, sb, t.reference(), func(disk *sandbox.Disk, _ jailed.Finished) error {
		name, _ := t.format.Work()
		before, after, err := t.format.Compare(filepath.Join(disk.Dir, name))
		if err != nil {
			return err
		}
		for _, name := range tree.Changed(before, after) {
			f := File{Path: name}
			if f.Old, err = before.Read(name); err != nil {
				return err
			}
			if f.New, err = after.Read(name); err != nil {
				return err
			}
			changes = append(changes, f)
		}
		return nil
	})
	return changes, err
}

// reference is the solution, or else doing nothing.
func (t *Task) reference() answer {
	if !t.solved {
		return answer{}
	}
	script, _ := t.format.SolutionScript()
	return answer{path: script}
}

// play lets a script stand in for an agent, and hands the finished disk to then.
// An answer without a script does nothing.
func (t *Task) play(ctx context.Context, sb *sandbox.Sandbox, a answer, then func(*sandbox.Disk, jailed.Finished) error) error {
	_, limit := t.format.Work()
	disk, err := sandbox.NewDisk(scratchBytes(limit))
	if err != nil {
		return err
	}
	defer disk.Close()
	spec, err := t.Stage(disk, false)
	if err != nil {
		return err
	}
	if a.path == "" {
		return then(disk, jailed.Finished{})
	}
	_, env := t.format.SolutionScript()
	spec.Mounts, spec.Env = append(spec.Mounts, t.answerMount(a.path)), append(spec.Env, env...)
	spec.Args = []string{"bash", path.Join(jailSolution, path.Base(a.path))}
	ran, err := jailed.Run(ctx, sb, spec, max(t.Timeout, jailed.SetupTimeout))
	if ran.Running != nil {
		defer ran.Running.Close()
	}
	if err != nil {
		return err
	}
	return then(disk, ran)
}

// scratchBytes is room for work at its limit, and for a verifier's own files. Only what is used takes memory.
func scratchBytes(limit tree.Limit) int64 { return limit.Bytes + 2<<30 }
