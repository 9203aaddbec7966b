//go:build linux

package lab

import (
	"cmp"
	"slices"
	"time"

	"lab/lab/record"
)

// inOrder is the scheduler that follows the plan, and deals whole rounds to the servers.
// With a deadline, it begins only rounds that are likely to finish, and shares the time among the models.
type inOrder struct {
	*runner
	turn  int       // the index of the model to try next
	queue []round   // the loaded model's rounds that have not begun
	share time.Time // when the loaded model should give way to the next one; zero if it need not
	begun bool      // the loaded model has begun a round
}

func (s *inOrder) nextModel() (string, bool, error) {
	for range s.models {
		name := s.models[s.turn%len(s.models)][0].Name
		s.turn++
		if slices.ContainsFunc(rounds(s.pending, name), func(keys round) bool { return s.roundFits(keys, s.clock.loading) }) {
			return name, true, nil
		}
	}
	return "", false, nil
}

func (s *inOrder) loaded(name string) error {
	s.queue, s.share, s.begun = rounds(s.pending, name), time.Time{}, false
	if s.drills != nil {
		s.queue = s.drillRounds(s.pending)
	}
	if s.For == 0 {
		return nil
	}
	waiting := 0 // the models that come after this one, before the first has its turn again
	for _, m := range s.models[(s.turn-1)%len(s.models)+1:] {
		if len(rounds(s.pending, m[0].Name)) > 0 {
			waiting++
		}
	}
	if waiting > 0 {
		s.share = time.Now().Add(s.timeLeft() / time.Duration(waiting+1))
	}
	s.sortAsFirstModel()
	return nil
}

// sortAsFirstModel gives every model the same order of tasks, so that they have the same ones behind them when the time is up.
func (s *inOrder) sortAsFirstModel() {
	place := map[roundName]int{}
	for _, key := range s.record.Plan {
		if name := (roundName{task: key.Task, repeat: key.Repeat}); place[name] == 0 {
			place[name] = len(place) + 1
		}
	}
	placeOf := func(keys round) int { return place[roundName{task: keys[0].Task, repeat: keys[0].Repeat}] }
	slices.SortStableFunc(s.queue, func(a, b round) int { return cmp.Compare(placeOf(a), placeOf(b)) })
}

func (s *inOrder) next(l *lane) (*record.Key, error) {
	if len(l.round) > 0 && !s.trialFits(l.round[0], 0) {
		l.round = nil
	}
	for len(l.round) == 0 {
		if len(s.queue) == 0 || s.shareIsUsed() {
			return nil, nil
		}
		if s.roundFits(s.queue[0], 0) {
			l.round, s.begun = s.queue[0], true
		}
		s.queue = s.queue[1:]
	}
	key := &l.round[0]
	l.round = l.round[1:]
	return key, nil
}

func (s *inOrder) shareIsUsed() bool {
	return s.begun && !s.share.IsZero() && time.Until(s.share) < s.expected(s.queue[0])/2
}

// roundFits reports whether a round's last trial will probably still fit, if the round begins after that delay.
func (s *inOrder) roundFits(keys round, delay time.Duration) bool {
	last := len(keys) - 1
	return s.For == 0 || s.trialFits(keys[last], delay+s.expected(keys[:last]))
}

// expected is how long the trials will take, to judge by those so far.
func (s *inOrder) expected(keys round) (total time.Duration) {
	for _, key := range keys {
		total += min(s.tally.usual(key), s.timeout(s.task(key.Task))) + s.clock.usualOverhead()
	}
	return total
}

func (s *inOrder) finished(*record.Trial) {}

func (s *inOrder) outOfTime() error { return nil }

func (s *inOrder) standings() string {
	if s.drills != nil {
		return "" // drills have no pass rates
	}
	return s.tally.standings(len(s.models) > 1)
}
