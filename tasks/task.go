//go:build linux

// Package tasks is what agents are asked to do, and how their work is graded.
//
// [Load] finds tasks: in the built-in suites, in folders of lab's own format (which
// includes Whet's), in Harbor's, and in Exercism's. [Mine] makes them from a
// repository's history. A run then takes each one through
//
//	Prepare   once: its image and dependencies, and its files frozen in lab's cache
//	Stage     for each trial: a fresh workspace, and the jail that holds it
//	Grade     store what the agent left, and grade a copy in a new jail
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

	files   *files
	format  format
	wrong   []answer
	frozen  string // the task's files in the cache, once prepared
	solved  bool   // it has a solution
	control memo[string]
	known   memo[map[string]answer]
}

// answer is a script that stands in for an agent.
type answer struct {
	name, about string
	path        string // in the task's folder
	named       bool   // the verifier has a TRAP line for it
}

// format is what differs between lab's own tasks and Harbor's.
type format interface {
	// prepare gets the images, freezes the task's files and returns their folder.
	prepare(context.Context, *sandbox.Sandbox) (string, error)
	// workspace is the folder that an agent starts in, and its path in the jail.
	workspace() (files fs.FS, dir string)
	// solution is the script's path in the task's folder, and the variables that it needs.
	solution() (path string, env []string)
	stage(*sandbox.Disk) (sandbox.Spec, error)
	// work is the folder of a staged disk that is stored for grading, and its limit.
	work() (name string, limit tree.Limit)
	// beforeStoring and afterRestoring turn work into the form in which it is stored, and back.
	beforeStoring(work string) error
	afterRestoring(work string) error
	// compare indexes the workspace as it started, and as it is in restored work.
	compare(work string) (before, after tree.Index, err error)
	// violation is why the answer fails before any verifier has seen it, if it does.
	violation(before, after tree.Index, trialDir string) (record.Verdict, error)
	verify(context.Context, *sandbox.Sandbox, candidate) (grading, error)
	// settle does the part of preparing that needs the verifier.
	settle(context.Context, *sandbox.Sandbox) error
	// installed identifies what was downloaded for the task, once it is prepared.
	installed() *record.Install
	// missing names what preparing would have to download or build.
	missing() []string
}

// A candidate is an answer as a verifier gets it.
type candidate struct {
	scratch *sandbox.Disk
	work    string        // a copy of the stored work, on scratch
	running *sandbox.Jail // the answer's own jail, if it has left processes running
}

// FromFS reads a task whose folder is fsys, such as one that a program has made in memory.
func FromFS(name, source string, fsys fs.FS) (*Task, error) { return load(name, source, fsys) }

// Record identifies the task in a run folder.
func (t *Task) Record() record.Task {
	r := record.Task{Name: t.Name, Source: t.Source, Digest: t.Digest, Start: t.files.start, Axis: t.Axis, Trap: t.Trap, Prompt: t.Prompt}
	r.Install = t.format.installed()
	if len(t.FollowUps) > 0 {
		r.FollowUps = &t.FollowUps
	}
	return r
}

// Downloads names what preparing the task would download or build. It needs no sandbox.
func (t *Task) Downloads() []string { return t.format.missing() }

// Workspace is the files that an agent starts with. The task must be prepared.
func (t *Task) Workspace() fs.FS {
	files, _ := t.format.workspace()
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
	for _, name := range t.files.paths {
		if f := t.files.byPath[name]; f.mode&fs.ModeSymlink != 0 {
			links = append(links, filepath.Join(t.Source, f.source))
		} else {
			files = append(files, filepath.Join(t.Source, f.source))
		}
	}
	return files, links
}
