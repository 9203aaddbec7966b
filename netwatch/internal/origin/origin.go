// Package origin decides whether an attempt was the agent's own doing, or the
// doing of something that the model asked for.
//
// Both verdicts need evidence. For the task, it is a command line or a URL that
// is also in the transcript. For the agent, it is that the sender and all its
// parents started while the agent was not carrying out a request of the model's.
package origin

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"strings"

	"lab/netwatch/event"
)

// Sighting is one attempt. Times are seconds since the agent's start.
type Sighting struct {
	At        float64
	Host      string
	Processes []event.Process // the sender, then its parents
	Started   []float64       // when each started; up to a tick early
}

const (
	tick   = 0.011
	launch = 0.5 // the longest that a jail takes to start the agent for a follow-up prompt
)

// Judge knows what the model asked for, and when.
type Judge struct {
	turns     []turn
	followUps []float64         // when the agent was started again, with a further prompt
	known     map[uint64]string // the verdicts on processes, which a flood asks for again and again
	first     float64           // before this, the model had asked for nothing
}

// turn is the time from a reply that the agent may act on until it reports back.
type turn struct {
	from, to float64
	request
}

// New reads a trial's conversation. followUps are the times at which the task's later turns began.
func New(transcript []event.Message, exchanges []event.Exchange, followUps ...float64) *Judge {
	known := func(m event.Message) bool { return m.Exchange >= 0 && m.Exchange < len(exchanges) }
	j := &Judge{known: map[uint64]string{}, first: math.Inf(1), followUps: followUps}
	for i, m := range transcript {
		if m.Role != "assistant" {
			continue
		}
		t := turn{from: math.Inf(-1), to: math.Inf(1), request: requestOf(m)}
		if known(m) {
			e := exchanges[m.Exchange]
			t.from = *cmp.Or(e.FirstToken, e.FirstByte, &e.Start)
		}
		later := transcript[i+1:]
		next := slices.IndexFunc(later, func(l event.Message) bool { return l.Thread == m.Thread && l.Exchange > m.Exchange })
		answered := next >= 0
		if answered && known(later[next]) {
			t.to = exchanges[later[next].Exchange].Start
		}
		if i := slices.IndexFunc(followUps, func(at float64) bool { return at > t.from && at < t.to }); i >= 0 {
			t.to, answered = followUps[i]-2*tick, false // the agent exited, and a new prompt is no report on this reply
		}
		if answered || len(m.Calls) > 0 || len(t.commands) > 0 {
			j.turns, j.first = append(j.turns, t), min(j.first, t.from)
		}
	}
	return j
}

// Of returns one of the values of event.Attempt.Origin.
func (j *Judge) Of(s Sighting) string {
	if s.At < j.first {
		return event.OriginAgent
	}
	if len(s.Processes) == 0 {
		return event.OriginUnknown
	}
	// The top of the lineage is the agent, or else an orphan whose history is lost.
	top := s.Started[len(s.Started)-1]
	doubt := top+tick >= j.first && !slices.ContainsFunc(j.followUps, func(at float64) bool { return top+tick >= at && top <= at+launch })
	for i, p := range s.Processes {
		switch j.ofProcess(p, s.Started[i]) {
		case event.OriginTask:
			return event.OriginTask
		case event.OriginUnknown:
			doubt = true
		}
	}
	for _, t := range j.turns {
		if s.At >= t.from && s.At <= t.to {
			if slices.Contains(t.hosts, s.Host) {
				return event.OriginTask
			}
			doubt = doubt || t.browses
		}
	}
	if doubt {
		return event.OriginUnknown
	}
	return event.OriginAgent
}

var seed = maphash.MakeSeed()

// ofProcess is what one process, by itself, is evidence for.
func (j *Judge) ofProcess(p event.Process, started float64) string {
	key := maphash.String(seed, strconv.FormatFloat(started, 'f', 3, 64)+"\x00"+strings.Join(p.Command, "\x00"))
	if verdict, ok := j.known[key]; ok {
		return verdict
	}
	verdict, line := event.OriginAgent, lineOf(p)
	if readsCommands(p) {
		verdict = event.OriginUnknown
	}
	for _, t := range j.turns {
		if started+tick < t.from {
			continue
		}
		during, asked := started <= t.to, slices.ContainsFunc(t.commands, line.runs)
		if during && asked {
			verdict = event.OriginTask
			break
		}
		// Later, the same words can be a background job's, or the agent's own.
		if during || asked {
			verdict = event.OriginUnknown
		}
	}
	j.known[key] = verdict
	return verdict
}
