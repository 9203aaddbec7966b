package sheets

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// firstColumns are the columns of summary.csv whose places scripts rely on. Any other follows them.
var firstColumns = strings.Fields(`
	agent model passed trials median_seconds median_tokens cache_reuse online_trials
	online_agent_trials online_task_trials online_unknown_trials watched_trials leaked
	timeouts incompatible errors unfinished
	pass_rate pass_rate_low pass_rate_high tasks_always_passed tasks_repeated
	median_seconds_low median_seconds_high median_tokens_low median_tokens_high
	tokens_per_solved median_processed_tokens median_peak_context median_requests possible_reuse
	cost_per_trial cost_per_solved lower_bounds cold_cache machine version privacy note`)

// Summary is summary.csv: the columns' names, then a line for each agent and model.
func Summary(p *pool.Pool, boards []*figures.Board) [][]string {
	columns := slices.Clone(firstColumns)
	for _, d := range figures.All {
		columns = table.Once(columns, d.Column)
	}
	columns = append(columns, "unread")
	lines := [][]string{columns}
	for _, r := range figures.Rows(boards) {
		cells := summary(p, r)
		lines = append(lines, table.Each(columns, func(column string) string { return cells[column] }))
	}
	return lines
}

// summary has a row's cells by column. It lacks those that are unknown.
func summary(p *pool.Pool, r *figures.Row) map[string]string {
	machines := table.Each(r.Timings, func(t figures.Timing) string { return pool.MachineName(t.Machine) })
	always := r.AlwaysPassed()
	cells := map[string]string{
		"agent":          words(r.Agent.Name).Cell(),
		"model":          words(r.Model.Name).Cell(),
		"passed":         strconv.Itoa(r.Passed),
		"trials":         strconv.Itoa(len(r.Counted)),
		"watched_trials": strconv.Itoa(r.Online.Watched),
		"leaked":         list(slices.Sorted(maps.Keys(r.Online.Leaked))).Cell(),
		"unread":         words(r.Online.Unread.String()).Cell(),
		"timeouts":       strconv.Itoa(r.Outcomes[record.Timeout]),
		"incompatible":   strconv.Itoa(r.Outcomes[record.Incompatible]),
		"errors":         strconv.Itoa(r.Outcomes[record.Error]),
		"unfinished":     strconv.Itoa(r.Planned - len(r.Trials)),
		"tasks_repeated": strconv.Itoa(always.Of),
		"cold_cache":     strconv.FormatBool(r.Model.ColdCache),
		"machine":        list(machines).Cell(),
		"version":        words(r.Agent.Version).Cell(),
		"privacy":        words(r.Agent.Privacy).Cell(),
		"note":           summaryNote(p, r).Cell(),
	}
	if p.Raced() && !slices.ContainsFunc(p.Runs, (*pool.Run).Unfinished) {
		cells["unfinished"] = "0"
	}
	if always.Of > 0 {
		cells["tasks_always_passed"] = strconv.Itoa(always.Passed)
	}
	if o := r.Online; o.Watched > 0 {
		cells["online_trials"] = strconv.Itoa(o.Tried)
		cells["online_agent_trials"] = strconv.Itoa(o.ByOrigin[event.OriginAgent])
		cells["online_task_trials"] = strconv.Itoa(o.ByOrigin[event.OriginTask])
		cells["online_unknown_trials"] = strconv.Itoa(o.ByOrigin[event.OriginUnknown])
	}
	addFigures(cells, r)
	return cells
}

func addFigures(cells map[string]string, r *figures.Row) {
	var bounds []string
	for _, d := range figures.All {
		f := r.Figure(d)
		if f.Value == nil {
			continue
		}
		cells[d.Column] = number(*f.Value)
		if f.LowerBound {
			bounds = append(bounds, d.Column)
		}
		if f.Interval != nil {
			cells[d.Column+"_low"] = number(f.Interval.Low)
			cells[d.Column+"_high"] = number(f.Interval.High)
		}
	}
	cells["lower_bounds"] = list(bounds).Cell()
}

func summaryNote(p *pool.Pool, r *figures.Row) words {
	notes := append([]string{string(note(r.Model))}, p.Missing...)
	if r.Place != nil {
		notes = append(notes, "In a race, pass_rate is an estimate over all tasks, and does not equal passed divided by trials.")
	}
	if r.Agent.Untried {
		notes = append(notes, "The profile is untried.")
	}
	if len(r.Timings) > 1 {
		notes = append(notes, "Times from different machines are not pooled: see trials.csv.")
	}
	return words(strings.TrimSpace(strings.Join(notes, " ")))
}

func number(v float64) string { return strconv.FormatFloat(*round(&v), 'f', -1, 64) }
