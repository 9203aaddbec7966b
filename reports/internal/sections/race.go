package sections

import (
	"cmp"
	"fmt"
	"slices"

	"lab/lab/race"
	"lab/lab/record"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

var raceEnds = map[string]string{
	"":                 "The race has not ended, and has run %s.",
	record.LeaderKnown: "The race ended after %s, because no other agent is likely to be the best.",
	record.TooClose:    "The race ended after %s, because no other agent is likely to be more than 5 points better than the leader.",
	record.OutOfTime:   "The race ended after %s, because its time ran out.",
	record.OutOfTrials: "The race ended after %s, because the agents that were left had run all their tasks.",
}

// race gives a race's answer in words.
func (r report) race() table.Section {
	s := table.Section{ID: "race", Title: "The race"}
	rows := slices.DeleteFunc(slices.Clone(r.rows), func(row *figures.Row) bool { return row.Place == nil || len(row.Counted) == 0 })
	if len(rows) == 0 {
		return s
	}
	slices.SortStableFunc(rows, func(a, b *figures.Row) int { return cmp.Compare(b.Place.Rate, a.Place.Rate) })
	leader := rows[0]
	contenders := slices.DeleteFunc(slices.Clone(rows), func(row *figures.Row) bool { return row != leader && !row.Place.Contends })
	end := ""
	for _, run := range r.Runs {
		if run.Kind == record.KindRace {
			end = run.End()
		}
	}
	s.Notes = slices.DeleteFunc([]string{
		fmt.Sprintf("%s leads. It would pass about %s of these tasks, and probably from %s.",
			r.name(leader), table.Percent(leader.Place.Rate), interval(leader.PassRate, table.Percent)),
		r.contenders(contenders[1:]), r.raceFinding(leader), r.thriftiest(contenders), r.dropped(),
		fmt.Sprintf(raceEnds[end], table.Plural(len(r.Trials), "trial")), r.outlook(end),
	}, func(sentence string) bool { return sentence == "" })
	return s
}

func (r report) contenders(rows []*figures.Row) string {
	names := table.Each(rows, func(row *figures.Row) string {
		return fmt.Sprintf("%s (about %s)", r.name(row), table.Percent(row.Place.Rate))
	})
	for _, row := range r.rows {
		if len(row.Trials) == 0 {
			names = append(names, r.name(row)+" (no trial yet)")
		}
	}
	if names == nil {
		return ""
	}
	return table.List(names) + " could still be the best."
}

func (r report) contestant(c record.Contestant) string {
	return r.name(&figures.Row{Agent: record.Agent{Name: c.Agent}, Model: record.Model{Name: c.Model}})
}

func (r report) raceFinding(leader *figures.Row) string {
	names := table.Each(leader.Place.Beats, r.contestant)
	if names == nil {
		return "No difference in passes is certain enough to be a finding."
	}
	return fmt.Sprintf("%s passes more than %s. This finding takes into account that lab looked at the results after every trial.", r.name(leader), table.List(names))
}

// thriftiest compares those that could be the best, on the tasks that all of them passed.
func (r report) thriftiest(rows []*figures.Row) string {
	for ; len(rows) > 1; rows = rows[:len(rows)-1] { // the last ones have run the fewest tasks
		shared := func(t *pool.Trial) bool {
			return t.Passed() && !slices.ContainsFunc(rows, func(row *figures.Row) bool { return !slices.ContainsFunc(row.ByTask[t.Task], (*pool.Trial).Passed) })
		}
		tasks := len(figures.By(figures.Filter(rows[0].Counted, shared), pool.TaskOf))
		if tasks < 3 {
			continue
		}
		var parts []string
		for _, aspect := range []figures.Aspect{figures.OnTime, figures.OnTokens} {
			if part := r.least(rows, aspect, shared); part != "" {
				parts = append(parts, part)
			}
		}
		if parts == nil {
			return ""
		}
		return fmt.Sprintf("On the %s that %s all passed, %s. These medians only describe this run. A difference may be chance, unless it is listed as a finding.",
			table.Plural(tasks, "task"), table.List(table.Each(rows, r.name)), table.List(parts))
	}
	return ""
}

// least names the row with the lowest median of some trials, or gives "" if none is the lowest or a median is unknown.
func (r report) least(rows []*figures.Row, aspect figures.Aspect, keep func(*pool.Trial) bool) string {
	d, medians := aspect.Definition(), map[*figures.Row]float64{}
	for _, row := range rows {
		f := d.Over(figures.Filter(row.Counted, keep))
		if !f.Exact() || !aspect.Fair(row) {
			return ""
		}
		medians[row] = *f.Value
	}
	sorted := slices.SortedStableFunc(slices.Values(rows), func(a, b *figures.Row) int { return cmp.Compare(medians[a], medians[b]) })
	first, second := d.Unit(medians[sorted[0]]), d.Unit(medians[sorted[1]])
	if first == second {
		return ""
	}
	verb := map[figures.Aspect]string{figures.OnTime: "was the fastest", figures.OnTokens: "used the fewest tokens"}[aspect]
	return fmt.Sprintf("%s %s (%s, against %s for the next)", r.name(sorted[0]), verb, first, second)
}

func (r report) dropped() string {
	after := map[record.Contestant]int{}
	for _, run := range r.Runs {
		for _, d := range run.Decisions {
			for _, c := range d.Dropped {
				after[c] = d.After
			}
		}
	}
	rows := slices.DeleteFunc(slices.Clone(r.rows), func(row *figures.Row) bool { return row.Place == nil || !row.Place.Dropped })
	slices.SortStableFunc(rows, func(a, b *figures.Row) int { return after[a.Place.Contestant] - after[b.Place.Contestant] })
	names := table.Each(rows, func(row *figures.Row) string {
		return fmt.Sprintf("%s after trial %d", r.name(row), after[row.Place.Contestant])
	})
	if names == nil {
		return ""
	}
	return "lab dropped " + table.List(names) + ". Dropping an agent that is unlikely to win saves time, but does not prove that it is worse."
}

func (r report) outlook(end string) string {
	if end == record.LeaderKnown || end == record.TooClose {
		return ""
	}
	trials, seconds, enough := figures.Race(r.Pool).Outlook()
	if trials == 0 {
		return ""
	}
	next := "lab run --resume DIR --for DURATION goes on."
	if !enough {
		next = "The plan does not have that many: lab run --resume DIR takes more --repeats or --tasks."
	}
	return fmt.Sprintf("If the gaps stay as they are, about %s, or %s, would show that the leader is within %.0f points of the best. %s",
		table.Plural(trials, "more trial"), duration(seconds), 100*race.Margin, next)
}

func duration(seconds float64) string {
	switch {
	case seconds < 100:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds < 100*60:
		return fmt.Sprintf("%.0f min", seconds/60)
	}
	return fmt.Sprintf("%.1f h", seconds/3600)
}
