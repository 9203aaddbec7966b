//go:build linux

package lab

import (
	"context"
	"fmt"
	"sync"

	"lab/lab/record"
)

// mostFaults is how many trials in a row may break before the run stops.
const mostFaults = 5

// Progress is a run's state, when a trial starts or ends.
type Progress struct {
	Done, Total int // of the whole plan
	Key         record.Key
	Finished    *record.Trial // nil when the trial starts
}

// runRounds deals rounds to the servers, each of which runs one trial at a time.
// Any error stops them all; a trial that is cut short leaves no record.
func (r *runner) runRounds(ctx context.Context, servers []*modelServer, all []round) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	queue := make(chan round, len(all))
	for _, keys := range all {
		queue <- keys
	}
	close(queue)
	var running sync.WaitGroup
	for i, s := range servers {
		running.Go(func() {
			previous := make(chan struct{})
			close(previous)
			for keys := range queue {
				for _, key := range keys {
					if ctx.Err() != nil {
						return
					}
					t := r.newTrial(key, s)
					t.record.Machine = r.otherMachine(s)
					if len(servers) > 1 {
						t.record.Server = i + 1
					}
					previous = overlap(&running, previous, func(order handover) {
						if err := t.run(ctx, order); err != nil {
							stop(err)
						}
					})
				}
			}
		})
	}
	running.Wait()
	return context.Cause(ctx)
}

// A handover keeps a timed agent alone on the machine, while one trial's set-up may
// overlap the grading of the trial before it.
type handover struct {
	previous <-chan struct{}
	passOn   func()
}

// wait returns when the trial before has finished.
func (t handover) wait(context.Context) error { <-t.previous; return nil }

// pass lets the next trial start its set-up.
func (t handover) pass(context.Context) error { t.passOn(); return nil }

// overlap starts a trial, and returns once it has passed its turn on. The
// channel is closed when it and all before it have finished.
func overlap(running *sync.WaitGroup, previous <-chan struct{}, run func(handover)) chan struct{} {
	passed, finished := make(chan struct{}), make(chan struct{})
	t := handover{previous, sync.OnceFunc(func() { close(passed) })}
	running.Go(func() {
		run(t)
		<-previous
		t.passOn()
		close(finished)
	})
	<-passed
	return finished
}

func (r *runner) tell(key record.Key, finished *record.Trial) {
	if total := len(r.record.Plan); r.Progress != nil {
		r.Progress(Progress{Done: total - len(r.pending) + r.finished, Total: total, Key: key, Finished: finished})
	}
}

func (r *runner) announce(key record.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tell(key, nil)
}

// count notes a finished trial. It returns an error if too many have broken.
func (r *runner) count(t *record.Trial) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished++
	r.tell(t.Key, t)
	if r.faults++; t.Fault == "" {
		r.faults = 0
	} else if r.faults >= mostFaults {
		return fmt.Errorf("stopped after %d errors in a row; the last was: %s", r.faults, t.Fault)
	}
	return nil
}
