//go:build linux

package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"lab/internal/hint"
	"lab/lab/record"
)

// ResumeOptions are what may differ when a run goes on.
type ResumeOptions struct {
	RetryErrors bool     // run again the trials whose outcome was an error, keeping each try
	Servers     []string // where the same model is served now
	Budget      *float64 // for the whole run, what it has spent included
	SameAs      *Options // if set, the run must have begun with these, apart from servers, budget and time

	For time.Duration // as in [Options]; it holds for this call alone

	// These make the run grow. Each gives the whole new set, which must include the old one.
	Repeats int
	Agents  []string
	Tasks   []string

	Log      io.Writer
	Progress func(Progress)
}

// Resume runs the trials of the run in dir that have not finished, or whose files are damaged. It
// refuses if an agent, a task, a model or a setting is not what it was. Its results are as [Run]'s.
func Resume(ctx context.Context, dir string, opts ResumeOptions) (record.Folder, error) {
	began := time.Now()
	if _, err := record.Folder(dir).Run(); err != nil {
		return "", err
	}
	folder, err := lockFolder(dir)
	if err != nil {
		return "", err
	}
	old, err := folder.Run() // again, now that nobody else can write it
	r := &runner{folder: folder}
	var asked *request
	if err == nil {
		asked, r.selection, err = selectAgain(ctx, old, opts)
	}
	if err != nil {
		return "", errors.Join(err, folder.release())
	}
	return r.execute(ctx, began, func() error { return r.takeUp(old, asked, opts) })
}

// selectAgain resolves the request that began a run, with what opts changes in it.
func selectAgain(ctx context.Context, run *record.Run, opts ResumeOptions) (*request, *selection, error) {
	asked, err := requestOf(run)
	if err != nil {
		return nil, nil, err
	}
	before, err := asked.experiment()
	if err != nil {
		return nil, nil, err
	}
	if err := asked.amend(opts); err != nil {
		return nil, nil, err
	}
	asked.Race, asked.raceSettled = run.Kind == record.KindRace, true
	l, err := asked.selection(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := l.keepRecorded(run, before); err != nil {
		return nil, nil, err
	}
	if len(opts.Tasks) == 0 {
		l.keepOut(run)
	}
	return asked, l, cmp.Or(l.checkGrowth(run, opts), l.checkTime())
}

// requestOf returns the request that began a run, with its lab.toml as it is now.
func requestOf(run *record.Run) (*request, error) {
	var r request
	if err := json.Unmarshal(run.Request, &r); err != nil {
		return nil, hint.Usagef("run.json does not say how the run was started: %w", err)
	}
	if err := r.readConfig(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &r, nil
}

func (r *request) amend(opts ResumeOptions) error {
	r.Log, r.Progress, r.For = opts.Log, opts.Progress, opts.For
	r.Budget = cmp.Or(opts.Budget, r.Budget)
	if len(opts.Servers) > 0 {
		r.moved = !slices.Equal(opts.Servers, r.Servers)
		r.Servers = opts.Servers
	}
	if opts.SameAs != nil {
		same := *opts.SameAs
		same.Servers, same.Budget = r.Servers, r.Budget
		same.Race = same.Race || r.Race // lab.toml may have asked for it
		if changes := changedFields("the option", r.Options, same); len(changes) > 0 {
			return changed(changes)
		}
	}
	here, err := os.Getwd()
	r.Repeats = cmp.Or(opts.Repeats, r.Repeats)
	if len(opts.Agents) > 0 {
		r.Agents, r.AgentsDir = opts.Agents, here
	}
	if len(opts.Tasks) > 0 {
		r.Tasks, r.TasksDir = opts.Tasks, here
	}
	return err
}

// takeUp goes on with the record of the old run, once it is sure that nothing else has changed.
func (r *runner) takeUp(old *record.Run, asked *request, opts ResumeOptions) (err error) {
	now := r.record
	r.grow(old, now, opts)
	if changes := differences(old, now); len(changes) > 0 {
		return changed(changes)
	}
	r.record = old
	for _, warning := range now.Warnings {
		old.Warnings = append(slices.DeleteFunc(old.Warnings, func(w string) bool { return w == warning }), warning)
	}
	// Debian's updates make an image hard to build again, so this is no refusal.
	if now.Image != old.Image {
		r.warn("The run was resumed on an image with other package versions, " + now.Image + ".")
	}
	for _, task := range now.Tasks {
		if i := slices.IndexFunc(old.Tasks, func(t record.Task) bool { return t.Name == task.Name }); !reflect.DeepEqual(old.Tasks[i].Install, task.Install) {
			r.warn("The run was resumed with other downloads for some tasks, whose versions may differ.")
		}
	}
	if asked.moved {
		r.warn("The run was resumed on another server, whose hardware lab cannot see; times may not be comparable.")
	}
	if old.Request, err = json.Marshal(asked); err != nil {
		return err
	}
	return r.findPending(opts)
}

// findPending reads the finished trials, and what they and earlier tries cost.
func (r *runner) findPending(opts ResumeOptions) error {
	for _, key := range r.record.Plan {
		t, err := r.folder.Trial(key.ID)
		if err != nil {
			t, err = r.salvage(key, err)
		}
		if err != nil {
			return err
		}
		tries := r.folder.tries(key.ID)
		if t != nil {
			tries = append(tries, record.Try{Charged: t.Charged, Uncounted: t.Uncounted})
		}
		for _, try := range tries {
			r.spending.add(try.Charged, try.Uncounted && opts.Budget == nil) // giving the budget again accepts the unknown part
		}
		if t == nil || r.runsAgain(t, opts.RetryErrors) {
			r.pending = append(r.pending, key)
		} else {
			r.tally.add(t)
		}
	}
	return nil
}

// runsAgain reports whether resuming replaces a finished trial.
func (r *runner) runsAgain(t *record.Trial, retryErrors bool) bool {
	cutShort := slices.ContainsFunc(t.Faults, func(f record.Fault) bool { return f.Whose == record.FaultOfUser })
	if cutShort || retryErrors && t.Outcome == record.Error {
		return true
	}
	lost := r.folder.lostEvidence(t, retryErrors)
	if len(lost) > 0 {
		fmt.Fprintf(r.Log, "%s runs again, because these files are missing or damaged: %s\n", t.ID, strings.Join(lost, ", "))
	}
	return len(lost) > 0
}
