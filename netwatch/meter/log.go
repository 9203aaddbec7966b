package meter

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"time"

	"lab/netwatch/event"
	"lab/netwatch/meter/internal/wire"
)

// Log is what passed over a trial's model routes.
type Log struct {
	Exchanges  []event.Exchange // in the order in which they began
	Transcript []event.Message

	meters  []*Meter
	start   time.Time
	entries []entry // beside Exchanges
}

// entry is what the analysis needs of an exchange beyond its record.
type entry struct {
	*call
	thread                       int
	streamed                     bool
	promptSeconds, outputSeconds *float64 // as the server timed them
}

// Close ends the open requests of a trial's meters, waits for them, and reads
// what they kept. Times count from start. The caller must close the Log.
func Close(start time.Time, meters ...*Meter) *Log {
	for _, m := range meters {
		m.mu.Lock()
		m.cancel()
		m.mu.Unlock()
	}
	l := &Log{meters: meters, start: start}
	for _, m := range meters {
		m.open.Wait()
		for _, c := range m.calls {
			l.entries = append(l.entries, entry{call: c})
		}
	}
	slices.SortStableFunc(l.entries, func(a, b entry) int { return a.arrived.Compare(b.arrived) })

	var t transcriber
	for i := range l.entries {
		e := &l.entries[i]
		request, reply := e.parseRequest(), e.api.Reply(e.meter.spool.get(e.stored[2]))
		x := e.exchange(reply)
		if miscounts(e.meter.config.Upstream.Kind, request, reply) {
			x.PromptTokens, x.CachedTokens, x.OutputTokens = nil, nil, nil
		}
		if reply.Message.Reasoning != "" && !e.meter.config.Thinking {
			e.meter.cannotApply("thinking", e.api) // some templates ignore the switch
		}
		x.Start, x.End = l.since(e.arrived), l.since(e.ended)
		if !e.firstByte.IsZero() {
			x.FirstByte = new(l.since(e.firstByte))
		}
		if request.Stream && !e.firstToken.IsZero() {
			x.FirstToken = new(l.since(e.firstToken))
		}
		e.streamed, e.promptSeconds, e.outputSeconds = request.Stream, reply.PromptSeconds, reply.OutputSeconds
		l.Exchanges = append(l.Exchanges, x)
		t.add(i, request, reply.Message, x.Status == http.StatusOK && x.Error == "" && x.Cut == "")
	}
	var threads []int
	l.Transcript, threads = t.finish()
	for i, thread := range threads {
		l.entries[i].thread, l.Exchanges[i].Side = thread, thread != 0
	}
	l.settleZeros()
	return l
}

// Killed tells the log when lab began to kill the agent. A reply that was open then was cut by lab.
func (l *Log) Killed(at time.Time) {
	for i, e := range l.entries {
		if l.Exchanges[i].Cut == byAgent && !e.ended.Before(at) {
			l.Exchanges[i].Cut = byLab
		}
	}
}

func (l *Log) since(t time.Time) float64 {
	return t.Sub(l.start).Round(time.Microsecond).Seconds()
}

func (c *call) sent() string { return c.meter.spool.get(c.stored[0]) }

func (c *call) parseRequest() wire.Request {
	body := c.sent()
	if _, err := wire.Inspect(body); err != nil {
		return wire.Request{}
	}
	return c.api.Request(body)
}

// exchange is the record of a call, but for its times.
func (c *call) exchange(reply wire.Reply) event.Exchange {
	x := event.Exchange{
		Role: c.meter.config.Role, API: c.api.Name, Path: c.path, Status: c.status, Turn: c.turn,
		PromptTokens: reply.Prompt, CachedTokens: reply.Cached, CacheWriteTokens: reply.CacheWrite, OutputTokens: reply.Output,
		Error: clip(cmp.Or(c.problem, reply.Error), 2000), Cut: c.cut, Edits: c.edits, Refused: c.refused,
		Unsent: c.forwarded.IsZero() && !c.refused, Injected: c.injected, Model: clip(reply.Model, 200), Doubt: reply.Doubt,
	}
	if c.scripted {
		x.PromptTokens, x.CachedTokens, x.OutputTokens = nil, nil, nil
	}
	switch {
	case c.status >= http.StatusMultipleChoices:
		x.Error = cmp.Or(x.Error, http.StatusText(c.status), "failed")
	case reply.Complete || reply.Error != "":
		x.Cut = "" // agents may hang up once they have the last event
	case c.cut == "":
		x.Cut = byServer // the body ended, but the reply did not
	}
	return checked(x, reply)
}

// Reread gives a stored exchange the counts that this lab reads from its stored reply.
func Reread(x event.Exchange, body []byte) event.Exchange {
	api, _ := wire.Route(http.MethodPost, x.Path)
	if api == nil || x.PromptTokens == nil || x.Recounted != "" {
		return x // its counts were dropped on purpose, or came from elsewhere
	}
	reply := api.Reply(string(body))
	x.PromptTokens, x.OutputTokens, x.CacheWriteTokens = reply.Prompt, reply.Output, reply.CacheWrite
	x.Doubt = cmp.Or(x.Doubt, reply.Doubt)
	if value(reply.Cached) > 0 { // see settleZeros
		x.CachedTokens = reply.Cached
	}
	return checked(x, reply)
}

// Bodies yields the bytes of each exchange, in the order of Exchanges.
func (l *Log) Bodies() iter.Seq2[event.Bodies, error] {
	return func(yield func(event.Bodies, error) bool) {
		for _, e := range l.entries {
			get := func(part int) []byte { return []byte(e.meter.spool.get(e.stored[part])) }
			b := event.Bodies{Request: get(0), Forwarded: get(1), Reply: get(2)}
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
		m.spool.close()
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
