//go:build linux

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/tasks"
)

// The time that a run keeps for stopping its servers and writing its report.
const (
	closingTime     = 2 * time.Second
	closingPerTrial = 5 * time.Millisecond
)

var errOutOfTime = errors.New("the time ran out")

// A clock knows when a run must end, and how long lab's own steps have taken.
type clock struct {
	deadline time.Time // zero if there is none

	loading time.Duration // of the latest model
	grading time.Duration // the longest of any trial
	setUp   time.Duration // summed over the trials; it includes each one's wait for the grading of the one before
	trials  int
}

func (c *clock) learn(t *trial) {
	if t.exit.Started.IsZero() {
		return
	}
	c.setUp += t.exit.Started.Sub(t.begun)
	c.grading = max(c.grading, time.Since(t.exit.Ended))
	c.trials++
}

func (c *clock) usualOverhead() time.Duration { return c.setUp / time.Duration(max(c.trials, 1)) }

// setDeadline starts the time that the run was given. The caller must call the result when the run is over.
func (r *runner) setDeadline(ctx context.Context, began time.Time) (release func()) {
	if r.For == 0 {
		r.untilDue = ctx
		return func() {}
	}
	r.clock.deadline = began.Add(r.For)
	r.untilDue, release = context.WithDeadline(ctx, r.clock.deadline.Add(-closingTime))
	return release
}

// timeLeft is the time for trials, in a run that has a deadline.
func (r *runner) timeLeft() time.Duration {
	return time.Until(r.clock.deadline) - closingTime - closingPerTrial*time.Duration(len(r.tally.finished))
}

// trialFits reports whether a trial that is set up after that delay ends in time, even if its agent times out.
func (r *runner) trialFits(key record.Key, delay time.Duration) bool {
	return r.agentFits(r.task(key.Task), delay+r.clock.usualOverhead())
}

func (r *runner) agentFits(task *tasks.Task, delay time.Duration) bool {
	return r.For == 0 || delay+r.timeout(task)+r.clock.grading <= r.timeLeft()
}

// awaitServers readies the trial's servers, and makes sure that the trial may still start after that.
func (t *trial) awaitServers(context.Context) error {
	r := t.runner
	t.stop = r.halt(nil)
	if t.stop != nil {
		return t.stop
	}
	if err := t.resetServers(r.untilDue); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.agentFits(t.task, 0) {
		t.stop = errOutOfTime
	}
	return t.stop
}

// late reports whether err comes of the deadline.
func (r *runner) late(err error) bool {
	return errors.Is(err, errOutOfTime) || r.For > 0 && errors.Is(r.untilDue.Err(), context.DeadlineExceeded)
}

// explainLateness replaces an error that stopped a run before its first trial, if it comes of the deadline.
func (r *runner) explainLateness(err error) error {
	if err == nil || !r.late(err) {
		return err
	}
	return hint.With(fmt.Errorf("installing and loading took all of the %s that the run was given", r.For),
		"start it again; what was installed is kept")
}

// checkTime refuses a deadline by which no trial could end.
func (l *selection) checkTime() error {
	if l.For > 0 && l.shortestTimeout()+closingTime > l.For {
		return hint.Usage(l.noTrialFits())
	}
	return nil
}

func (l *selection) shortestTimeout() time.Duration {
	return l.timeout(slices.MinFunc(l.tasks, func(a, b *tasks.Task) int { return cmp.Compare(l.timeout(a), l.timeout(b)) }))
}

func (l *selection) noTrialFits() error {
	return hint.With(fmt.Errorf("no trial fits in %s, because an agent may take %s for one", l.For, l.shortestTimeout()),
		"give a longer --for, or a shorter --timeout")
}
