//go:build linux

package lab

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"lab/internal/hint"
	"lab/lab/model"
	"lab/netwatch/event"
	"lab/netwatch/meter"
)

var errBudget = errors.New("the budget is spent")

// A purse is what a run has spent. Its zero value is empty.
type purse struct {
	mu    sync.Mutex
	spent float64
}

func (p *purse) spend(amount float64) (total float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spent += amount
	return p.spent
}

// charge adds to what the run has spent, and returns an error once that reaches the budget.
func (r *runner) charge(amount float64) error {
	if spent := r.purse.spend(amount); r.Budget != nil && spent >= *r.Budget {
		return hint.With(fmt.Errorf("%w: %.4g of %.4g", errBudget, spent, *r.Budget),
			"to go on, raise it: lab run --resume %s --retry-errors --budget AMOUNT", r.folder.Folder)
	}
	return nil
}

func (l *lineup) priced() bool {
	for _, m := range l.models {
		if m[0].Price != nil {
			return true
		}
	}
	for _, spec := range l.roles {
		if spec.Price != nil {
			return true
		}
	}
	return false
}

// cost prices one exchange. Without a price, it is known only for a kind of
// server that people run themselves, where it is nothing.
func (s *station) cost(e event.Exchange) (amount float64, known bool) {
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

// cost is what the trial's exchanges cost, or nil if there are no prices or one is missing.
func (t *trial) cost() *float64 {
	if !t.runner.priced() {
		return nil
	}
	total := 0.0
	for _, e := range t.exchanges.Exchanges {
		amount, known := t.routes[e.Role].cost(e)
		if !known {
			return nil
		}
		total += amount
	}
	return &total
}
