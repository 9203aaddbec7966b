//go:build linux

package lab

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/lab/experiment"
	"lab/lab/judge"
	"lab/lab/plan"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/netwatch/exchange"
	"lab/sandbox"
	"lab/tasks"
)

// Regrade grades the stored work of the run in dir with its tasks as they are now, and
// judges every trial again. A trial keeps the verdicts and judgements that this replaces,
// and nothing is replaced on the strength of a damaged file. A task is taken from taskNames if it is among
// them, or else from where the run found it. Each changed outcome is told to log.
func Regrade(ctx context.Context, dir string, taskNames []string, log io.Writer) (err error) {
	folder, run, err := lockRun(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, folder.release()) }()
	request, err := experiment.RequestOf(run)
	if err != nil {
		return err
	}
	current, err := reloadTasks(run, &request, taskNames)
	if err != nil {
		return err
	}
	options := sandbox.Options{Log: log}
	if e, err := experiment.Merge(request, nil); err == nil {
		options.Base = e.BaseImage
	}
	sb, err := sandbox.Open(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sb.Close()) }()
	for _, task := range current {
		if err := task.Prepare(ctx, sb); err != nil {
			return err
		}
	}
	controls, err := redoControls(ctx, sb, folder, run, current)
	if err != nil {
		return err
	}
	graded, changed := 0, 0
	for t, err := range folder.Trials(run) {
		if err != nil {
			fmt.Fprintf(log, "A trial is left as it is, because its record is damaged: %v\n", err)
			continue
		}
		evidence, damaged := folder.readEvidence(t)
		if slices.Contains(damaged, record.FileExchanges) || slices.Contains(damaged, record.FileTranscript) {
			fmt.Fprintf(log, "%s is left as it is, because these files are missing or damaged: %s\n", t.ID, strings.Join(damaged, ", "))
			continue
		}
		folder.rereadCounts(t.ID, evidence.Exchanges)
		was := t.Outcome
		// A verdict rests on the work, and on the attempts to reach a forbidden host.
		if slices.Contains(damaged, record.FileWorkspace) || slices.Contains(damaged, record.FileAttempts) || folder.workIsDamaged(t) {
			fmt.Fprintf(log, "%s keeps its verdict, because its stored work or its attempts cannot be read\n", t.ID)
		} else if t.Verdict != nil && t.Verdict.Live {
			fmt.Fprintf(log, "%s keeps its verdict, because it was graded beside processes that the agent had left running\n", t.ID)
		} else if err := replaceVerdict(ctx, sb, folder.TrialDir(t.ID), current[t.Task], t); err != nil && !errors.Is(err, tasks.ErrNoWork) {
			return fmt.Errorf("trial %s: %w", t.ID, err)
		} else if err == nil {
			graded++
		}
		evidence.Controls = controls[t.Task]
		judge.Trial(run, t, evidence)
		if err := folder.WriteTrial(t); err != nil {
			return err
		}
		if t.Outcome != was {
			fmt.Fprintf(log, "%s: %s, was %s\n", t.ID, t.Outcome, was)
			changed++
		}
	}
	fmt.Fprintf(log, "Trials graded again: %d; with a new outcome: %d\n", graded, changed)
	for i, old := range run.Tasks {
		run.Tasks[i] = current[old.Name].Record()
	}
	for _, c := range controls {
		if err := folder.WriteControls(c); err != nil {
			return err
		}
	}
	return folder.WriteRun(run)
}

// redoControls grades the controls of each task that has a finished trial, or that had controls before.
func redoControls(ctx context.Context, sb *sandbox.Sandbox, folder *lockedFolder, run *record.Run, current map[string]*tasks.Task) (map[string]*record.Controls, error) {
	controls := folder.Controls(run)
	for t, err := range folder.Trials(run) {
		if err == nil && plan.HasControls(run.Kind) {
			controls[t.Task] = nil
		}
	}
	for name := range controls {
		c, err := gradeControls(ctx, sb, current[name])
		if err != nil {
			return nil, err
		}
		controls[name] = c
	}
	return controls, nil
}

// rereadCounts reads the counts of each exchange from its reply again, as far as the replies are still there.
func (c *lockedFolder) rereadCounts(id string, exchanges []event.Exchange) {
	var prompts exchange.Prompts
	i := 0
	for bodies, err := range c.AllBodies(id) {
		if err != nil || i == len(exchanges) {
			return
		}
		exchanges[i] = exchange.Reread(exchanges[i], bodies.Reply)
		prompts.Review(&exchanges[i], bodies.Request)
		i++
	}
}

func reloadTasks(run *record.Run, request *experiment.Request, names []string) (map[string]*tasks.Task, error) {
	own, err := plan.OwnTasks(request)
	if err = cmp.Or(err, tasks.CheckNames(".", names)); err != nil {
		return nil, err
	}
	current := map[string]*tasks.Task{}
	for _, task := range own {
		current[task.Name] = task
	}
	for _, name := range names {
		set, err := tasks.LoadSet([]string{name})
		if err != nil {
			return nil, err
		}
		given := slices.DeleteFunc(set.Tasks, func(task *tasks.Task) bool {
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

// replaceVerdict grades the work that is stored in dir, if any is.
func replaceVerdict(ctx context.Context, sb *sandbox.Sandbox, dir string, task *tasks.Task, t *record.Trial) error {
	verdict, ungraded := task.Regrade(ctx, sb, dir)
	if err := errors.Join(ctx.Err(), diskFull(ungraded)); err != nil {
		return err
	}
	if errors.Is(ungraded, tasks.ErrNoWork) {
		return ungraded
	}
	if t.Verdict != nil {
		t.OldVerdicts = append(t.OldVerdicts, *t.Verdict)
	}
	t.Verdict = &verdict
	t.Faults = slices.DeleteFunc(t.Faults, func(f record.Fault) bool { return f.Whose == record.FaultOfVerifier })
	if ungraded != nil {
		t.Verdict = nil
		t.Faults = append(t.Faults, record.Fault{Whose: record.FaultOfVerifier, Text: ungraded.Error()})
	}
	for _, name := range []string{record.FileDiff, record.FileVerifyLog} { // grading wrote them again
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
			t.Files[name] = info.Size()
		}
	}
	return nil
}

// readEvidence reads what the judge needs of a finished trial, and names the trial's files that are missing or damaged.
func (c *lockedFolder) readEvidence(t *record.Trial) (e judge.Evidence, damaged []string) {
	damaged = c.Damaged(t)
	check := func(name string, bad bool) {
		if bad && !slices.Contains(damaged, name) {
			damaged = append(damaged, name)
		}
	}
	var err error
	e.Exchanges, err = record.ReadLines[event.Exchange](c.Folder, t.ID, record.FileExchanges)
	check(record.FileExchanges, err != nil || len(e.Exchanges) < t.Usage.Requests)
	e.Transcript, err = record.ReadLines[event.Message](c.Folder, t.ID, record.FileTranscript)
	check(record.FileTranscript, err != nil)
	_, err = record.ReadLines[event.Attempt](c.Folder, t.ID, record.FileAttempts)
	check(record.FileAttempts, err != nil)
	return e, damaged
}

// workIsDamaged reports whether a trial's stored workspace is there, and fails its checksum.
func (c *lockedFolder) workIsDamaged(t *record.Trial) bool {
	file, err := os.Open(filepath.Join(c.TrialDir(t.ID), record.FileWorkspace))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	work, err := gzip.NewReader(file)
	if err == nil {
		_, err = io.Copy(io.Discard, work)
	}
	return err != nil
}

// lostEvidence names the damaged files for which resuming runs a trial again. People delete
// workspaces and logs to save space, so those count as lost only if all is true.
func (c *lockedFolder) lostEvidence(t *record.Trial, all bool) []string {
	_, damaged := c.readEvidence(t)
	if _, sized := t.Files[record.FileWorkspace]; !sized && c.workIsDamaged(t) {
		damaged = append(damaged, record.FileWorkspace)
	}
	return slices.DeleteFunc(damaged, func(name string) bool {
		_, err := os.Stat(filepath.Join(c.TrialDir(t.ID), name))
		return err != nil && !all && !slices.Contains([]string{record.FileExchanges, record.FileTranscript, record.FileAttempts}, name)
	})
}
