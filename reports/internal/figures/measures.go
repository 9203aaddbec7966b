package figures

import (
	"strings"

	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/pool"
)

// Measure reads one figure from a trial.
type Measure func(*pool.Trial) Figure

// Reason says why a trial's figure is unknown or a lower bound. It is a sentence
// for the report's notes, in which %s stands for the trials that it is true of.
type Reason string

const (
	noTime        Reason = "The time of %s was not recorded."
	neverCalled   Reason = "The model was never called in %s: they count as 0 tokens, and have no cache reuse."
	noCounts      Reason = "No reply gave token counts in %s, so their tokens and cache reuse are unknown."
	someCounts    Reason = "Some request has no token counts in %s. Their tokens are lower bounds, and their cache reuse is that of the other requests."
	noCacheCounts Reason = "The server gave no cache counts in %s, so their cache reuse is unknown."
)

// Passed is 1 for a pass, and else 0.
func Passed(t *pool.Trial) Figure {
	if t.Outcome == record.Pass {
		return Figure{Value: new(1.0)}
	}
	return Figure{Value: new(0.0)}
}

// Seconds is a trial's time.
func Seconds(t *pool.Trial) Figure {
	if t.WallSeconds == nil {
		return Figure{Why: noTime}
	}
	return Figure{Value: t.WallSeconds}
}

// Tokens is a trial's prompt and output tokens.
func Tokens(t *pool.Trial) Figure {
	f := Counted(t.Usage, t.Usage.PromptTokens, t.Usage.OutputTokens)
	if f.Value == nil {
		f.Why = noCounts
	} else if f.LowerBound {
		f.Why = someCounts
	}
	if doubt := t.Usage.Doubt; doubt != "" && !f.Exact() {
		f.Why = Reason("In %s, " + strings.ReplaceAll(doubt, "%", "%%") + ", so their tokens and cost are lower bounds or unknown.")
	}
	return f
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

// TrialReuse is the share of a trial's prompt tokens that came from the cache.
func TrialReuse(t *pool.Trial) Figure {
	f := shareOfPrompts(t, t.Usage.CachedTokens)
	if t.Usage.Requests == 0 {
		f.Why = neverCalled
	} else if t.Usage.PromptTokens != nil && t.Usage.CachedTokens == nil {
		f.Why = noCacheCounts
	}
	return f
}

// possibleReuse is what TrialReuse would be with a perfect cache.
func possibleReuse(t *pool.Trial) Figure { return shareOfPrompts(t, t.Analysis.PossibleCached) }

func shareOfPrompts(t *pool.Trial, part *int64) Figure {
	all := t.Usage.PromptTokens
	if part == nil || all == nil || *all == 0 {
		return Figure{}
	}
	return Figure{Value: new(float64(*part) / float64(*all))}
}

// Counted adds some of u's counts. Without a request they are all 0.
func Counted(u event.Usage, counts ...*int64) Figure {
	sum, known := 0.0, 0
	for _, n := range counts {
		if n != nil {
			sum += float64(*n)
			known++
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
