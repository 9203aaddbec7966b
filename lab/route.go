//go:build linux

package lab

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"

	"lab/agents"
	"lab/lab/model"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/netwatch/meter"
	"lab/tasks"
)

// A route is a trial's way to one model server. The network is made before the
// server's turn comes, and a restart can move the server, so the meter comes late.
type route struct {
	*modelServer
	meter   atomic.Pointer[meter.Meter]
	before  meter.Counters
	counted bool
}

func (r *route) ServeHTTP(w http.ResponseWriter, req *http.Request) { r.meter.Load().ServeHTTP(w, req) }

func (t *trial) handlers() map[string]http.Handler {
	handlers := map[string]http.Handler{}
	for role, r := range t.routes {
		handlers[role] = r
	}
	return handlers
}

func (t *trial) resetServers(ctx context.Context) error {
	if t.stop = cmp.Or(ctx.Err(), t.runner.checkBudget()); t.stop != nil {
		return t.stop
	}
	for _, r := range t.routes {
		if err := r.Reset(ctx); err != nil {
			fmt.Fprintf(t.runner.Log, "The server of %s is not ready: %v\n", r.spec.Name, err)
			if t.stop = r.Recover(ctx); t.stop == nil {
				t.stop = r.Reset(ctx)
			}
			if t.stop != nil {
				return t.stop
			}
		}
	}
	main := t.routes[""]
	main.before, main.counted = main.Counters(ctx)
	for role, r := range t.routes {
		if role != "" && r.modelServer == main.modelServer {
			main.counted = false // the counters would mix two roles
		}
	}
	return nil
}

// A scripter says what the scripted model is to make an agent do.
type scripter func(*agents.Agent, *tasks.Task) (*meter.Script, error)

// script makes the agent run the task's solution, or copy its effect if it has no shell.
func (t *trial) script(ctx context.Context) (*meter.Script, error) {
	if t.runner.script != nil {
		return t.runner.script(t.agent.Agent, t.task)
	}
	script, err := t.agent.Script(t.task.RehearsalCommand(), func() ([]agents.Edit, error) {
		files, err := t.task.SolutionFiles(ctx, t.runner.sandbox)
		var edits []agents.Edit
		for _, f := range files {
			edits = append(edits, agents.Edit{Path: f.Path, Old: string(f.Old), New: string(f.New), Removes: f.New == nil})
		}
		return edits, err
	})
	if err == nil {
		script.Hold = t.runner.Hold
	}
	return script, err
}

// startMeters opens the routes. end is called if the budget runs out.
func (t *trial) startMeters(ctx context.Context, end func(error)) (meters []*meter.Meter, err error) {
	var script *meter.Script
	if t.rehearsal() {
		if script, err = t.script(ctx); err != nil {
			return nil, err
		}
	}
	for role, r := range t.routes {
		config := meter.Config{
			Role: role, Upstream: r.Upstream(), OnFetch: t.watch.Note,
			Thinking: *t.runner.Thinking, Temperature: t.runner.Temperature, Seed: t.runner.Seed,
		}
		if role == "" {
			config.Script = script
		} else if r.spec.Source == model.Rehearsal {
			config.Script = &meter.Script{}
		}
		if r.spec.Price != nil {
			config.OnExchange = func(e event.Exchange) {
				t.runner.spending.pay(*r.spec.Price, e)
				if err := t.runner.checkBudget(); err != nil {
					end(err)
				}
			}
		}
		r.meter.Store(meter.New(config))
		meters = append(meters, r.meter.Load())
	}
	return meters, nil
}

// checkServers makes the trial an error if a server died under it, and holds the
// replies against the server's own counters. The next trial revives the server.
func (t *trial) checkServers(ctx context.Context) error {
	for _, r := range t.routes {
		if err := r.Healthy(ctx); err != nil {
			t.record.Fault = cmp.Or(t.record.Fault, err.Error())
			return nil
		}
	}
	main := t.routes[""]
	if after, counted := main.Counters(ctx); counted && main.counted {
		t.record.Metrics = &record.Metrics{
			ProcessedTokens: after.Processed - main.before.Processed, OutputTokens: after.Output - main.before.Output,
			Mismatch: t.exchanges.Reconcile("", main.before, after),
		}
	}
	return nil
}
