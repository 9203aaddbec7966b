//go:build linux

package tasks

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"lab/sandbox"
	"lab/tasks/internal/tree"
)

const (
	cacheKind    = "tasks"
	dirUpper     = "upper"
	jailSolution = "/solution"
)

// Prepare gets the task's image and freezes its files in lab's cache, so that
// editing its folder cannot change a run. Call it once, before any trial.
func (t *Task) Prepare(ctx context.Context, sb *sandbox.Sandbox) (err error) {
	if t.frozen, err = t.format.prepare(ctx, sb); err == nil {
		err = t.format.settle(ctx, sb)
	}
	if err != nil {
		return fmt.Errorf("task %s: %w", t.Name, err)
	}
	return nil
}

// Stage puts a fresh workspace on the disk, and returns the jail around it, for
// the caller to add an agent to. The solution is mounted only for a rehearsal.
func (t *Task) Stage(disk *sandbox.Disk, rehearsal bool) (sandbox.Spec, error) {
	spec, err := t.format.stage(disk)
	if err != nil {
		return spec, fmt.Errorf("staging %s: %w", t.Name, err)
	}
	if script, env := t.format.solution(); rehearsal && t.solved {
		spec.Mounts, spec.Env = append(spec.Mounts, t.answerMount(script)), append(spec.Env, env...)
	}
	return spec, nil
}

// answerMount shows a script in /solution. A Harbor solution brings the files beside it.
func (t *Task) answerMount(script string) sandbox.Mount {
	if script == fileSolveSh {
		return sandbox.Mount{Source: filepath.Join(t.frozen, dirSolution), Target: jailSolution}
	}
	return sandbox.Mount{Source: filepath.Join(t.frozen, script), Target: path.Join(jailSolution, path.Base(script))}
}

// RehearsalCommand is the shell command that solves the task in a jail staged
// for a rehearsal, or a harmless one if it has no solution. The task must be prepared.
func (t *Task) RehearsalCommand() string {
	if !t.solved {
		return "pwd"
	}
	script, _ := t.format.solution()
	_, dir := t.format.workspace()
	if dir != jailWorkspace {
		dir = "'" + strings.ReplaceAll(dir, "'", `'\''`) + "'"
	}
	return fmt.Sprintf("cd %s && bash %s", dir, path.Join(jailSolution, path.Base(script)))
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
	err := t.play(ctx, sb, t.reference(), func(disk *sandbox.Disk, _ finished) error {
		name, _ := t.format.work()
		before, after, err := t.format.compare(filepath.Join(disk.Dir, name))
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
	script, _ := t.format.solution()
	return answer{path: script}
}

// play lets a script stand in for an agent, and hands the finished disk to then.
// An answer without a script does nothing.
func (t *Task) play(ctx context.Context, sb *sandbox.Sandbox, a answer, then func(*sandbox.Disk, finished) error) error {
	_, limit := t.format.work()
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
		return then(disk, finished{})
	}
	_, env := t.format.solution()
	spec.Mounts, spec.Env = append(spec.Mounts, t.answerMount(a.path)), append(spec.Env, env...)
	spec.Args = []string{"bash", path.Join(jailSolution, path.Base(a.path))}
	ran, err := runJail(ctx, sb, spec, max(t.Timeout, setupTimeout))
	if ran.running != nil {
		defer ran.running.Close()
	}
	if err != nil {
		return err
	}
	return then(disk, ran)
}

// scratchBytes is room for work at its limit, and for a verifier's own files. Only what is used takes memory.
func scratchBytes(limit tree.Limit) int64 { return limit.Bytes + 2<<30 }

// confined is a folder that no link in it can lead out of.
type confined string

func (dir confined) Open(name string) (fs.File, error) {
	root, err := os.OpenRoot(string(dir))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.FS().Open(name)
}
