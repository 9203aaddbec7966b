package figures

import (
	"math"
	"slices"

	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/pool"
	"lab/reports/internal/stats"
)

// Figure is a measured number. The zero Figure is unknown.
type Figure struct {
	Value      *float64
	LowerBound bool // some count behind it is missing, so the truth may be larger
	Interval   *stats.Interval
}

// Exact reports whether the figure is known in full.
func (f Figure) Exact() bool { return f.Value != nil && !f.LowerBound }

// Over divides the figure by n. Over 0 it is unknown.
func (f Figure) Over(n int) Figure {
	if f.Value == nil || n == 0 {
		return Figure{}
	}
	return Figure{Value: new(*f.Value / float64(n)), LowerBound: f.LowerBound}
}

// Measure reads one figure from a trial.
type Measure func(*pool.Trial) Figure

// Seconds is a trial's time.
func Seconds(t *pool.Trial) Figure { return Figure{Value: t.WallSeconds} }

// Tokens is a trial's prompt and output tokens.
func Tokens(t *pool.Trial) Figure {
	return Counted(t.Usage, t.Usage.PromptTokens, t.Usage.OutputTokens)
}

// Processed is the tokens that the server worked on: all but the cached ones.
func Processed(t *pool.Trial) Figure {
	f := Tokens(t)
	if t.Usage.Requests == 0 {
		return f
	}
	if t.Usage.PromptTokens == nil || t.Usage.CachedTokens == nil {
		return Figure{}
	}
	*f.Value -= float64(*t.Usage.CachedTokens)
	return f
}

// PeakContext is the size of a trial's largest exchange.
func PeakContext(t *pool.Trial) Figure { return Counted(t.Usage, t.Usage.PeakContext) }

// Requests is how often a trial called the model.
func Requests(t *pool.Trial) Figure { return Figure{Value: new(float64(t.Usage.Requests))} }

// Cost is what a trial's tokens cost.
func Cost(t *pool.Trial) Figure { return Figure{Value: t.Cost, LowerBound: t.Usage.LowerBound} }

// Passed is 1 for a pass, and else 0.
func Passed(t *pool.Trial) Figure {
	if t.Outcome == record.Pass {
		return Figure{Value: new(1.0)}
	}
	return Figure{Value: new(0.0)}
}

// TrialReuse is the cache reuse of one trial.
func TrialReuse(t *pool.Trial) Figure { return Reuse([]*pool.Trial{t}) }

// Counted adds some of u's counts. Without a request they are all 0.
func Counted(u event.Usage, counts ...*int64) Figure {
	sum, known := 0.0, 0
	for _, n := range counts {
		if n != nil {
			sum, known = sum+float64(*n), known+1
		}
	}
	switch {
	case known == 0 && u.Requests == 0:
		return Figure{Value: &sum}
	case known == 0:
		return Figure{}
	default:
		return Figure{Value: &sum, LowerBound: u.LowerBound || known < len(counts)}
	}
}

// Sum adds a measure over trials. A trial without it makes the sum a lower bound.
func Sum(trials []*pool.Trial, measure Measure) Figure {
	sum, known, short := 0.0, false, false
	for _, t := range trials {
		f := measure(t)
		if f.Value != nil {
			sum, known = sum+*f.Value, true
		}
		short = short || !f.Exact()
	}
	if !known || short && sum == 0 {
		return Figure{}
	}
	return Figure{Value: &sum, LowerBound: short}
}

// Median is the median of a measure. Where a trial's figure is missing or short,
// the median is a lower bound, unless no value of that figure could move it.
func Median(trials []*pool.Trial, measure Measure) Figure {
	if len(trials) == 0 {
		return Figure{}
	}
	least, most := make([]float64, len(trials)), make([]float64, len(trials))
	for i, t := range trials {
		f := measure(t)
		if f.Value != nil {
			least[i] = *f.Value
		}
		if most[i] = least[i]; !f.Exact() {
			most[i] = math.Inf(1)
		}
	}
	median := stats.Median(least)
	short := median != stats.Median(most)
	if short && median == 0 {
		return Figure{}
	}
	return Figure{Value: &median, LowerBound: short}
}

// medianWithInterval adds the bootstrap interval to an exact median of trials that all have the measure.
func medianWithInterval(trials []*pool.Trial, measure Measure) Figure {
	f := Median(trials, measure)
	if !f.Exact() || slices.ContainsFunc(trials, func(t *pool.Trial) bool { return !measure(t).Exact() }) {
		return f
	}
	var tasks [][]float64
	for _, group := range Group(trials, func(t *pool.Trial) string { return t.Task }) {
		tasks = append(tasks, Values(group, measure))
	}
	f.Interval = stats.MedianInterval(tasks)
	return f
}

// Values lists a measure of the trials where it is exact.
func Values(trials []*pool.Trial, measure Measure) []float64 {
	var values []float64
	for _, t := range trials {
		if f := measure(t); f.Exact() {
			values = append(values, *f.Value)
		}
	}
	return values
}

// Reuse is cached tokens over prompt tokens, in the trials that have both counts.
func Reuse(trials []*pool.Trial) Figure {
	return shareOfPrompts(trials, func(t *pool.Trial) *int64 { return t.Usage.CachedTokens })
}

// PossibleReuse is what Reuse would be with a perfect cache.
func PossibleReuse(trials []*pool.Trial) Figure {
	return shareOfPrompts(trials, func(t *pool.Trial) *int64 { return t.Analysis.PossibleCached })
}

func shareOfPrompts(trials []*pool.Trial, part func(*pool.Trial) *int64) Figure {
	var some, all int64
	for _, t := range trials {
		if n := part(t); n != nil && t.Usage.PromptTokens != nil {
			some, all = some+*n, all+*t.Usage.PromptTokens
		}
	}
	if all == 0 {
		return Figure{}
	}
	return Figure{Value: new(float64(some) / float64(all))}
}
