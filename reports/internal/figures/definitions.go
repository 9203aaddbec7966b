package figures

import (
	"slices"
	"strconv"

	"lab/internal/plain"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// Definition is all that the reports know of one figure. To add a figure, define
// it here and put it in Main or Detailed: it then has a column in that table and
// in summary.csv, and the notes explain where it is unknown.
type Definition struct {
	Title     string
	Column    string               // in summary.csv
	Unit      func(float64) string // writes a value with its unit
	Measure   Measure              // reads one trial, and says why if it cannot
	Aggregate func([]*pool.Trial, Measure) Figure
	NeedsCold bool // it is unfair if trials can find each other's prompts in the server's cache
}

// Over is the figure of some trials together.
func (d *Definition) Over(trials []*pool.Trial) Figure { return d.Aggregate(trials, d.Measure) }

// The figures.
var (
	PassRate = &Definition{Title: "Passed", Column: "pass_rate", Unit: table.Percent,
		Measure: Passed, Aggregate: Mean}
	MedianTime = &Definition{Title: "Median time", Column: "median_seconds", Unit: plain.Seconds,
		Measure: Seconds, Aggregate: medianOnOneMachine, NeedsCold: true}
	MedianTokens = &Definition{Title: "Median tokens", Column: "median_tokens", Unit: table.Count,
		Measure: Tokens, Aggregate: Median}
	CacheReuse = &Definition{Title: "Cache reuse", Column: "cache_reuse", Unit: table.Percent,
		Measure: TrialReuse, Aggregate: weightedByPrompt, NeedsCold: true}

	TokensPerSolved = &Definition{Title: "Tokens per solved task", Column: "tokens_per_solved", Unit: table.Count,
		Measure: Tokens, Aggregate: perPass}
	MedianProcessed = &Definition{Title: "Median tokens processed", Column: "median_processed_tokens", Unit: table.Count,
		Measure: Processed, Aggregate: Median}
	MedianPeakContext = &Definition{Title: "Median peak context", Column: "median_peak_context", Unit: table.Count,
		Measure: PeakContext, Aggregate: Median}
	MedianRequests = &Definition{Title: "Median requests", Column: "median_requests", Unit: allDigits,
		Measure: Requests, Aggregate: Median}
	PossibleReuse = &Definition{Title: "Possible reuse", Column: "possible_reuse", Unit: table.Percent,
		Measure: possibleReuse, Aggregate: weightedByPrompt}

	CostPerTrial = &Definition{Title: "Per trial", Column: "cost_per_trial", Unit: table.Money,
		Measure: Cost, Aggregate: Mean}
	CostPerSolved = &Definition{Title: "Per solved task", Column: "cost_per_solved", Unit: table.Money,
		Measure: Cost, Aggregate: perPass}
)

// The figures of each table, in the order of its columns.
var (
	Main     = []*Definition{PassRate, MedianTime, MedianTokens, CacheReuse}
	Detailed = []*Definition{TokensPerSolved, MedianProcessed, MedianPeakContext, MedianRequests, CacheReuse, PossibleReuse}
	Costs    = []*Definition{CostPerTrial, CostPerSolved}
	All      = slices.Concat(Main, Detailed, Costs)
)

// Figure is one figure of the row's counted trials, with its interval if it has one.
func (r *Row) Figure(d *Definition) Figure {
	switch d {
	case PassRate:
		return r.PassRate
	case MedianTime:
		return r.Seconds
	case MedianTokens:
		return r.Tokens
	default:
		return d.Over(r.Counted)
	}
}

func allDigits(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }
