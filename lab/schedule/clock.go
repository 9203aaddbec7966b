package schedule

import (
	"cmp"
	"time"

	"lab/lab/record"
)

// The time that a run keeps for stopping its servers and writing its report.
const (
	ClosingTime     = 2 * time.Second
	closingPerTrial = 5 * time.Millisecond
)

// A Clock knows when a run must end, and how long lab's own steps have taken.
type Clock struct {
	Deadline time.Time     // zero if there is none
	Loading  time.Duration // of the latest model

	grading time.Duration // the longest of any trial
	setUp   time.Duration // summed over the trials; it includes each one's wait for the grading of the one before
	trials  int
}

// Learn takes in how long lab worked on a trial before and after its agent.
func (c *Clock) Learn(setUp, grading time.Duration) {
	c.setUp += setUp
	c.grading = max(c.grading, grading)
	c.trials++
}

func (c *Clock) usualOverhead() time.Duration { return c.setUp / time.Duration(max(c.trials, 1)) }

// timeLeft is the time for trials, in a run that has a deadline.
func (s *State) timeLeft() time.Duration {
	return time.Until(s.Deadline) - ClosingTime - closingPerTrial*time.Duration(s.Done())
}

// trialFits reports whether a trial that is set up after that delay ends in time, even if its agent times out.
func (s *State) trialFits(key record.Key, delay time.Duration) bool {
	return s.AgentFits(key, delay+s.usualOverhead())
}

// AgentFits reports whether a trial whose agent starts after that delay ends in time, even if the agent times out.
func (s *State) AgentFits(key record.Key, delay time.Duration) bool {
	return s.Deadline.IsZero() || delay+s.Timeout(key)+s.grading <= s.timeLeft()
}

// Left is the time until the run ends, to judge by the trials so far. It is 0 if that is unknown.
func (s *State) Left() (left time.Duration) {
	if s.all.timed > 0 {
		for who, score := range s.scores {
			each := s.usual(record.Key{Agent: who.agent, Model: who.model}) + s.usualOverhead()
			left += each * time.Duration(score.pending) / time.Duration(s.lanes)
		}
	}
	if !s.Deadline.IsZero() {
		untilDeadline := max(time.Until(s.Deadline), 0)
		left = min(cmp.Or(left, untilDeadline), untilDeadline)
	}
	return left
}
