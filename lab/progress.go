//go:build linux

package lab

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"lab/lab/record"
)

// Progress is a run's state, when a trial starts or ends. The next agent on
// that trial's server waits until the function that is given it returns.
type Progress struct {
	Done, Total int // of the whole plan
	Key         record.Key
	Finished    *record.Trial // nil when the trial starts

	Folder    record.Folder
	Standings string        // how the agents have fared, best first, in one line
	Left      time.Duration // until the run ends, to judge by the trials so far; 0 if unknown
	Race      bool          // the run may end long before Total, and before Left has passed
}

func (r *runner) announce(key record.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tell(key, nil)
}

func (r *runner) tell(key record.Key, finished *record.Trial) {
	if r.Progress == nil {
		return
	}
	r.Progress(Progress{
		Done: len(r.tally.finished), Total: len(r.record.Plan), Key: key, Finished: finished,
		Folder: r.folder.Folder, Standings: r.scheduler.standings(), Left: r.estimateLeft(), Race: r.Race,
	})
}

func (r *runner) estimateLeft() (left time.Duration) {
	if r.tally.all.timed > 0 {
		for who, s := range r.tally.scores {
			each := r.tally.usual(record.Key{Agent: who.agent, Model: who.model}) + r.clock.usualOverhead()
			left += each * time.Duration(s.pending) / time.Duration(r.tally.lanes)
		}
	}
	if r.For > 0 {
		untilDeadline := max(time.Until(r.clock.deadline), 0)
		left = min(cmp.Or(left, untilDeadline), untilDeadline)
	}
	return left
}

// A tally sums up the finished trials of a run. Its zero value is empty.
type tally struct {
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

func (y *tally) of(key record.Key) *score {
	if y.scores == nil {
		y.scores, y.finished = map[pairing]*score{}, map[string]bool{}
	}
	who := pairing{key.Agent, key.Model}
	if y.scores[who] == nil {
		y.scores[who] = &score{}
	}
	return y.scores[who]
}

func (y *tally) has(key record.Key) bool { return y.finished[key.ID] }

// expect sets which trials are still to run, and how many at once.
func (y *tally) expect(pending []record.Key, lanes int) {
	y.lanes = lanes
	for _, s := range y.scores {
		s.pending = 0
	}
	for _, key := range pending {
		y.of(key).pending++
	}
}

func (y *tally) add(t *record.Trial) {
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
func (y *tally) usual(key record.Key) time.Duration {
	s := y.of(key)
	if s.timed == 0 {
		s = &y.all
	}
	return s.time / time.Duration(max(s.timed, 1))
}

func (y *tally) standings(withModels bool) string {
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
