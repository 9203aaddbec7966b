package reports

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// Filter picks trials. A trial must match one name of each list that is not empty, in any letter case.
type Filter struct {
	Agents, Models, Tasks, Outcomes []string
}

// resolve spells the filter's names as the runs do. A name that no run has is a usage error.
func (f Filter) resolve(runs ...*record.Run) (Filter, error) {
	agents, models, tasks := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, run := range runs {
		for _, key := range run.Plan {
			agents[key.Agent], models[key.Model], tasks[key.Task] = true, true, true
		}
	}
	outcomes := table.Each(pool.Outcomes, func(o record.Outcome) string { return string(o) })
	var errs [4]error
	f.Agents, errs[0] = spellAs("agent", f.Agents, slices.Sorted(maps.Keys(agents)))
	f.Models, errs[1] = spellAs("model", f.Models, slices.Sorted(maps.Keys(models)))
	f.Tasks, errs[2] = spellAs("task", f.Tasks, slices.Sorted(maps.Keys(tasks)))
	f.Outcomes, errs[3] = spellAs("outcome", f.Outcomes, outcomes)
	return f, cmp.Or(errs[:]...)
}

func spellAs(kind string, typed, known []string) ([]string, error) {
	var names []string
	for _, name := range typed {
		found := figures.Filter(known, func(k string) bool { return strings.EqualFold(k, strings.TrimSpace(name)) })
		if found == nil {
			return nil, hint.Unknown(kind, name, known)
		}
		names = append(names, found...)
	}
	return names, nil
}

func (f Filter) allows(t *record.Trial) bool {
	among := func(names []string, name string) bool { return len(names) == 0 || slices.Contains(names, name) }
	return among(f.Agents, t.Agent) && among(f.Models, t.Model) && among(f.Tasks, t.Task) && among(f.Outcomes, string(t.Outcome))
}

// findTrial reads the trial that name stands for: its id, its folder, or a part of only one id.
func findTrial(f record.Folder, name string) (*record.Run, *record.Trial, error) {
	run, err := f.Run()
	if err != nil {
		return nil, nil, err
	}
	name = filepath.Base(strings.TrimSpace(name))
	ids := table.Each(run.Plan, func(key record.Key) string { return key.ID })
	partial := figures.Filter(ids, func(id string) bool { return strings.Contains(strings.ToLower(id), strings.ToLower(name)) })
	slices.Sort(partial)
	switch {
	case slices.Contains(ids, name):
	case len(partial) == 1:
		name = partial[0]
	case len(partial) > 1:
		return nil, nil, hint.With(hint.Usagef("%q is part of %d trials' names", name, len(partial)), "name one, such as %s; lab show %s lists them", hint.Quote(partial[0]), hint.Quote(f))
	case hint.Nearest(name, ids) != "":
		return nil, nil, hint.Unknown("trial", name, ids)
	default:
		return nil, nil, hint.With(hint.Usagef("unknown trial %q", name), "lab show %s lists the trials", hint.Quote(f))
	}
	t, _ := pool.Record(f, run.Plan[slices.Index(ids, name)])
	if t == nil {
		return nil, nil, hint.With(hint.Usagef("trial %s has not finished", name), "if the run was interrupted: lab run --resume %s", hint.Quote(f))
	}
	return run, t, nil
}
