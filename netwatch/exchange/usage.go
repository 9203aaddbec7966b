package exchange

import (
	"cmp"
	"slices"

	"lab/netwatch/event"
)

// OfRole gives the exchanges of one role.
func OfRole(exchanges []event.Exchange, role string) []event.Exchange {
	return slices.DeleteFunc(slices.Clone(exchanges), func(x event.Exchange) bool { return x.Role != role })
}

// Roles gives the usage of each role, or nil if the trial had only one.
func (l *Log) Roles() map[string]event.Usage {
	if len(l.routes) < 2 {
		return nil
	}
	roles := map[string]event.Usage{}
	for _, r := range l.routes {
		roles[r.Role] = Usage(OfRole(l.Exchanges, r.Role)...)
	}
	return roles
}

// Usage sums exchanges.
func Usage(exchanges ...event.Exchange) (u event.Usage) {
	worked, cacheKnown := false, true
	for _, x := range exchanges {
		if x.Refused || x.Unsent {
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

func value(n *int64) int64 { return *cmp.Or(n, new(int64)) }
