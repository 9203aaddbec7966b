package compare

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/lab/record"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// A Requirement bounds one figure of every agent in a run. It needs no baseline.
type Requirement struct {
	aspect figures.Aspect
	bound  float64
}

var requirementNames = map[string]figures.Aspect{
	"min-passes": figures.OnPasses, "max-time": figures.OnTime, "max-tokens": figures.OnTokens, "min-cache": figures.OnCache,
}

// ParseRequirements reads rules such as "min-passes=80%" and "max-tokens=50000".
func ParseRequirements(rules []string) (all []Requirement, err error) {
	for _, rule := range rules {
		name, value, _ := strings.Cut(strings.ToLower(strings.Join(strings.Fields(rule), "")), "=")
		aspect, known := requirementNames[name]
		if !known {
			return nil, hint.Unknown("--require rule", name, slices.Sorted(maps.Keys(requirementNames)))
		}
		bound, ok := parseBound(aspect, value)
		if !ok {
			return nil, hint.With(hint.Usagef("cannot read --require %s", rule), "write min-passes=80%%, max-time=90s, max-tokens=50000 or min-cache=50%%")
		}
		all = append(all, Requirement{aspect, bound})
	}
	return all, nil
}

func parseBound(aspect figures.Aspect, text string) (bound float64, ok bool) {
	if aspect == figures.OnTime {
		var d userfile.Duration
		err := d.UnmarshalText([]byte(text))
		return d.Seconds(), err == nil && d.Duration > 0
	}
	number, isPercent := strings.CutSuffix(text, "%")
	bound, err := strconv.ParseFloat(number, 64)
	if aspect == figures.OnTokens {
		return bound, err == nil && !isPercent && bound > 0 && !math.IsInf(bound, 0)
	}
	return bound / 100, err == nil && isPercent && bound >= 0 && bound <= 100
}

// Require returns a failed check if some agent misses a requirement, and a usage error if the evidence cannot tell.
func Require(p *pool.Pool, boards []*figures.Board, requirements []Requirement) error {
	if len(requirements) == 0 {
		return nil
	}
	var failed []string
	unjudged := slices.Clone(p.Missing)
	if len(boards) == 0 {
		return hint.Usagef("--require cannot judge a run without trials")
	}
	for _, run := range p.Runs {
		for _, l := range run.LeftOut {
			unjudged = append(unjudged, l.Agent+" (it was left out)")
		}
	}
	for _, row := range figures.Rows(boards) {
		for _, r := range requirements {
			name := figureNames[r.aspect] + " of " + row.Agent.Name
			switch missed, doubt := r.check(row); {
			case missed != "":
				failed = append(failed, name+" ("+missed+")")
			case doubt != "":
				unjudged = append(unjudged, name+" ("+doubt+")")
			}
		}
	}
	switch {
	case failed != nil:
		return hint.Check(errors.New("a requirement is not met: " + strings.Join(failed, "; ")))
	case len(unjudged) > 0:
		return hint.Usagef("--require cannot judge %s", table.Some(unjudged))
	}
	return nil
}

func (r Requirement) check(row *figures.Row) (missed, doubt string) {
	d, doubt := r.aspect.Definition(), incomplete(row)
	f := row.Figure(d)
	if refused := row.Outcomes[record.Incompatible]; r.aspect == figures.OnPasses && refused > 0 {
		f = figures.Figure{Value: new(float64(row.Passed) / float64(len(row.Counted)+refused))}
	}
	switch {
	case doubt != "":
		return "", doubt
	case f.Value == nil:
		return "", "the figure is unknown"
	case r.aspect.LessIsBetter() && *f.Value > r.bound:
		return fmt.Sprintf("%s, and at most %s is allowed", d.Unit(*f.Value), d.Unit(r.bound)), ""
	case !r.aspect.LessIsBetter() && *f.Value < r.bound-1e-12:
		return fmt.Sprintf("%s, and at least %s is needed", d.Unit(*f.Value), d.Unit(r.bound)), ""
	case r.aspect == figures.OnPasses:
	case row.Passed == 0:
		return "", "it passed no task"
	case slices.ContainsFunc(row.Trials, (*pool.Trial).DiedEarly):
		return "", "it died early in some trial"
	case !r.aspect.Fair(row):
		return "", "the cache was not emptied"
	case slices.ContainsFunc(row.Counted, func(t *pool.Trial) bool { return !r.aspect.Whole(t) }):
		return "", "counts are missing"
	}
	return "", ""
}
