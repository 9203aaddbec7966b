package judge

import (
	"cmp"

	"lab/lab/record"
	"lab/netwatch/event"
	"lab/netwatch/exchange"
)

// Price is what one exchange cost. If its reply lacked counts, whole is false and the amount is a lower bound.
func Price(p record.Price, x event.Exchange) (amount float64, whole bool) {
	u := exchange.Usage(x)
	count := func(n *int64) float64 { return float64(*cmp.Or(n, new(int64))) }
	cached := count(u.CachedTokens)
	written := count(u.CacheWriteTokens)
	fresh := max(count(u.PromptTokens)-cached-written, 0)
	millionths := fresh*p.Input + cached**cmp.Or(p.Cached, &p.Input) + written**cmp.Or(p.CacheWrite, &p.Input) + count(u.OutputTokens)*p.Output
	return millionths / 1e6, !u.LowerBound
}

// charge prices the trial's exchanges. Their sum is its cost if the run has prices, and every
// exchange either has one or went to a kind of server that people run themselves.
func charge(run *record.Run, t *record.Trial, exchanges []event.Exchange) {
	t.Cost, t.Charged, t.Uncounted = nil, 0, false
	known := len(run.Prices) > 0
	for _, x := range exchanges {
		m := modelOf(run, t, x.Role)
		price, priced := run.Prices[m.Name]
		if !priced {
			known = known && (m.Server == exchange.LlamaServer || m.Server == exchange.Ollama || m.Server == exchange.VLLM)
			continue
		}
		amount, whole := Price(price, x)
		t.Charged += amount
		t.Uncounted = t.Uncounted || !whole
	}
	if known && (t.Charged > 0 || !t.Uncounted) { // a lower bound of 0 says nothing
		t.Cost = new(t.Charged)
	}
}

func modelOf(run *record.Run, t *record.Trial, role string) record.Model {
	if m, own := run.Roles[role]; own {
		return m
	}
	for _, m := range run.Models {
		if m.Name == t.Model {
			return m
		}
	}
	return record.Model{}
}
