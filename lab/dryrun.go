//go:build linux

package lab

import (
	"context"
	"errors"
	"strings"
	"time"

	"lab/agents/install"
	"lab/lab/model"
	llama "lab/lab/model/install"
	"lab/lab/record"
	"lab/sandbox"
)

// Preview is what a run would do.
type Preview struct {
	Trials    []record.Key `json:"trials"`
	OrderSeed uint64       `json:"order_seed"`
	Downloads []Download   `json:"downloads"`
	// LongestSeconds is the agents' time if every trial timed out. Installing,
	// loading and grading come on top.
	LongestSeconds float64 `json:"longest_seconds"`

	Race       bool    `json:"race,omitzero"` // Trials is then the most that could run
	ForSeconds float64 `json:"for_seconds,omitzero"`
}

// Download is something that is not in the cache yet.
type Download struct {
	What  string `json:"what"`
	Bytes int64  `json:"bytes,omitempty"` // 0 if it is not known beforehand
}

// DryRun checks the options and plans the run, but installs and starts nothing.
// It needs no [sandbox.Enter].
func DryRun(ctx context.Context, opts Options) (*Preview, error) {
	request, err := newRequest(opts)
	if err != nil {
		return nil, err
	}
	l, err := request.selection(ctx)
	if err != nil {
		return nil, err
	}
	if err := l.checkTime(); err != nil {
		return nil, err
	}
	p := &Preview{OrderSeed: l.orderSeed(), Downloads: []Download{}}
	p.Trials = l.plan(p.OrderSeed)
	for _, m := range l.models {
		// Rounds go to whichever server is free, so the last may start when the others end.
		var total, longest time.Duration
		for _, keys := range rounds(p.Trials, m[0].Name) {
			d := l.timeout(l.task(keys[0].Task)) * time.Duration(len(keys))
			total, longest = total+d, max(longest, d)
		}
		p.LongestSeconds += (total-longest).Seconds()/float64(len(m)) + longest.Seconds()
	}
	if l.For > 0 {
		p.LongestSeconds = min(p.LongestSeconds, l.For.Seconds())
	}
	p.Race, p.ForSeconds = l.Race, l.For.Seconds()
	return p, p.findDownloads(ctx, l)
}

func (p *Preview) findDownloads(ctx context.Context, l *selection) error {
	listed := map[string]bool{}
	need := func(what string, bytes int64) {
		if !listed[what] {
			listed[what], p.Downloads = true, append(p.Downloads, Download{what, bytes})
		}
	}
	if l.BaseImage == "" && !sandbox.DefaultImageBuilt() {
		need("the jail's image and Node", 0)
	}
	for _, profile := range l.profiles {
		if !install.Cached(profile) {
			need(strings.TrimSpace("the agent "+profile.Name+" "+profile.Version()), 0)
		}
	}
	for _, task := range l.tasks {
		for _, what := range task.Downloads() {
			need(what, 0)
		}
	}
	for _, spec := range l.specs() {
		if spec.Server != "" {
			continue
		}
		if _, ok := llama.Find(ctx, spec.Need()); !ok {
			need("llama-server", 0)
		}
		bytes, err := model.Download(ctx, spec)
		if err != nil && !errors.Is(err, model.ErrHubUnreachable) {
			return err
		}
		if bytes > 0 || err != nil {
			need("the model "+spec.Source, bytes)
		}
	}
	return nil
}
