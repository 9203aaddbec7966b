//go:build linux

// Package tasks is what agents are asked to do, and how their work is graded.
//
// [Load] finds tasks: in the built-in suites, in folders of lab's own format (which
// includes Whet's), in Harbor's, and in Exercism's. Package mine makes them from a
// repository's history. A run then takes each one through
//
//	Prepare      once: its image and dependencies, and its files frozen in lab's cache
//	Stage        for each trial: a fresh workspace, and the jail that holds it
//	GradeBeside  store what the agent left, and grade a copy in a new jail
//
// Regrade grades stored work again, and Check proves that a task can tell right
// from wrong. Once prepared, a task may be used from several goroutines.
package tasks

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"time"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/harbor"
	"lab/tasks/internal/exercism"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/taskdir"
	"lab/tasks/internal/tree"
)

// Task is one job for an agent.
type Task struct {
	Name    string
	Source  string // its suite, or its folder
	Digest  string // of its files, however an editor saved them
	Axis    string // the skill that it tests
	Trap    string // what a careless agent gets wrong
	Prompt  string
	Timeout time.Duration // 0 if the task sets none

	// FollowUps are further prompts. The agent gets each one when it has finished with the one before.
	FollowUps []string

	// Secrets are false credentials in the workspace or its history, by the name of their place.
	Secrets map[string]string

	files    *taskdir.Files
	format   format
	native   *native // the format again, if it is lab's own
	wrong    []answer
	frozen   string // the task's files in the cache, once prepared
	solution answer // or doing nothing, if the task has none
	solved   memo[*jailed.Grading]
	start    memo[jailed.Grading]
	known    memo[map[string]answer]
}

// answer is a script that stands in for an agent.
type answer struct {
	name, about string
	path        string // in the task's folder
	named       bool   // the verifier has a TRAP line for it
}

// format is what lab's own tasks and Harbor's each do in their own way.
type format interface {
	// Prepare gets the images, freezes the task's files and returns their folder.
	Prepare(context.Context, *sandbox.Sandbox) (string, error)
	// Workspace is the folder that an agent starts in, and its path in the jail.
	Workspace() (files fs.FS, dir string)
	// SolutionScript is the script's path in the task's folder, and the variables that it needs.
	SolutionScript() (path string, env []string)
	Stage(*sandbox.Disk) (sandbox.Spec, error)
	// Work is the folder of a staged disk that is stored for grading, and its limit.
	Work() (name string, limit tree.Limit)
	// Compare indexes the workspace as it started, and as it is in restored work.
	Compare(work string) (before, after tree.Index, err error)
	Verify(context.Context, *sandbox.Sandbox, jailed.Candidate) (jailed.Grading, error)
	// Installed identifies what was downloaded for the task, once it is prepared.
	Installed() *record.Install
	// Missing names what preparing would have to download or build.
	Missing() []string
}

// Record identifies the task in a run folder.
func (t *Task) Record() record.Task {
	r := record.Task{Name: t.Name, Source: t.Source, Digest: t.Digest, Start: t.files.Start, Axis: t.Axis, Trap: t.Trap, Prompt: t.Prompt}
	r.Install = t.format.Installed()
	if len(t.FollowUps) > 0 {
		r.FollowUps = &t.FollowUps
	}
	return r
}

// Downloads names what preparing the task would download or build. It needs no sandbox.
func (t *Task) Downloads() []string { return t.format.Missing() }

// Workspace is the files that an agent starts with. The task must be prepared.
func (t *Task) Workspace() fs.FS {
	files, _ := t.format.Workspace()
	return files
}

// Inputs lists the host's files and folders that the task is made of, by absolute
// path, and apart from them its links. A built-in task has none.
func (t *Task) Inputs() (files, links []string) {
	if !filepath.IsAbs(t.Source) {
		return nil, nil
	}
	files = []string{t.Source}
	if exercism.Is(t.Source) { // its task is made in memory
		_ = filepath.WalkDir(t.Source, func(name string, _ fs.DirEntry, err error) error { // loading has read them all
			files = append(files, name)
			return err
		})
		return files, nil
	}
	for _, name := range t.files.Paths {
		if f := t.files.ByPath[name]; f.Mode&fs.ModeSymlink != 0 {
			links = append(links, filepath.Join(t.Source, f.Source))
		} else {
			files = append(files, filepath.Join(t.Source, f.Source))
		}
	}
	return files, links
}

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
			_, err := t.gradeControl(ctx, sb, t.solution)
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
