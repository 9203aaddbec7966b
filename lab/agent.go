//go:build linux

package lab

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"lab/lab/record"
	"lab/netwatch/meter"
	"lab/sandbox"
)

var errSuspended = errors.New("lab was suspended during the trial")

// runAgent is the timed part of a trial.
func (t *trial) runAgent(ctx context.Context) error {
	agentCtx, end := context.WithCancelCause(ctx)
	defer end(nil)
	meters, err := t.startMeters(ctx, end)
	if err != nil {
		return err
	}
	t.runner.announce(t.record.Key)
	t.watchForSuspension(end)
	forgetBudget := context.AfterFunc(t.runner.overBudget, func() { end(context.Cause(t.runner.overBudget)) })
	timer := time.AfterFunc(t.runner.timeout(t.task), func() { end(context.DeadlineExceeded) })
	err = t.runTurns(agentCtx, meters)
	timer.Stop()
	forgetBudget()

	t.exchanges = meter.Close(t.exit.Started, meters...)
	t.undo = append(t.undo, func() error { t.exchanges.Close(); return nil })
	if !t.exit.Stopped.IsZero() {
		t.exchanges.Killed(t.exit.Stopped)
	}
	switch {
	case err == nil:
		t.noteExit(context.Cause(agentCtx))
	case t.exit.Started.IsZero() || diskFull(err) != nil:
		return err
	default: // the agent ran, so what it did is still kept
		t.blame(record.FaultOfLab, err)
		t.exit.Ended = time.Now()
	}
	return nil
}

// runTurns gives the agent each of the task's prompts, until one of its turns fails. t.exit spans all turns.
func (t *trial) runTurns(ctx context.Context, meters []*meter.Meter) (err error) {
	t.exit, err = t.jail.Run(ctx)
	for turn := 1; turn < len(t.prompts()) && err == nil && endedWell(t.exit); turn++ {
		if err := t.jail.Close(); err != nil {
			return err
		}
		if err := t.launch(context.WithoutCancel(ctx), turn); err != nil {
			return err
		}
		for _, m := range meters {
			m.NextTurn()
		}
		started := t.exit.Started
		t.exit, err = t.jail.Run(ctx)
		t.exit.Started = started
	}
	return err
}

func endedWell(e sandbox.Exit) bool { return e.Status == 0 && !e.Killed && e.Limit == "" }

// noteExit records how the agent ended. cause is why lab ended it, if lab did.
func (t *trial) noteExit(cause error) {
	rec := &t.record
	rec.Started = t.exit.Started.UTC()
	if t.noticeSuspension() {
		return // its time is unknown
	}
	rec.WallSeconds = new(t.exit.Ended.Sub(t.exit.Started).Seconds())
	rec.Limit = t.exit.Limit
	switch {
	case !t.exit.Killed:
		rec.ExitStatus = &t.exit.Status
	case errors.Is(cause, errBudget):
		t.blame(record.FaultOfUser, cause)
		t.stop = cause
	case errors.Is(cause, context.DeadlineExceeded):
		rec.TimedOut = true
	}
}

// watchForSuspension ends the agent when lab goes on after Ctrl-Z. The agent ran meanwhile
// without its model, so neither its time nor its work is its own.
func (t *trial) watchForSuspension(end func(error)) {
	t.continued = make(chan os.Signal, 1)
	signal.Notify(t.continued, syscall.SIGCONT)
	continued, stop := signal.NotifyContext(context.Background(), syscall.SIGCONT)
	forget := context.AfterFunc(continued, func() { end(errSuspended) })
	t.undo = append(t.undo, func() error {
		forget()
		stop()
		signal.Stop(t.continued)
		return nil
	})
}

// noticeSuspension reports whether lab was suspended since the agent began, and then marks the trial to run again.
func (t *trial) noticeSuspension() bool {
	if len(t.continued) > 0 && !t.suspended {
		t.suspended = true
		t.blame(record.FaultOfUser, errSuspended)
	}
	return t.suspended
}
