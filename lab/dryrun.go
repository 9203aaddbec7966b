//go:build linux

package lab

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"lab/agents/install"
	"lab/lab/experiment"
	"lab/lab/model"
	llama "lab/lab/model/install"
	"lab/lab/plan"
	"lab/lab/record"
	"lab/lab/schedule"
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

// DryRun checks the request and plans the run, but installs and starts nothing.
// It needs no [sandbox.Enter].
func DryRun(ctx context.Context, request experiment.Request, log io.Writer) (*Preview, error) {
	l, err := plan.New(ctx, request, log, model.Check)
	if err != nil {
		return nil, err
	}
	if err := checkTime(l); err != nil {
		return nil, err
	}
	p := &Preview{OrderSeed: l.Shuffle(), Downloads: []Download{}, Race: *l.Race, ForSeconds: l.For.Seconds()}
	p.Trials = l.Keys(p.OrderSeed, request.Shard)
	for _, m := range l.Specs {
		// Rounds go to whichever server is free, so the last may start when the others end.
		var total, longest time.Duration
		for _, keys := range schedule.Rounds(p.Trials, m[0].Name) {
			d := l.Trial(keys[0]).Timeout * time.Duration(len(keys))
			total, longest = total+d, max(longest, d)
		}
		p.LongestSeconds += (total-longest).Seconds()/float64(len(m)) + longest.Seconds()
	}
	if p.ForSeconds > 0 {
		p.LongestSeconds = min(p.LongestSeconds, p.ForSeconds)
	}
	return p, p.findDownloads(ctx, l)
}

func (p *Preview) findDownloads(ctx context.Context, l *plan.Plan) error {
	listed := map[string]bool{}
	need := func(what string, bytes int64) {
		if !listed[what] {
			listed[what], p.Downloads = true, append(p.Downloads, Download{what, bytes})
		}
	}
	if l.BaseImage == "" && !sandbox.DefaultImageBuilt() {
		need("the jail's image and Node", 0)
	}
	for _, profile := range l.Profiles {
		if !install.Cached(profile) {
			need(strings.TrimSpace("the agent "+profile.Name+" "+profile.Version()), 0)
		}
	}
	for _, task := range l.Ready {
		for _, what := range task.Downloads() {
			need(what, 0)
		}
	}
	for _, spec := range l.AllSpecs() {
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
