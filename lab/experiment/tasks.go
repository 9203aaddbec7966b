//go:build linux

package experiment

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/lab/record"
	"lab/tasks"
)

// defaultSampleSeed is fixed, so that shards and people who give no seed draw the same tasks.
const defaultSampleSeed = 1

// A DataSet is the tasks of an experiment, with those that are left out.
type DataSet struct {
	Ready      []*tasks.Task
	Unprepared []*tasks.Task // they keep their places in the plan, so that all shards divide it alike

	byName map[string]*tasks.Task
	set    tasks.Set
	found  int
}

// SetTasks replaces Ready.
func (d *DataSet) SetTasks(list []*tasks.Task) {
	d.Ready, d.byName = list, map[string]*tasks.Task{}
	for _, t := range list {
		d.byName[t.Name] = t
	}
}

// Task returns the ready task of that name, or nil.
func (d *DataSet) Task(name string) *tasks.Task { return d.byName[name] }

// NamedAlone reports whether the user named the task by itself.
func (d *DataSet) NamedAlone(name string) bool { return d.set.Alone[name] }

// CheckTaskNames refuses a name that could mean two things. It is for the names that a user has just written.
func (e *Experiment) CheckTaskNames() error {
	if e.Request.Tasks != nil {
		return tasks.CheckNames(".", e.Request.Tasks)
	}
	return tasks.CheckNames(filepath.Dir(e.Config), e.File.Tasks)
}

// ChooseTasks loads the named tasks, and draws the sample.
func (e *Experiment) ChooseTasks() (err error) {
	if e.set, err = tasks.LoadSet(e.Tasks); err != nil {
		return err
	}
	e.found = len(e.set.Tasks) + len(e.set.LeftOut)
	for _, left := range e.set.LeftOut {
		e.tellLeftOut(left)
	}
	e.SetTasks(sample(e.set.Tasks, e.Sample, e.sampleSeed()))
	return e.checkSomeTasks()
}

func (e *Experiment) sampleSeed() uint64 {
	return *cmp.Or(e.SampleSeed, new(uint64(defaultSampleSeed)))
}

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

func (e *Experiment) tellLeftOut(left record.LeftOutTask) {
	fmt.Fprintf(e.Log, "Leaving out the task %s: %s\n", plain.Line(left.Name, 120), plain.Text(left.Reason))
}

func (e *Experiment) checkSomeTasks() error {
	if len(e.Ready) == 0 {
		return hint.Usagef("lab can run none of the %d tasks", len(e.set.LeftOut))
	}
	return nil
}

// LeaveOutTask takes out a task that cannot run. It returns why, if the task was named by itself or was the last one.
func (e *Experiment) LeaveOutTask(task *tasks.Task, why error) error {
	if !e.set.Optional[task.Name] {
		return why
	}
	e.set.LeaveOut(task.Name, task.Source, why)
	e.tellLeftOut(e.set.LeftOut[len(e.set.LeftOut)-1])
	e.setAside(task)
	return e.checkSomeTasks()
}

func (d *DataSet) setAside(task *tasks.Task) {
	d.Unprepared = append(d.Unprepared, task)
	d.Ready = slices.DeleteFunc(slices.Clone(d.Ready), func(t *tasks.Task) bool { return t == task })
	delete(d.byName, task.Name)
}

// DescribeDataSet returns nil if every task that was found is ready.
func (e *Experiment) DescribeDataSet() *record.DataSet {
	if len(e.Ready) >= e.found {
		return nil
	}
	described := &record.DataSet{Found: e.found, LeftOut: e.set.LeftOut}
	if e.Sample > 0 {
		described.Sample, described.Seed = e.Sample, e.sampleSeed()
	}
	return described
}

// KeepOut leaves out again, on resuming, the tasks that the run left out, even if they would work now.
func (d *DataSet) KeepOut(run *record.Run) {
	if run.DataSet == nil {
		return
	}
	for _, left := range run.DataSet.LeftOut {
		if task := d.Task(left.Name); task != nil {
			d.set.LeftOut = append(d.set.LeftOut, left)
			d.setAside(task)
		}
	}
}

// KeepOnly forgets every task but those, as if no other had been found.
func (d *DataSet) KeepOnly(names map[string]bool) {
	d.SetTasks(slices.DeleteFunc(d.Ready, func(task *tasks.Task) bool { return !names[task.Name] }))
	d.found = len(d.Ready) + len(d.set.LeftOut)
}
