//go:build linux

package lab

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"lab/internal/hint"
	"lab/lab/model"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/netwatch/meter"
)

var errBudget = errors.New("stopped by the budget")

// spending is what a run has spent. Its zero value is empty.
type spending struct {
	mu        sync.Mutex
	spent     float64
	uncounted bool // a whole reply came without counts, so the true sum is unknown
}

func (p *spending) spend(amount float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spent += amount
}

func (p *spending) pay(prices model.Price, e event.Exchange) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spent += price(prices, e)
	p.uncounted = p.uncounted || e.Status == http.StatusOK && e.Cut == "" && e.Error == "" && e.PromptTokens == nil
}

// checkBudget returns an error once the budget is spent, or can no longer be kept.
func (r *runner) checkBudget() error {
	r.spending.mu.Lock()
	defer r.spending.mu.Unlock()
	switch {
	case r.Budget == nil:
	case r.spending.spent >= *r.Budget:
		return hint.With(fmt.Errorf("%w: %.4g of %.4g is spent", errBudget, r.spending.spent, *r.Budget),
			"to go on, raise it: lab run --resume %s --retry-errors --budget AMOUNT", r.folder.Folder)
	case r.spending.uncounted:
		return hint.With(fmt.Errorf("%w: a reply from a model with a price had no token counts", errBudget),
			"have the agent ask for usage in its streams, or run it without a budget")
	}
	return nil
}

func (l *selection) prices() map[string]record.Price {
	prices := map[string]record.Price{}
	for _, spec := range l.specs() {
		if spec.Price != nil {
			prices[spec.Name] = record.Price(*spec.Price)
		}
	}
	return prices
}

// cost prices one exchange. Without a price, it is known only for a kind of
// server that people run themselves, where it is nothing.
func (s *modelServer) cost(e event.Exchange) (amount float64, known bool) {
	if s.spec.Price == nil {
		kind := s.facts.Server
		return 0, kind == meter.LlamaServer || kind == meter.Ollama || kind == meter.VLLM
	}
	return price(*s.spec.Price, e), true
}

// price counts what the reply told. Usage.LowerBound says if that was not all.
func price(p model.Price, e event.Exchange) float64 {
	count := func(n *int64) float64 { return float64(*cmp.Or(n, new(int64))) }
	cached, written := count(e.CachedTokens), count(e.CacheWriteTokens)
	fresh := max(count(e.PromptTokens)-cached-written, 0)
	return (fresh*p.Input + cached**cmp.Or(p.Cached, &p.Input) + written**cmp.Or(p.CacheWrite, &p.Input) + count(e.OutputTokens)*p.Output) / 1e6
}

// cost is what the trial's priced exchanges came to. That is its whole cost if
// the run has prices, and no exchange's cost is unknown.
func (t *trial) cost() (charged float64, whole *float64) {
	allKnown := len(t.runner.record.Prices) > 0
	for _, e := range t.exchanges.Exchanges {
		amount, known := t.routes[e.Role].cost(e)
		charged, allKnown = charged+amount, allKnown && known
	}
	if !allKnown {
		return charged, nil
	}
	return charged, new(charged)
}
