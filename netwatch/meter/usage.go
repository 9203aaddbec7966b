package meter

import (
	"cmp"

	"lab/netwatch/event"
)

// Usage sums the exchanges of all roles. It needs nothing of the Log but its Exchanges.
func (l *Log) Usage() event.Usage { return l.sum(func(int) bool { return true }) }

// Roles gives the usage of each role, or nil if the trial had only one.
func (l *Log) Roles() map[string]event.Usage {
	if len(l.meters) < 2 {
		return nil
	}
	roles := map[string]event.Usage{}
	for _, m := range l.meters {
		roles[m.config.Role] = l.sum(func(i int) bool { return l.entries[i].meter == m })
	}
	return roles
}

func (l *Log) sum(include func(exchange int) bool) (u event.Usage) {
	worked, cacheKnown := false, true
	for i, x := range l.Exchanges {
		if !include(i) || x.Refused || x.Unsent {
			continue
		}
		u.Requests++
		if turnedAway(x) {
			continue
		}
		worked = true
		x = plausible(x)
		u.Doubt = cmp.Or(u.Doubt, x.Doubt)
		u.LowerBound = u.LowerBound || x.PromptTokens == nil || x.OutputTokens == nil || x.Doubt != ""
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
