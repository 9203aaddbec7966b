//go:build linux

package lab

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"lab/lab/record"
)

// mostFaults is how many trials in a row may break before the run stops.
const mostFaults = 5

// A scheduler chooses a run's trials. While trials run, the runner's lock guards it.
type scheduler interface {
	// nextModel names the model to load next, unless the run is over. No trial is running.
	nextModel() (name string, more bool, err error)
	// loaded tells that the model is ready. Loading it may have taken trials out of the plan.
	loaded(name string) error
	// next chooses a trial of the loaded model, unless it has none for that lane at present.
	next(*lane) (*record.Key, error)
	// finished tells how a trial ended.
	finished(*record.Trial)
	// outOfTime tells that the run ends because a chosen model or trial was not ready in time.
	outOfTime() error
	// standings says in one line how the agents have fared.
	standings() string
}

func (r *runner) newScheduler() (scheduler, error) {
	if r.Race {
		return newRacing(r)
	}
	return &inOrder{runner: r}, nil
}

// A lane runs one trial at a time on a server.
type lane struct {
	server *modelServer
	number int // of the server, from 1, if there are several

	busy  int          // its trials that have not finished; one may be graded while the next is set up
	round round        // the rest of the round that it has begun
	again []record.Key // trials that lab spoiled by being suspended
}

// runTrials runs the trials that the scheduler has for a loaded model. An error lets the
// running trials finish, and starts no other.
func (r *runner) runTrials(ctx context.Context, model string, servers []*modelServer) error {
	if err := r.scheduler.loaded(model); err != nil {
		return err
	}
	several := len(servers) > 1
	if r.drills != nil {
		servers = r.sideBySide(servers[0])
	}
	r.tally.expect(r.pending, len(servers))
	var running sync.WaitGroup
	for i, s := range servers {
		l := &lane{server: s}
		if several {
			l.number = i + 1
		}
		running.Go(func() { r.runLane(ctx, l) })
	}
	running.Wait()
	r.pending = slices.DeleteFunc(r.pending, r.tally.has)
	return cmp.Or(context.Cause(ctx), r.halted)
}

func (r *runner) runLane(ctx context.Context, l *lane) {
	previous := make(chan struct{})
	close(previous)
	defer func() { <-previous }()
	for ctx.Err() == nil {
		key := r.choose(l)
		if key == nil { // the result of the trial that is being graded may change that
			<-previous
			key = r.choose(l)
		}
		if key == nil {
			return
		}
		t := r.newTrial(*key, l.server)
		t.record.Server = l.number
		t.record.Machine = r.otherMachine(l.server)
		previous = overlap(previous, func(order handover) {
			_ = r.halt(t.run(ctx, order)) // the loop sees it before the next trial
			r.release(l, t)
		})
	}
}

// choose returns a lane's next trial, or nil.
func (r *runner) choose(l *lane) (key *record.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.halted != nil:
	case len(l.again) > 0:
		key, l.again = &l.again[0], l.again[1:]
	default:
		key, r.halted = r.scheduler.next(l)
	}
	if key != nil {
		l.busy++
	}
	return key
}

func (r *runner) release(l *lane, t *trial) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.busy--
	if t.suspended {
		l.again = append(l.again, t.record.Key)
	}
}

// halt stops the run from starting trials, if err is not nil. It returns the first such error.
func (r *runner) halt(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.halted = cmp.Or(r.halted, err)
	return r.halted
}

// count notes a trial that was written. It returns an error if too many have broken.
func (r *runner) count(t *trial) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.suspended {
		fmt.Fprintf(r.Log, "lab was suspended, so %s on %s runs again\n", t.record.Agent, t.record.Task)
	} else {
		r.clock.learn(t)
		r.tally.add(&t.record)
		r.scheduler.finished(&t.record)
		r.tell(t.record.Key, &t.record)
	}
	r.faults++
	if t.record.Fault == "" {
		r.faults = 0
	}
	if r.faults >= mostFaults {
		return fmt.Errorf("stopped after %d errors in a row; the last was: %s", r.faults, t.record.Fault)
	}
	return nil
}

// A handover keeps a timed agent alone on the machine, while one trial's set-up may
// overlap the grading of the trial before it.
type handover struct {
	previous <-chan struct{}
	passOn   func()
}

// wait returns when the trial before has finished.
func (h handover) wait(context.Context) error {
	<-h.previous
	return nil
}

// pass lets the next trial start its set-up.
func (h handover) pass(context.Context) error {
	h.passOn()
	return nil
}

// overlap starts a trial, and returns once it has handed over. The channel is
// closed when it and all before it have finished.
func overlap(previous <-chan struct{}, run func(handover)) chan struct{} {
	passed, finished := make(chan struct{}), make(chan struct{})
	h := handover{previous, sync.OnceFunc(func() { close(passed) })}
	go func() {
		run(h)
		<-previous
		h.passOn()
		close(finished)
	}()
	<-passed
	return finished
}
