// Package figures computes what the reports show. It lays out no table.
package figures

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"

	"lab/lab/race"
	"lab/lab/record"
	"lab/reports/internal/pool"
	"lab/reports/internal/stats"
)

// Board is the comparison of the agents on one model.
type Board struct {
	Model    record.Model
	Rows     []*Row // best first; in a rehearsal, in the order in which they were asked for
	Machines []int  // the hardware that its timed trials ran on
}

// Row sums up the trials of one agent on one model.
type Row struct {
	Agent     record.Agent
	Model     record.Model
	Planned   int
	PlannedOf map[string]int           // by task
	Trials    []*pool.Trial            // all that finished
	Counted   []*pool.Trial            // those in the pass rate and the medians
	ByTask    map[string][]*pool.Trial // Counted, by task

	Outcomes map[record.Outcome]int
	Passed   int
	PassRate Figure      // in a race, the estimate over all tasks
	Place    *race.Place // nil unless the pool holds a race
	Seconds  Figure      // the median; unknown if the trials ran on different hardware
	Timings  []Timing
	Tokens   Figure // the median
	Reuse    Figure
	Online   Online
}

// Timing is the median time of a row's trials on one machine.
type Timing struct {
	Machine int
	Trials  []*pool.Trial
	Seconds Figure
}

// Boards sums up a pool: one board a model.
func Boards(p *pool.Pool) []*Board {
	type pair struct{ agent, model string }
	planned, trials := map[pair]map[string]int{}, map[pair][]*pool.Trial{}
	for _, run := range p.Runs {
		for _, key := range run.Plan {
			row := pair{key.Agent, key.Model}
			if planned[row] == nil {
				planned[row] = map[string]int{}
			}
			planned[row][key.Task]++
		}
	}
	for _, t := range p.Trials {
		key := pair{t.Agent, t.Model}
		trials[key] = append(trials[key], t)
	}
	places := map[pair]*race.Place{}
	if p.Raced() {
		for _, place := range Race(p).Standings() {
			places[pair{place.Agent, place.Model}] = &place
		}
	}
	var boards []*Board
	for _, model := range p.Models {
		b := &Board{Model: model}
		for _, agent := range p.Agents {
			if key := (pair{agent.Name, model.Name}); planned[key] != nil {
				row := &Row{Agent: agent, Model: model, PlannedOf: planned[key], Trials: trials[key], Place: places[key]}
				row.sum()
				b.Rows = append(b.Rows, row)
				for _, timing := range row.Timings {
					b.Machines = append(b.Machines, timing.Machine)
				}
			}
		}
		slices.Sort(b.Machines)
		b.Machines = slices.Compact(b.Machines)
		if !model.Rehearsal || p.Raced() {
			b.rank()
		}
		if len(b.Rows) > 0 {
			boards = append(boards, b)
		}
	}
	return boards
}

// Race gives all trials of a pool to one race.
func Race(p *pool.Pool) *race.Race {
	var plan []record.Key
	var decisions []record.Decision
	for _, run := range p.Runs {
		plan = append(plan, run.Plan...)
		decisions = append(decisions, run.Decisions...)
	}
	r := race.New(plan, p.Runs[0].Seed, decisions)
	for _, t := range p.Trials {
		r.Add(t.Trial)
	}
	return r
}

func (r *Row) sum() {
	for _, n := range r.PlannedOf {
		r.Planned += n
	}
	r.Outcomes, r.ByTask = map[record.Outcome]int{}, map[string][]*pool.Trial{}
	for _, t := range r.Trials {
		r.Outcomes[t.Outcome]++
		if t.Counts() {
			r.Counted = append(r.Counted, t)
			r.ByTask[t.Task] = append(r.ByTask[t.Task], t)
		}
	}
	r.Passed = r.Outcomes[record.Pass]
	r.PassRate = PassRate.Over(r.Counted)
	if !r.Model.Rehearsal {
		r.PassRate.Interval = stats.PassInterval(r.Tallies())
	}
	if r.Place != nil && r.Place.Counted > 0 {
		r.PassRate = Figure{Value: &r.Place.Rate, Interval: &stats.Interval{Low: r.Place.Low, High: r.Place.High}}
	}
	for machine, trials := range Group(r.Counted, func(t *pool.Trial) int { return t.Machine }) {
		r.Timings = append(r.Timings, Timing{machine, trials, medianWithInterval(trials, Seconds)})
	}
	if len(r.Timings) == 1 {
		r.Seconds = r.Timings[0].Seconds
	}
	r.Tokens = medianWithInterval(r.Counted, Tokens)
	r.Reuse = CacheReuse.Over(r.Counted)
	r.Online = online(r.Trials)
}

// Tallies are the passes of each task that has a counted trial.
func (r *Row) Tallies() []stats.Tally {
	var tallies []stats.Tally
	for _, task := range slices.Sorted(maps.Keys(r.ByTask)) {
		tallies = append(tallies, Tally(r.ByTask[task]))
	}
	return tallies
}

// Tally counts the passes among those trials that enter a pass rate.
func Tally(trials []*pool.Trial) stats.Tally {
	var tally stats.Tally
	for _, t := range trials {
		if t.Counts() {
			tally.Of++
		}
		if t.Outcome == record.Pass {
			tally.Passed++
		}
	}
	return tally
}

// AlwaysPassed counts the tasks whose repeats all passed, among those that have several.
func (r *Row) AlwaysPassed() stats.Tally {
	var always stats.Tally
	for _, t := range r.Tallies() {
		if t.Of > 1 {
			always.Of++
			if t.Passed == t.Of {
				always.Passed++
			}
		}
	}
	return always
}

// rank sorts by passes, then by time if all times are from one machine.
func (b *Board) rank() {
	or := func(f Figure, unknown float64) float64 {
		if f.Value == nil {
			return unknown
		}
		return *f.Value
	}
	slices.SortStableFunc(b.Rows, func(x, y *Row) int {
		byPasses := cmp.Compare(or(y.PassRate, -1), or(x.PassRate, -1))
		if len(b.Machines) > 1 {
			return byPasses
		}
		return cmp.Or(byPasses, cmp.Compare(or(x.Seconds, math.Inf(1)), or(y.Seconds, math.Inf(1))))
	})
}

// Group yields the trials that share each key, in the keys' order.
func Group[K cmp.Ordered](trials []*pool.Trial, key func(*pool.Trial) K) iter.Seq2[K, []*pool.Trial] {
	groups := map[K][]*pool.Trial{}
	for _, t := range trials {
		groups[key(t)] = append(groups[key(t)], t)
	}
	return func(yield func(K, []*pool.Trial) bool) {
		for _, k := range slices.Sorted(maps.Keys(groups)) {
			if !yield(k, groups[k]) {
				return
			}
		}
	}
}

// Filter returns the trials that keep accepts.
func Filter(trials []*pool.Trial, keep func(*pool.Trial) bool) []*pool.Trial {
	var kept []*pool.Trial
	for _, t := range trials {
		if keep(t) {
			kept = append(kept, t)
		}
	}
	return kept
}
