package sections

import (
	"fmt"
	"maps"
	"slices"

	"lab/internal/plain"
	"lab/lab/judge"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// controls names the tasks that failed a control, and counts those whose fails nothing vouches for.
func (r report) controls() table.Section {
	s := table.Section{ID: "controls", Title: "Controls"}
	var unproved []string
	for _, run := range r.Runs {
		for _, name := range slices.Sorted(maps.Keys(run.Controls)) {
			if c := run.Controls[name]; judge.Unsound(c) != "" {
				s.Notes = table.Once(s.Notes, plain.Line("The task "+name+" does not count: "+judge.Unsound(c), fileReason))
			} else if c.Solution == nil && !c.StartPasses {
				unproved = figures.Insert(unproved, name)
			}
		}
	}
	trials := figures.By(r.Trials, pool.TaskOf)
	unproved = figures.Filter(unproved, func(name string) bool { return trials[name] != nil })
	unsolved := figures.Filter(unproved, func(name string) bool { return !slices.ContainsFunc(trials[name], (*pool.Trial).Passed) })
	if len(unsolved) > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("For %s, lab could not grade a solution, because there is none or it needs the network. "+
			"Nobody passed %d of these (%s), so nothing shows that they can be passed.", table.Plural(len(unproved), "task"), len(unsolved), table.Some(unsolved)))
	}
	return s
}
