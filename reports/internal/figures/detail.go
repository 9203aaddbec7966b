package figures

import (
	"cmp"
	"maps"
	"slices"

	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/pool"
)

// Tool sums up what one tool did and cost in a row's counted trials.
type Tool struct {
	Name string
	record.ToolUse
	Trials []*pool.Trial // those that called it

	// Prompt tokens a trial, over the trials whose tokens could be split.
	Definition, Results Figure
}

// Failures is how many calls failed, as far as their results tell.
func (t *Tool) Failures() Figure {
	if t.Judged == 0 && t.Calls > 0 {
		return Figure{}
	}
	return Figure{Value: new(float64(t.Failed)), LowerBound: t.Judged < t.Calls}
}

// Tools lists the tools that the row's agent offered or called, the most called first.
func (r *Row) Tools() []*Tool {
	tools := map[string]*Tool{}
	tool := func(name string) *Tool {
		if tools[name] == nil {
			tools[name] = &Tool{Name: name}
		}
		return tools[name]
	}
	definition, results, split, short := map[string]int64{}, map[string]int64{}, 0, false
	for _, t := range r.Counted {
		for name, use := range t.Conduct.Tools {
			sum := tool(name)
			sum.Calls, sum.Judged, sum.Failed = sum.Calls+use.Calls, sum.Judged+use.Judged, sum.Failed+use.Failed
			sum.Trials = append(sum.Trials, t)
		}
		if tokens := t.Analysis.Tokens; tokens != nil {
			split, short = split+1, short || t.Usage.LowerBound
			for name, n := range tokens.DefinitionOf {
				definition[tool(name).Name] += n
			}
			for name, n := range tokens.ResultsOf {
				results[tool(name).Name] += n
			}
		}
	}
	for name, t := range tools {
		t.Definition = Figure{Value: new(float64(definition[name])), LowerBound: short}.Over(split)
		t.Results = Figure{Value: new(float64(results[name])), LowerBound: short}.Over(split)
	}
	return slices.SortedFunc(maps.Values(tools), func(a, b *Tool) int {
		return cmp.Or(b.Calls-a.Calls, cmp.Compare(a.Name, b.Name))
	})
}

// Misses sums up a row's cache misses with one cause.
type Misses struct {
	Largest event.Miss // its Whose and Where are the cause
	Count   int
	Tokens  int64
	Seconds Figure
	Trials  []*pool.Trial
}

// Misses lists the causes of the row's cache misses, the most costly first.
func (r *Row) Misses() []*Misses {
	type cause struct{ whose, where string }
	found := map[cause]*Misses{}
	var list []*Misses
	for _, t := range r.Counted {
		for _, miss := range t.Analysis.Misses {
			key := cause{miss.Whose, miss.Where}
			if found[key] == nil {
				found[key] = &Misses{Largest: miss}
				list = append(list, found[key])
			}
			if found[key].add(t, miss); len(r.Timings) > 1 {
				found[key].Seconds = Figure{} // seconds of different hardware do not add up
			}
		}
	}
	slices.SortStableFunc(list, func(a, b *Misses) int { return cmp.Compare(b.Tokens, a.Tokens) })
	return list
}

func (m *Misses) add(t *pool.Trial, miss event.Miss) {
	m.Count, m.Tokens = m.Count+1, m.Tokens+miss.Tokens
	if miss.Tokens > m.Largest.Tokens {
		m.Largest = miss
	}
	switch {
	case miss.Seconds == nil:
		m.Seconds.LowerBound = true
	case m.Seconds.Value == nil:
		m.Seconds.Value = new(*miss.Seconds)
	default:
		*m.Seconds.Value += *miss.Seconds
	}
	if len(m.Trials) == 0 || m.Trials[len(m.Trials)-1] != t {
		m.Trials = append(m.Trials, t)
	}
}

// Roles names the roles of the row's agent, if it has several.
func (r *Row) Roles() []string {
	roles := map[string]bool{}
	for _, t := range r.Counted {
		for role := range t.Roles {
			roles[role] = true
		}
	}
	return slices.Sorted(maps.Keys(roles))
}
