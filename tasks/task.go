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
	"io/fs"
	"path/filepath"
	"time"

	"lab/lab/record"
	"lab/sandbox"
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
	control  memo[string]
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
