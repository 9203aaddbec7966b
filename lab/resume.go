//go:build linux

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"lab/lab/experiment"
	"lab/lab/model"
	"lab/lab/plan"
	"lab/lab/record"
	"lab/tasks"
)

// Changes are what may differ when a run goes on.
type Changes struct {
	// Only some settings can change. Agents, Tasks and Repeats make the run grow, and each gives the whole new set.
	// Servers are where the same model is served now. Budget is for the whole run, and For for this start alone.
	experiment.Settings
	Require     []string            // replaces the run's, if it is set
	RetryErrors bool                // run again the trials whose outcome was an error, keeping each try
	SameAs      *experiment.Request // if set, the run must have begun with it, apart from servers, budget and time
}

// Resume runs the trials of the run in out.Dir that have not finished, or whose files are damaged. It
// refuses if an agent, a task, a model or a setting is not what it was. Its results are as [Run]'s.
func Resume(ctx context.Context, changes Changes, out Output) (record.Folder, error) {
	began := time.Now()
	folder, old, err := lockRun(out.Dir)
	if err != nil {
		return "", err
	}
	p, moved, err := planAgain(ctx, old, changes, out.Log)
	if err != nil {
		return "", errors.Join(err, folder.release())
	}
	r := &runner{plan: p, folder: folder, progress: out.Progress}
	return r.execute(ctx, began, func() error { return r.takeUp(old, changes, moved) })
}

// planAgain resolves the request that began a run, with the changes. moved tells that the run has other servers now.
func planAgain(ctx context.Context, run *record.Run, changes Changes, log io.Writer) (p *plan.Plan, moved bool, err error) {
	asked, err := experiment.RequestOf(run)
	if err = cmp.Or(err, plan.CheckChanges(run.Kind, changes.Settings), tasks.CheckNames(".", changes.Tasks)); err != nil {
		return nil, false, err
	}
	if err := asked.ReadConfig(); err != nil {
		return nil, false, err
	}
	asked.Race = new(run.Kind == record.KindRace) // whatever lab.toml says now
	before, err := experiment.Merge(asked, nil)
	if err != nil {
		return nil, false, err
	}
	moved = changes.Servers != nil && !slices.Equal(changes.Servers, asked.Servers)
	if err := amend(&asked, changes); err != nil {
		return nil, false, err
	}
	if p, err = plan.New(ctx, asked, log, model.Check); err != nil {
		return nil, false, err
	}
	if err := keepRecorded(p, run, before.Settings); err != nil {
		return nil, false, err
	}
	if changes.Tasks == nil {
		p.KeepOut(run)
	}
	return p, moved, cmp.Or(checkGrowth(p, run, changes), checkTime(p))
}

func amend(r *experiment.Request, changes Changes) error {
	r.Settings = changes.Or(r.Settings)
	if changes.SameAs != nil {
		same := *changes.SameAs
		same.Servers, same.Budget, same.Origin = r.Servers, r.Budget, r.Origin
		same.Race = cmp.Or(same.Race, r.Race) // lab.toml may have asked for it
		if differences := changedFields("the option", r, same); len(differences) > 0 {
			return changed(differences)
		}
	}
	here, err := os.Getwd()
	if changes.Agents != nil {
		r.AgentsDir = here
	}
	if changes.Tasks != nil {
		r.TasksDir = here
	}
	return err
}

// takeUp goes on with the record of the old run, once it is sure that nothing else has changed.
func (r *runner) takeUp(old *record.Run, changes Changes, moved bool) error {
	now := r.record
	r.grow(old, now, changes)
	if found := differences(old, now); len(found) > 0 {
		return changed(found)
	}
	r.record = old
	if changes.Require != nil {
		old.Require = changes.Require
	}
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
	if moved {
		r.warn("The run was resumed on another server, whose hardware lab cannot see; times may not be comparable.")
	}
	return r.findPending(changes)
}

// findPending reads the finished trials, and what they and earlier tries cost.
func (r *runner) findPending(changes Changes) error {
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
			r.spending.add(try.Charged, try.Uncounted && changes.Budget == nil) // giving the budget again accepts the unknown part
		}
		if t == nil || r.runsAgain(t, changes.RetryErrors) {
			r.state.Pending = append(r.state.Pending, key)
		} else {
			r.state.Add(t)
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
		fmt.Fprintf(r.plan.Log, "%s runs again, because these files are missing or damaged: %s\n", t.ID, strings.Join(lost, ", "))
	}
	return len(lost) > 0
}
