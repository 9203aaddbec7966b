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
	"lab/lab/plan"
	"lab/lab/record"
	"lab/lab/schedule"
)

var errOutOfTime = errors.New("the time ran out")

// setDeadline starts the time that the run was given. The caller must call the result when the run is over.
func (r *runner) setDeadline(ctx context.Context, began time.Time) (release func()) {
	if r.plan.For.Duration == 0 {
		r.untilDue = ctx
		return func() {}
	}
	r.state.Deadline = began.Add(r.plan.For.Duration)
	r.untilDue, release = context.WithDeadline(ctx, r.state.Deadline.Add(-schedule.ClosingTime))
	return release
}

// awaitServers readies the trial's servers, and makes sure that the trial may still start after that.
func (t *trial) awaitServers(context.Context) error {
	r := t.runner
	if err := cmp.Or(r.halt(nil), r.untilDue.Err(), r.checkBudget()); err != nil {
		return notBegun{err}
	}
	if err := t.readyServers(r.untilDue); err != nil {
		return notBegun{modelFailure{err}}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.state.AgentFits(t.record.Key, 0) {
		return notBegun{errOutOfTime}
	}
	t.served = time.Now()
	return nil
}

// late reports whether err comes of the deadline.
func (r *runner) late(err error) bool {
	return errors.Is(err, errOutOfTime) || r.plan.For.Duration > 0 && errors.Is(r.untilDue.Err(), context.DeadlineExceeded)
}

// explainLateness replaces an error that stopped a run before its first trial, if it comes of the deadline.
func (r *runner) explainLateness(err error) error {
	if err == nil || !r.late(err) {
		return err
	}
	return hint.With(fmt.Errorf("installing and loading took all of the %s that the run was given", r.plan.For),
		"start it again; what was installed is kept")
}

// checkTime refuses a deadline by which no trial could end.
func checkTime(p *plan.Plan) error {
	if p.For.Duration > 0 && shortestTimeout(p)+schedule.ClosingTime > p.For.Duration {
		return hint.Usage(noTrialFits(p))
	}
	return nil
}

func shortestTimeout(p *plan.Plan) time.Duration {
	var timeouts []time.Duration
	for _, task := range p.Ready {
		timeouts = append(timeouts, p.Trial(record.Key{Task: task.Name}).Timeout)
	}
	return slices.Min(timeouts)
}

func noTrialFits(p *plan.Plan) error {
	return hint.With(fmt.Errorf("no trial fits in %s, because an agent may take %s for one", p.For, shortestTimeout(p)),
		"give a longer --for, or a shorter --timeout")
}
