//go:build linux

package lab

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/lab/record"
	"lab/tasks"
)

// defaultSampleSeed is fixed, so that shards and people who give no seed draw the same tasks.
const defaultSampleSeed = 1

// A dataSet is the tasks of a selection, with those that are left out.
type dataSet struct {
	tasks      []*tasks.Task
	byName     map[string]*tasks.Task
	unprepared []*tasks.Task // they keep their places in the plan, so that all shards divide it alike
	set        tasks.Set
	found      int
}

func (d *dataSet) setTasks(list []*tasks.Task) {
	d.tasks, d.byName = list, map[string]*tasks.Task{}
	for _, t := range list {
		d.byName[t.Name] = t
	}
}

func (d *dataSet) task(name string) *tasks.Task { return d.byName[name] }

func (l *selection) chooseTasks() (err error) {
	if l.set, err = tasks.LoadSet(l.Tasks); err != nil {
		return err
	}
	l.found = len(l.set.Tasks) + len(l.set.LeftOut)
	for _, left := range l.set.LeftOut {
		l.tellLeftOut(left)
	}
	l.setTasks(sample(l.set.Tasks, l.Sample, l.sampleSeed()))
	return l.checkSomeTasks()
}

func (l *selection) sampleSeed() uint64 { return *cmp.Or(l.SampleSeed, new(uint64(defaultSampleSeed))) }

// sample draws n tasks by their names alone. So a larger sample holds a smaller one of the same seed.
func sample(all []*tasks.Task, n int, seed uint64) []*tasks.Task {
	if n == 0 || n >= len(all) {
		return all
	}
	lots := map[*tasks.Task]string{}
	for _, t := range all {
		lots[t] = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d %s", seed, t.Name)))
	}
	last := slices.Sorted(maps.Values(lots))[n-1]
	return slices.DeleteFunc(slices.Clone(all), func(t *tasks.Task) bool { return lots[t] > last })
}

func (l *selection) tellLeftOut(left record.LeftOutTask) {
	fmt.Fprintf(l.Log, "Leaving out the task %s: %s\n", plain.Line(left.Name, 120), plain.Text(left.Reason))
}

func (l *selection) checkSomeTasks() error {
	if len(l.tasks) == 0 {
		return hint.Usagef("lab can run none of the %d tasks", len(l.set.LeftOut))
	}
	return nil
}

// prepareTasks leaves out a task of a data set that cannot be prepared. Any other stops the run.
func (r *runner) prepareTasks(ctx context.Context) error {
	var ready []*tasks.Task
	for _, task := range r.tasks {
		err := task.Prepare(ctx, r.sandbox)
		switch {
		case err == nil:
			ready = append(ready, task)
			r.record.Tasks = append(r.record.Tasks, task.Record())
		case !r.set.Optional[task.Name] || ctx.Err() != nil || diskFull(err) != nil:
			return err
		default:
			r.unprepared = append(r.unprepared, task)
			r.set.LeaveOut(task.Name, task.Source, err)
			r.tellLeftOut(r.set.LeftOut[len(r.set.LeftOut)-1])
		}
	}
	r.setTasks(ready)
	if len(ready) < r.found {
		r.record.DataSet = &record.DataSet{Found: r.found, LeftOut: r.set.LeftOut}
		if r.Sample > 0 {
			r.record.DataSet.Sample, r.record.DataSet.Seed = r.Sample, r.sampleSeed()
		}
	}
	return r.checkSomeTasks()
}

// keepOut leaves out again, on resuming, the tasks that the run left out, even if they would work now.
func (l *selection) keepOut(run *record.Run) {
	if run.DataSet == nil {
		return
	}
	for _, left := range run.DataSet.LeftOut {
		if task := l.task(left.Name); task != nil {
			l.unprepared, l.set.LeftOut = append(l.unprepared, task), append(l.set.LeftOut, left)
		}
	}
	l.setTasks(slices.DeleteFunc(slices.Clone(l.tasks), func(t *tasks.Task) bool { return slices.Contains(l.unprepared, t) }))
}
