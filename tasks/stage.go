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
	if rehearsal {
		return t.stageFor(disk, t.solution)
	}
	return t.stageFor(disk, answer{})
}

// stageFor shows the answer's script in /solution, if it has one. A Harbor solution brings the files beside it.
func (t *Task) stageFor(disk *sandbox.Disk, a answer) (sandbox.Spec, error) {
	spec, err := t.format.Stage(disk)
	if err != nil {
		return spec, fmt.Errorf("staging %s: %w", t.Name, err)
	} else if a.path == "" {
		return spec, nil
	}
	mount := sandbox.Mount{Source: filepath.Join(t.frozen, a.path), Target: a.inJail()}
	if a.path == taskdir.SolveSh {
		mount = sandbox.Mount{Source: filepath.Join(t.frozen, taskdir.SolutionDir), Target: jailSolution}
	}
	_, env := t.format.SolutionScript()
	spec.Mounts, spec.Env = append(spec.Mounts, mount), append(spec.Env, env...)
	return spec, nil
}

func (a answer) inJail() string { return path.Join(jailSolution, path.Base(a.path)) }

// RehearsalCommand is the shell command that solves the task in a jail staged
// for a rehearsal, or a harmless one if it has no solution. The task must be prepared.
func (t *Task) RehearsalCommand() string {
	if !t.HasSolution() {
		return "pwd"
	}
	_, dir := t.format.Workspace()
	return fmt.Sprintf("cd %s && bash %s", hint.Quote(dir), t.solution.inJail())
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
	err := t.playCompared(ctx, sb, t.solution, func(before, after tree.Index, _ string) error {
		for _, name := range tree.Changed(before, after) {
			old, now, err := tree.ReadBoth(before, after, name)
			if err != nil {
				return err
			}
			changes = append(changes, File{Path: name, Old: old, New: now})
		}
		return nil
	})
	return changes, err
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
	spec, err := t.stageFor(disk, a)
	if err != nil {
		return err
	}
	if a.path == "" {
		return then(disk, jailed.Finished{})
	}
	spec.Args = []string{"bash", a.inJail()}
	ran, err := jailed.Run(ctx, sb, spec, max(t.Timeout, jailed.SetupTimeout))
	if ran.Running != nil {
		defer ran.Running.Close()
	}
	if err != nil {
		return err
	}
	return then(disk, ran)
}

// playCompared is play, with the workspace as it started and as the answer left it. dir is a scratch folder.
func (t *Task) playCompared(ctx context.Context, sb *sandbox.Sandbox, a answer, then func(before, after tree.Index, dir string) error) error {
	return t.play(ctx, sb, a, func(disk *sandbox.Disk, _ jailed.Finished) error {
		name, _ := t.format.Work()
		before, after, err := t.format.Compare(filepath.Join(disk.Dir, name))
		if err != nil {
			return err
		}
		return then(before, after, disk.Dir)
	})
}

// scratchBytes is room for work at its limit, and for a verifier's own files. Only what is used takes memory.
func scratchBytes(limit tree.Limit) int64 { return limit.Bytes + 2<<30 }
