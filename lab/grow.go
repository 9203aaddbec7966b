//go:build linux

package lab

import (
	"fmt"
	"slices"
	"strings"

	"lab/agents"
	"lab/internal/hint"
	"lab/lab/record"
	"lab/tasks"
)

func isAll(name string) bool { return strings.EqualFold(name, "all") }

// isSet reports whether a name stands for several agents.
func isSet(name string) bool { return slices.Contains(agents.Sets(), strings.ToLower(name)) }

// keepRecorded makes "all" mean the agents and tasks that the run has, if the run was already
// started with it. A later lab has more of them. before is the experiment as it was then.
func (l *selection) keepRecorded(run *record.Run, before *experiment) error {
	for _, p := range l.profiles {
		if slices.ContainsFunc(run.Agents, func(a record.Agent) bool { return a.Name == l.label(p.Name, a.Privacy) && !a.Locked }) {
			p.KeepUnlocked()
		}
	}
	if slices.ContainsFunc(before.Agents, isAll) || slices.Equal(before.Agents, l.Agents) {
		l.profiles = slices.DeleteFunc(l.profiles, func(p *agents.Profile) bool {
			return l.optional[p.Name] && !hasAgent(run, l.label(p.Name, l.Privacy[0]))
		})
	}
	if !slices.ContainsFunc(before.Tasks, isAll) || !slices.ContainsFunc(l.Tasks, isAll) {
		return nil
	}
	named, err := tasks.LoadSet(slices.DeleteFunc(slices.Clone(l.Tasks), isAll))
	if err != nil {
		return err
	}
	keep := taskNames(run)
	for _, task := range named.Tasks {
		keep[task.Name] = true
	}
	l.setTasks(slices.DeleteFunc(l.tasks, func(task *tasks.Task) bool { return !keep[task.Name] }))
	l.found = len(l.tasks) + len(l.set.LeftOut)
	return nil
}

func hasAgent(run *record.Run, name string) bool {
	return slices.ContainsFunc(run.Agents, func(a record.Agent) bool { return a.Name == name })
}

func taskNames(run *record.Run) map[string]bool {
	names := map[string]bool{}
	for _, task := range run.Tasks {
		names[task.Name] = true
	}
	return names
}

// checkGrowth refuses, before anything is installed, a new set that lacks part of the old one.
func (l *selection) checkGrowth(run *record.Run, opts ResumeOptions) error {
	if opts.Repeats != 0 && opts.Repeats < run.Settings.Repeats {
		err := hint.Usagef("the run has %d repeats, and cannot go down to %d", run.Settings.Repeats, opts.Repeats)
		return hint.With(err, "--repeats gives the new total")
	}
	for _, a := range run.Agents {
		if len(opts.Agents) > 0 && !slices.ContainsFunc(l.profiles, func(p *agents.Profile) bool { return l.label(p.Name, a.Privacy) == a.Name }) {
			return hint.With(hint.Usagef("--agents lacks %s, which the run has", a.Name), "name the run's agents as well as the new ones")
		}
	}
	given := map[string]bool{}
	for _, task := range l.tasks {
		given[task.Name] = true
	}
	for _, task := range run.Tasks {
		if len(opts.Tasks) > 0 && !given[task.Name] {
			return hint.With(hint.Usagef("--tasks lacks %s, which the run has", task.Name), "name the run's tasks as well as the new ones")
		}
	}
	return nil
}

// grow adds to a run's record the agents, tasks and repeats that opts asks for, and plans their trials.
// now describes the run as if it began today.
func (r *runner) grow(run, now *record.Run, opts ResumeOptions) {
	growth := record.Growth{At: now.Started}
	for _, a := range now.Agents {
		if len(opts.Agents) > 0 && !hasAgent(run, a.Name) {
			run.LeftOut = slices.DeleteFunc(run.LeftOut, func(l record.LeftOut) bool { return l.Agent == a.Name })
			run.Agents = append(run.Agents, a)
			growth.Agents = append(growth.Agents, a.Name)
		}
	}
	known := taskNames(run)
	for _, task := range now.Tasks {
		if len(opts.Tasks) > 0 && !known[task.Name] {
			run.Tasks = append(run.Tasks, task)
			growth.Tasks = append(growth.Tasks, task.Name)
		}
	}
	oldRepeats := run.Settings.Repeats
	if opts.Repeats > oldRepeats {
		run.Settings.Repeats, growth.Repeats = opts.Repeats, opts.Repeats
	}
	if len(growth.Agents)+len(growth.Tasks)+growth.Repeats == 0 {
		return
	}
	run.DataSet = now.DataSet
	for _, l := range now.LeftOut {
		if !slices.Contains(run.LeftOut, l) {
			run.LeftOut = append(run.LeftOut, l)
		}
	}
	isNewRound := func(key record.Key) bool { return !known[key.Task] || key.Repeat > oldRepeats }
	added := withoutLeftOut(r.missingTrials(run, isNewRound), run.LeftOut)
	growth.Trials = len(added)
	run.Plan = append(run.Plan, added...)
	run.Grown = append(run.Grown, growth)
	run.Command = withFlag(run.Command, "--agents", strings.Join(opts.Agents, ","))
	run.Command = withFlag(run.Command, "--tasks", strings.Join(opts.Tasks, ","))
	if growth.Repeats > 0 {
		run.Command = withFlag(run.Command, "--repeats", fmt.Sprint(growth.Repeats))
	}
}

// missingTrials plans the trials that the run lacks. A new agent joins the rounds that a shard
// already has, and new rounds are dealt among the shards as in any plan.
func (r *runner) missingTrials(run *record.Run, isNewRound func(record.Key) bool) []record.Key {
	planned, ours := map[string]bool{}, map[roundName]bool{}
	for _, key := range run.Plan {
		planned[key.ID] = true
		ours[roundOf(key)] = true
	}
	for _, key := range r.plan(run.Seed) {
		if isNewRound(key) || run.Shard == nil {
			ours[roundOf(key)] = true
		}
	}
	whole, unsharded := *r.selection, *r.experiment
	unsharded.Shard, whole.experiment = nil, &unsharded
	return slices.DeleteFunc(whole.plan(run.Seed), func(key record.Key) bool { return planned[key.ID] || !ours[roundOf(key)] })
}

// withFlag gives a flag of a recorded command another value, unless that is "".
func withFlag(command []string, flag, value string) []string {
	if value == "" || len(command) < 2 || command[1] != "run" {
		return command
	}
	if i := slices.Index(command, flag); i >= 0 && i+1 < len(command) {
		command[i+1] = value
		return command
	}
	return append(command, flag, value)
}
