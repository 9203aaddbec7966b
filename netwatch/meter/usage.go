package meter

import (
	"fmt"
	"math"
	"slices"

	"lab/netwatch/event"
)

// Usage sums the exchanges of all roles.
func (l *Log) Usage() event.Usage { return l.sum(func(*Meter) bool { return true }) }

// Roles gives the usage of each role, or nil if the trial had only one.
func (l *Log) Roles() map[string]event.Usage {
	if len(l.meters) < 2 {
		return nil
	}
	roles := map[string]event.Usage{}
	for _, m := range l.meters {
		roles[m.config.Role] = l.sum(func(of *Meter) bool { return of == m })
	}
	return roles
}

func (l *Log) sum(include func(*Meter) bool) (u event.Usage) {
	worked, cacheKnown := false, true
	for i, x := range l.Exchanges {
		if e := l.entries[i]; !include(e.meter) || e.forwarded.IsZero() {
			continue
		}
		if u.Requests++; turnedAway(x) {
			continue
		}
		worked = true
		u.LowerBound = u.LowerBound || x.PromptTokens == nil || x.OutputTokens == nil
		cacheKnown = cacheKnown && (x.PromptTokens == nil || x.CachedTokens != nil)
		u.PromptTokens, u.OutputTokens = plus(u.PromptTokens, x.PromptTokens), plus(u.OutputTokens, x.OutputTokens)
		u.CachedTokens, u.CacheWriteTokens = plus(u.CachedTokens, x.CachedTokens), plus(u.CacheWriteTokens, x.CacheWriteTokens)
		if x.PromptTokens != nil {
			u.PeakContext = new(max(value(u.PeakContext), *x.PromptTokens+value(x.OutputTokens)))
		}
	}
	if !cacheKnown {
		u.CachedTokens = nil // a share of part of the prompts would be too low
	}
	if !worked {
		u.PromptTokens, u.CachedTokens, u.OutputTokens = new(int64(0)), new(int64(0)), new(int64(0))
	}
	return u
}

func plus(sum, more *int64) *int64 {
	if more == nil {
		return sum
	}
	return new(value(sum) + *more)
}

func value(n *int64) int64 {
	if n == nil {
		return 0
	}
	return *n
}

// Counters are the totals in llama-server's /metrics.
type Counters struct {
	Processed int64 // prompt tokens that were not cached
	Output    int64
}

// Reconcile compares the replies of a role's server with its counters from before
// and after the trial. It gives the difference and its likely cause, or "" if they agree.
func (l *Log) Reconcile(role string, before, after Counters) string {
	i := slices.IndexFunc(l.meters, func(m *Meter) bool { return m.config.Role == role })
	u := l.sum(func(m *Meter) bool { return i >= 0 && sameModel(m.config.Upstream, l.meters[i].config.Upstream) })
	if after.Processed < before.Processed || after.Output < before.Output {
		return "the server's counters went back: it was restarted during the trial"
	}
	if u.PromptTokens != nil && u.CachedTokens == nil {
		return "the replies do not say what was cached, so they cannot be checked against the server's counters"
	}
	replies := Counters{value(u.PromptTokens) - value(u.CachedTokens), value(u.OutputTokens)}
	server := Counters{after.Processed - before.Processed, after.Output - before.Output}
	processed := beyondRounding(server.Processed-replies.Processed, before.Processed, after.Processed)
	output := beyondRounding(server.Output-replies.Output, before.Output, after.Output)
	var cause string
	switch {
	case processed == 0 && output == 0:
		return ""
	case u.LowerBound:
		cause = "a reply was cut short, or came without counts"
	case processed < 0 || output < 0:
		cause = "the server was restarted, or another one answered"
	default:
		cause = "someone else used the server"
	}
	return fmt.Sprintf("the server counted %d processed and %d output tokens, the replies %d and %d; likely cause: %s",
		server.Processed, server.Output, replies.Processed, replies.Output, cause)
}

func sameModel(a, b Upstream) bool {
	return a.URL.String() == b.URL.String() && (!a.Router || a.Model == b.Model)
}

// beyondRounding gives a difference, or 0 if it could come of the readings having only six digits.
func beyondRounding(difference int64, readings ...int64) int64 {
	var slack float64
	for _, reading := range readings {
		if digits := len(fmt.Sprint(reading)); digits > 6 {
			slack += math.Pow10(digits-6) / 2
		}
	}
	if math.Abs(float64(difference)) <= slack {
		return 0
	}
	return difference
}
