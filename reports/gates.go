package reports

import (
	"fmt"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/reports/internal/audit"
	"lab/reports/internal/compare"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
)

// Gate returns an error if the run misses what its kind asks: no trial that ended in an error,
// in an audit only the expected destinations, and in a check no agent that fails.
func (r *Report) Gate() error { return r.gate() }

func (r *Report) brokenTrials() error {
	run := r.pool.Runs[0]
	broken := figures.Count(r.pool.Trials, func(t *pool.Trial) bool { return t.Outcome == record.Error })
	if broken == 0 {
		return nil
	}
	return hint.With(fmt.Errorf("%d of %d trials ended in an error", broken, len(run.Plan)),
		"run them again with: lab run --resume %s --retry-errors", hint.Quote(run.Folder()))
}

// CheckExpect returns an error if a line of the file is not a destination, perhaps followed by a privacy level.
func CheckExpect(expect record.Expect) error {
	_, err := audit.ParseExpected(expect.File, expect.Text)
	return err
}

// Requirements are bounds on the figures of a run, which need no other run to compare with.
type Requirements struct{ list []compare.Requirement }

// ParseRequirements reads rules such as "min-passes=80%", "max-time=90s", "max-tokens=50000" and "min-cache=50%".
func ParseRequirements(rules ...string) (Requirements, error) {
	list, err := compare.ParseRequirements(rules)
	return Requirements{list}, err
}

// Fit returns a usage error if there are requirements, and no run of that kind can be held to them.
func (q Requirements) Fit(k record.Kind) error {
	if len(q.list) == 0 || kinds[k].rates {
		return nil
	}
	return hint.With(hint.Usagef("--require cannot judge %s, which has no plain pass rates", kinds[k].name), "leave out --require")
}

// Check returns an error if some agent misses a requirement, or if the evidence cannot tell.
func (r *Report) Check(required Requirements) error {
	for _, run := range r.pool.Runs {
		if err := required.Fit(run.Kind); err != nil {
			return err
		}
	}
	return compare.Require(r.pool, r.boards, required.list)
}
