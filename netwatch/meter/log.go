package meter

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"lab/netwatch/event"
	"lab/netwatch/exchange"
)

// Log is what passed over a trial's model routes, with the bodies.
type Log struct {
	*exchange.Log
	meters []*Meter
	calls  []*exchange.Call // beside Exchanges
}

// Close ends the open requests of a trial's meters, waits for them, and reads
// what they kept. Times count from start. The caller must close the Log.
func Close(start time.Time, meters ...*Meter) *Log {
	for _, m := range meters {
		m.mu.Lock()
		m.cancel()
		m.mu.Unlock()
	}
	l := &Log{meters: meters}
	var routes []*exchange.Route
	var other []event.Other
	for _, m := range meters {
		m.open.Wait()
		routes, l.calls = append(routes, m.route), append(l.calls, m.calls...)
		for _, o := range m.other {
			other = addOther(other, o)
		}
	}
	slices.SortStableFunc(l.calls, func(a, b *exchange.Call) int { return a.Arrived.Compare(b.Arrived) })
	l.Log = exchange.Read(start, routes, l.calls, other, func(c *exchange.Call) {
		if m := meters[slices.Index(routes, c.Route)]; !m.config.Thinking {
			m.cannotApply("thinking", c.API) // some templates ignore the switch
		}
	})
	return l
}

// Bodies yields the bytes of each exchange, in the order of Exchanges.
func (l *Log) Bodies() iter.Seq2[event.Bodies, error] {
	return func(yield func(event.Bodies, error) bool) {
		for _, c := range l.calls {
			b := event.Bodies{Request: []byte(c.Request()), Forwarded: []byte(c.Edited()), Reply: []byte(c.Reply())}
			if err := l.Err(); !yield(b, err) || err != nil {
				return
			}
		}
	}
}

// Err is not nil if lab failed to keep the bodies, as on a full disk. The Log's figures are then incomplete.
func (l *Log) Err() (err error) {
	for _, m := range l.meters {
		if failure := m.spool.failure(); failure != nil {
			err = errors.Join(err, fmt.Errorf("keeping the model requests: %w", failure))
		}
	}
	return err
}

// Close frees the bodies. Bodies and Analyse cannot be used afterwards.
func (l *Log) Close() {
	for _, m := range l.meters {
		_ = m.spool.file.Close() // nothing in it is needed any more, and there may be no file
	}
}

// NotApplied lists the forced settings that some request's route could not honour, such as "seed (messages API)".
func (l *Log) NotApplied() (settings []string) {
	for _, m := range l.meters {
		settings = append(settings, m.notApplied...)
	}
	slices.Sort(settings)
	return settings
}

// Limit names the limit of the model route that the agent met, or gives "".
func (l *Log) Limit() string {
	for _, m := range l.meters {
		if m.use.exceeded != "" {
			return m.use.exceeded
		}
	}
	return ""
}
