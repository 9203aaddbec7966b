//go:build linux

package lab

import (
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
	if r.progress == nil {
		return
	}
	r.progress(Progress{
		Done: r.state.Done(), Total: len(r.record.Plan), Key: key, Finished: finished,
		Folder: r.folder.Folder, Standings: r.scheduler.Standings(), Left: r.state.Left(), Race: *r.plan.Race,
	})
}
