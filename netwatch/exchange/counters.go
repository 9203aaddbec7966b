package exchange

import (
	"context"
	"fmt"
	"math"
	"slices"

	"lab/netwatch/event"
)

// Counters are the totals in llama-server's /metrics.
type Counters struct {
	Processed int64 // prompt tokens that were not cached
	Output    int64

	Cached       int64
	CountsCached bool // only newer builds do; they also count the output of a reply that is cut
}

// onServer divides the exchanges that went to the model of a role. It sums those that have
// their own counts and those that were cut and recounted, and lists the latter.
func (l *Log) onServer(role string) (whole, cut event.Usage, recounted []*event.Exchange) {
	at := slices.IndexFunc(l.routes, func(r *Route) bool { return r.Role == role })
	var wholes, cuts []event.Exchange
	for i, x := range l.Exchanges {
		switch {
		case at < 0 || l.entries[i].Route.Model != l.routes[at].Model:
		case x.Recounted == "":
			wholes = append(wholes, x)
		default:
			cuts, recounted = append(cuts, x), append(recounted, &l.Exchanges[i])
		}
	}
	return Usage(wholes...), Usage(cuts...), recounted
}

// surplusOver is how much further the counters moved than the replies' own counts explain.
func surplusOver(u event.Usage, before, after Counters) Counters {
	return Counters{
		Processed: after.Processed - before.Processed - value(u.PromptTokens) + value(u.CachedTokens),
		Output:    after.Output - before.Output - value(u.OutputTokens),
		Cached:    after.Cached - before.Cached - value(u.CachedTokens),
	}
}

// Recount gives counts to the replies of llama-server that the agent or the timeout cut. The server's tokenizer
// counts their prompts and what they had written. The counters of the model under test, from before and after the
// trial, give what was cached and the exact output; they are nil if unknown. Like Analyse, it takes the server's time.
func (l *Log) Recount(ctx context.Context, before, after *Counters) {
	for i, e := range l.entries {
		x := &l.Exchanges[i]
		if x.Cut != "" && x.Cut != ByServer && x.Error == "" && !x.Unsent && !e.Scripted && !e.parseRequest().Several {
			e.recount(ctx, x)
		}
	}
	whole, cutUsage, cut := l.onServer("")
	if before == nil || after == nil || cut == nil || whole.LowerBound {
		return
	}
	surplus, prompts := surplusOver(whole, *before, *after), value(cutUsage.PromptTokens)
	if unexplained(surplus.Processed, prompts, before.Processed, after.Processed) != 0 {
		return // the server was restarted, or someone else used it
	}
	if after.CountsCached {
		shareOutput(cut, surplus.Output)
		shareCached(cut, surplus.Cached)
	} else if !slices.ContainsFunc(cut, func(x *event.Exchange) bool { return x.FirstToken == nil }) { // every prompt was read to its end
		shareCached(cut, prompts-surplus.Processed)
	}
}

func (e entry) recount(ctx context.Context, x *event.Exchange) {
	t := newTokenizer(e.Route)
	tokens, err := t.promptTokens(ctx, e.Call)
	if err != nil {
		return
	}
	said := e.API.Reply(e.Reply()).Message
	output, err := t.count(ctx, spelled(said))
	if err != nil {
		return
	}
	x.PromptTokens, x.OutputTokens, x.Recounted = new(int64(len(tokens))), &output, "tokenizer"
	if !e.streamed || len(said.Calls) > 0 {
		x.Doubt = "a reply was cut, and the agent had not been shown all of its tokens"
	}
}

// shareOutput gives the last of the cut replies the output that the others do not explain.
func shareOutput(cut []*event.Exchange, output int64) {
	for i, x := range cut {
		own := max(output, 0)
		if i < len(cut)-1 {
			own = min(own, *x.OutputTokens)
		}
		x.OutputTokens, x.Doubt, x.Recounted = &own, "", "counters"
		output -= own
	}
}

// shareCached deals cached tokens to the cut replies, the last first, since a retry finds the most in the cache.
func shareCached(cut []*event.Exchange, cached int64) {
	for _, x := range cut {
		cached -= value(x.CachedTokens)
	}
	for _, x := range slices.Backward(cut) {
		if x.CachedTokens == nil {
			x.CachedTokens = new(min(max(cached, 0), *x.PromptTokens))
			cached -= *x.CachedTokens
		}
	}
}

// Reconcile compares the replies of a role's server with its counters from before
// and after the trial. It gives the difference and its likely cause, or "" if they agree.
func (l *Log) Reconcile(role string, before, after Counters) string {
	if after.Processed < before.Processed || after.Output < before.Output {
		return "the server's counters went back: it was restarted during the trial"
	}
	whole, cut, _ := l.onServer(role)
	if whole.PromptTokens != nil && whole.CachedTokens == nil {
		return "the replies do not say what was cached, so they cannot be checked against the server's counters"
	}
	// The counters hold any part of a cut reply, depending on the build and on when it was cut.
	surplus := surplusOver(whole, before, after)
	processed := unexplained(surplus.Processed, value(cut.PromptTokens), before.Processed, after.Processed)
	output := unexplained(surplus.Output, value(cut.OutputTokens), before.Output, after.Output)
	var cause string
	switch {
	case processed == 0 && output == 0:
		return ""
	case whole.LowerBound || cut.LowerBound:
		cause = "a reply was cut short, or came without counts"
	case processed < 0 || output < 0:
		cause = "the server was restarted, or another one answered"
	default:
		cause = "someone else used the server"
	}
	return fmt.Sprintf("the server counted %d processed and %d output tokens, the replies %d and %d; likely cause: %s",
		after.Processed-before.Processed, after.Output-before.Output,
		value(whole.PromptTokens)-value(whole.CachedTokens), value(whole.OutputTokens), cause)
}

// unexplained gives the part of a surplus that the cut replies' tokens cannot
// account for, or 0 if it could come of the readings having only six digits.
func unexplained(surplus, cut int64, readings ...int64) int64 {
	difference := surplus - min(max(surplus, 0), cut)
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
