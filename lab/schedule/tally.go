package schedule

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"lab/lab/record"
)

// A Tally sums up the finished trials of a run. Its zero value is empty.
type Tally struct {
	finished map[string]bool // by id
	results  []*record.Trial // with only what a race needs of them
	scores   map[pairing]*score
	all      score
	lanes    int // how many trials run at once
}

// A pairing is an agent on a model.
type pairing struct{ agent, model string }

type score struct {
	passed, counted, pending int

	timed int
	time  time.Duration
}

func (y *Tally) of(key record.Key) *score {
	if y.scores == nil {
		y.scores, y.finished = map[pairing]*score{}, map[string]bool{}
	}
	who := pairing{key.Agent, key.Model}
	if y.scores[who] == nil {
		y.scores[who] = &score{}
	}
	return y.scores[who]
}

// Done is how many trials have finished.
func (y *Tally) Done() int { return len(y.finished) }

// Add takes in a finished trial.
func (y *Tally) Add(t *record.Trial) {
	for _, s := range []*score{y.of(t.Key), &y.all} {
		s.pending--
		if t.Outcome == record.Pass {
			s.passed++
		}
		if t.Outcome != record.Error && t.Outcome != record.Incompatible {
			s.counted++
		}
		if t.WallSeconds != nil {
			s.timed++
			s.time += time.Duration(*t.WallSeconds * float64(time.Second))
		}
	}
	y.finished[t.ID] = true
	y.results = append(y.results, &record.Trial{Key: t.Key, Outcome: t.Outcome, WallSeconds: t.WallSeconds})
}

// usual is the mean time of that agent on that model, or else of all trials, or else 0.
func (y *Tally) usual(key record.Key) time.Duration {
	s := y.of(key)
	if s.timed == 0 {
		s = &y.all
	}
	return s.time / time.Duration(max(s.timed, 1))
}

func (y *Tally) standings(withModels bool) string {
	rate := func(who pairing) float64 {
		return float64(y.scores[who].passed) / float64(max(y.scores[who].counted, 1))
	}
	var parts []string
	for _, who := range slices.SortedFunc(maps.Keys(y.scores), func(a, b pairing) int {
		return cmp.Or(cmp.Compare(rate(b), rate(a)), cmp.Compare(a.agent, b.agent), cmp.Compare(a.model, b.model))
	}) {
		if s := y.scores[who]; s.counted > 0 {
			parts = append(parts, fmt.Sprintf("%s %d/%d", who.label(withModels), s.passed, s.counted))
		}
	}
	return strings.Join(parts, ", ")
}

func (p pairing) label(withModel bool) string {
	if withModel {
		return p.agent + " on " + p.model
	}
	return p.agent
}
