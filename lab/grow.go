//go:build linux

package lab

import (
	"fmt"
	"slices"
	"strings"

	"lab/agents"
	"lab/internal/hint"
	"lab/lab/experiment"
	"lab/lab/plan"
	"lab/lab/record"
	"lab/tasks"
)

func isAll(name string) bool {
	return strings.TrimPrefix(strings.ToLower(name), tasks.BuiltIn) == "all"
}

// keepRecorded makes "all" mean the agents and tasks that the run has, if the run was already
// started with it. A later lab has more of them. before has the settings as they were then.
func keepRecorded(now *plan.Plan, run *record.Run, before experiment.Settings) error {
	for _, p := range now.Profiles {
		if slices.ContainsFunc(run.Agents, func(a record.Agent) bool { return a.Name == now.Row(p.Name, a.Privacy) && !a.Locked }) {
			p.KeepUnlocked()
		}
	}
	if slices.ContainsFunc(before.Agents, isAll) || slices.Equal(before.Agents, now.Agents) {
		now.Profiles = slices.DeleteFunc(now.Profiles, func(p *agents.Profile) bool {
			return now.Optional[p.Name] && !hasAgent(run, now.Row(p.Name, now.Privacy[0]))
		})
	}
	if !slices.ContainsFunc(before.Tasks, isAll) || !slices.ContainsFunc(now.Tasks, isAll) {
		return nil
	}
	named, err := tasks.LoadSet(slices.DeleteFunc(slices.Clone(now.Tasks), isAll))
	if err != nil {
		return err
	}
	keep := taskNames(run)
	for _, task := range named.Tasks {
		keep[task.Name] = true
	}
	now.KeepOnly(keep)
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
func checkGrowth(now *plan.Plan, run *record.Run, changes Changes) error {
	if changes.Repeats != nil && *changes.Repeats < run.Settings.Repeats {
		err := hint.Usagef("the run has %d repeats, and cannot go down to %d", run.Settings.Repeats, *changes.Repeats)
		return hint.With(err, "--repeats gives the new total")
	}
	for _, a := range run.Agents {
		if len(changes.Agents) > 0 && !slices.ContainsFunc(now.Profiles, func(p *agents.Profile) bool { return now.Row(p.Name, a.Privacy) == a.Name }) {
			return hint.With(hint.Usagef("--agents lacks %s, which the run has", a.Name), "name the run's agents as well as the new ones")
		}
	}
	for _, task := range run.Tasks {
		if len(changes.Tasks) > 0 && now.Task(task.Name) == nil {
			return hint.With(hint.Usagef("--tasks lacks %s, which the run has", task.Name), "name the run's tasks as well as the new ones")
		}
	}
	return nil
}

// grow adds to a run's record the agents, tasks and repeats that changes asks for, and plans their trials.
// now describes the run as if it began today.
func (r *runner) grow(run, now *record.Run, changes Changes) {
	growth := record.Growth{At: now.Started}
	for _, a := range now.Agents {
		if len(changes.Agents) > 0 && !hasAgent(run, a.Name) {
			run.LeftOut = slices.DeleteFunc(run.LeftOut, func(l record.LeftOut) bool { return l.Agent == a.Name })
			run.Agents = append(run.Agents, a)
			growth.Agents = append(growth.Agents, a.Name)
		}
	}
	known := taskNames(run)
	for _, task := range now.Tasks {
		if len(changes.Tasks) > 0 && !known[task.Name] {
			run.Tasks = append(run.Tasks, task)
			growth.Tasks = append(growth.Tasks, task.Name)
		}
	}
	oldRepeats := run.Settings.Repeats
	if changes.Repeats != nil && *changes.Repeats > oldRepeats {
		run.Settings.Repeats, growth.Repeats = *changes.Repeats, *changes.Repeats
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
	added := plan.WithoutLeftOut(r.missingTrials(run, isNewRound), run.LeftOut)
	growth.Trials = len(added)
	run.Plan = append(run.Plan, added...)
	run.Grown = append(run.Grown, growth)
	run.Command = withFlag(run.Command, "--agents", strings.Join(changes.Agents, ","))
	run.Command = withFlag(run.Command, "--tasks", strings.Join(changes.Tasks, ","))
	if growth.Repeats > 0 {
		run.Command = withFlag(run.Command, "--repeats", fmt.Sprint(growth.Repeats))
	}
}

// missingTrials plans the trials that the run lacks. A new agent joins the rounds that a shard
// already has, and new rounds are dealt among the shards as in any plan.
func (r *runner) missingTrials(run *record.Run, isNewRound func(record.Key) bool) []record.Key {
	place := func(key record.Key) record.Key { // the ID of a trial may be one that an earlier release gave it
		key.ID = ""
		return key
	}
	planned, ours := map[record.Key]bool{}, map[record.Key]bool{}
	for _, key := range run.Plan {
		planned[place(key)], ours[key.Round()] = true, true
	}
	for _, key := range r.plan.Keys(run.Seed, run.Shard) {
		if isNewRound(key) || run.Shard == nil {
			ours[key.Round()] = true
		}
	}
	return slices.DeleteFunc(r.plan.Keys(run.Seed, nil), func(key record.Key) bool { return planned[place(key)] || !ours[key.Round()] })
}

// withFlag gives a flag of a recorded command another value, unless that is "".
func withFlag(command []string, flag, value string) []string {
	if value == "" || len(command) < 2 || command[1] != "run" {
		return command
	}
	command = slices.Clone(command)
	if i := slices.Index(command, flag); i >= 0 && i+1 < len(command) {
		command[i+1] = value
		return command
	}
	return append(command, flag, value)
}
