//go:build linux

package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"lab/internal/hint"
	"lab/lab/internal/judge"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/sandbox"
	"lab/tasks"
)

// Regrade judges the stored work of the run in dir with its tasks as they are
// now, and keeps the old verdicts. A task is taken from taskNames if it is among
// them, or else from where the run found it. Each changed outcome is told to log.
func Regrade(ctx context.Context, dir string, taskNames []string, log io.Writer) (err error) {
	run, err := record.Folder(dir).Run()
	if err != nil {
		return err
	}
	current, err := reloadTasks(run, taskNames)
	if err != nil {
		return err
	}
	folder, err := lockFolder(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, folder.release()) }()
	sb, err := sandbox.Open(ctx, sandbox.Options{Log: log, Base: baseImageOf(run)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sb.Close()) }()
	for _, task := range current {
		if err := task.Prepare(ctx, sb); err != nil {
			return err
		}
	}
	graded, changed := 0, 0
	for t, err := range folder.Trials(run) {
		if err != nil {
			return err
		}
		was := t.Outcome
		switch err := regrade(ctx, sb, folder.Folder, current[t.Task], t); {
		case errors.Is(err, errNoWork):
			continue
		case err != nil:
			return fmt.Errorf("trial %s: %w", t.ID, err)
		case t.Outcome != was:
			fmt.Fprintf(log, "%s: %s, was %s\n", t.ID, t.Outcome, was)
			changed++
		}
		graded++
	}
	fmt.Fprintf(log, "Trials graded again: %d; with a new outcome: %d\n", graded, changed)
	for i, old := range run.Tasks {
		run.Tasks[i] = current[old.Name].Record()
	}
	return folder.WriteRun(run)
}

func reloadTasks(run *record.Run, names []string) (map[string]*tasks.Task, error) {
	current := map[string]*tasks.Task{}
	for _, name := range names {
		given, err := tasks.Load([]string{name})
		if err != nil {
			return nil, err
		}
		given = slices.DeleteFunc(given, func(task *tasks.Task) bool {
			return !slices.ContainsFunc(run.Tasks, func(t record.Task) bool { return t.Name == task.Name })
		})
		if len(given) == 0 {
			return nil, hint.With(hint.Usagef("%s holds none of the run's tasks", name), "a task's folder must keep its name")
		}
		for _, task := range given {
			current[task.Name] = task
		}
	}
	for _, old := range run.Tasks {
		if current[old.Name] == nil {
			name := old.Name
			if filepath.IsAbs(old.Source) {
				name = old.Source
			}
			loaded, err := tasks.Load([]string{name})
			if err != nil {
				return nil, hint.With(err, "if the task %s has moved, name its folder with --tasks", old.Name)
			}
			current[old.Name] = loaded[0]
		}
		// The agents worked from the old ones, so a new prompt or start would make the record lie.
		if now := current[old.Name].Record(); now.Prompt != old.Prompt || now.Start != old.Start {
			err := hint.Usagef("the prompt or the starting files of the task %s have changed since the run", old.Name)
			return nil, hint.With(err, "restore them, or start a new run")
		}
	}
	return current, nil
}

var errNoWork = errors.New("no work was stored")

func regrade(ctx context.Context, sb *sandbox.Sandbox, folder record.Folder, task *tasks.Task, t *record.Trial) error {
	verdict, ungraded := task.Regrade(ctx, sb, folder.TrialDir(t.ID))
	if err := errors.Join(ctx.Err(), diskFull(ungraded)); err != nil {
		return err
	} else if errors.Is(ungraded, fs.ErrNotExist) {
		return errNoWork
	}
	transcript, err := record.ReadLines[event.Message](folder, t.ID, record.FileTranscript)
	if err != nil {
		return err
	}
	if t.Verdict != nil {
		t.OldVerdicts = append(t.OldVerdicts, *t.Verdict)
	}
	if t.Verdict = nil; ungraded == nil {
		t.Verdict = &verdict
	}
	judge.Trial(t, transcript, ungraded)
	return folder.WriteTrial(t)
}

func baseImageOf(run *record.Run) string {
	var r request
	if json.Unmarshal(run.Request, &r) == nil {
		if e, err := r.experiment(); err == nil {
			return e.BaseImage
		}
	}
	return ""
}
