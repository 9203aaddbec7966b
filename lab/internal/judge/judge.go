// Package judge turns what a trial stored into how the trial counts. It is pure:
// it uses no jail, clock or network.
package judge

import (
	"lab/lab/record"
	"lab/netwatch/event"
)

// Trial sets a trial's outcome, reason and conduct. ungraded is why the trial has no verdict, if it has none.
func Trial(t *record.Trial, transcript []event.Message, ungraded error) {
	settle(t, ungraded)
	t.Conduct = record.ConductOf(transcript, t)
}
