package page

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"lab/internal/plain"
	"lab/reports/internal/evidence"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// trialTable lists every trial, in the pool's order. The script picks the rows that a link asks for.
func trialTable(p *pool.Pool) *grid {
	t := table.New("Trial", "Outcome", ">Time", ">Tokens", ">Attempts and look-ups", "Why")
	for _, trial := range p.Trials {
		v := evidence.Summarize(trial)
		name := table.Cell{Text: trial.Agent + " · " + trial.Task, Detail: whichTrial(trial, p), Trials: []int{trial.Index}}
		t.Add(name, v.Outcome, v.Time, v.Tokens, v.Attempts, remarks(trial, v.Why.Text))
	}
	return gridOf(t, "Trials")
}

// remarks has a trial's leak first, since a trial that leaked may well have passed.
func remarks(t *pool.Trial, labels string) table.Cell {
	var c table.Cell
	var parts []string
	if leaked := t.Network.Leaked; len(leaked) > 0 {
		parts, c.Tone = append(parts, "leaked "+table.List(leaked)), table.Bad
	}
	for _, text := range []string{t.Network.Unread.Short(), t.Reason, labels} {
		if text = plain.Line(text, 160); text != "" && !slices.Contains(parts, text) {
			parts = append(parts, text)
		}
	}
	c.Text = strings.Join(parts, "; ")
	return c
}

// trialIndex is JSON with each trial's lasting name, and what the list can be filtered by.
// Where runs share an id, the oldest keeps it, so that adding a run breaks no link.
func trialIndex(p *pool.Pool) string {
	index, taken := []map[string]string{}, map[string]bool{}
	for _, t := range p.Trials {
		key := t.ID
		if taken[key] {
			key += fmt.Sprint("~", t.Run.Started.UnixMilli())
		}
		taken[key] = true
		index = append(index, map[string]string{
			"key": plain.Text(key), "agent": plain.Text(t.Agent), "model": plain.Text(t.Model), "task": plain.Text(t.Task),
			"outcome": plain.Text(string(t.Outcome)), "repeat": strconv.Itoa(t.Repeat),
		})
	}
	data, _ := json.Marshal(index) // plain data
	return string(data)
}

// whichTrial tells apart the trials of one agent on one task.
func whichTrial(t *pool.Trial, p *pool.Pool) string {
	var words []string
	if len(p.Models) > 1 {
		words = append(words, t.Model)
	}
	if t.Repeat > 1 || t.Run.Settings.Repeats > 1 {
		words = append(words, fmt.Sprint("repeat ", t.Repeat))
	}
	if t.Label != "" {
		words = append(words, t.Label)
	}
	if len(p.Runs) > 1 {
		words = append(words, fmt.Sprint("run ", t.Run.Number))
	}
	return strings.Join(words, ", ")
}

// link is the address of some trials, such as #trials=0-4,9.
func link(trials []int) string {
	sorted := slices.Compact(slices.Sorted(slices.Values(trials)))
	var spans []string
	for first := 0; first < len(sorted); {
		last := first
		for last+1 < len(sorted) && sorted[last+1] == sorted[last]+1 {
			last++
		}
		span := strconv.Itoa(sorted[first])
		if last > first {
			span += "-" + strconv.Itoa(sorted[last])
		}
		spans, first = append(spans, span), last+1
	}
	return "#trials=" + strings.Join(spans, ",")
}
