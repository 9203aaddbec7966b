//go:build linux

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"lab/agents"
	"lab/lab/model"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/netwatch/exchange"
	"lab/netwatch/meter"
	"lab/netwatch/script"
	"lab/tasks"
)

// A route is a trial's way to one model server. The network is made before the
// server's turn comes, and a restart can move the server, so the meter comes late.
type route struct {
	*modelServer
	meter   atomic.Pointer[meter.Meter]
	before  exchange.Counters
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
	if t.runner.drills != nil { // drills share the server, and use neither its cache nor its counters
		if t.routes[""].Healthy(ctx) != nil {
			t.stop = errors.New("llama-server has stopped")
		}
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
type scripter func(*agents.Agent, *tasks.Task) (*script.Script, error)

// script is what the scripted model says in this trial. end is called at a drill's limit.
func (t *trial) script(ctx context.Context, end func(error)) (*script.Script, error) {
	if d := t.runner.drill(t.task.Name); d != nil {
		return t.drillScript(d, end)
	}
	if t.runner.script != nil {
		return t.runner.script(t.agent.Agent, t.task)
	}
	// The solution is that of the whole task, so it comes in the last turn.
	var turns []script.Script
	for range t.task.FollowUps {
		idle, err := t.agent.Script("pwd", func() ([]agents.Edit, error) { return nil, nil })
		if err != nil {
			return nil, err
		}
		turns = append(turns, *idle)
	}
	last, err := t.solutionScript(ctx)
	if err != nil {
		return nil, err
	}
	turns = append(turns, *last)
	turns[0].FollowUps = turns[1:]
	return &turns[0], nil
}

// solutionScript makes the agent run the task's solution, or copy its effect if it cannot.
func (t *trial) solutionScript(ctx context.Context) (*script.Script, error) {
	script, err := t.agent.Script(t.task.RehearsalCommand(), func() ([]agents.Edit, error) {
		files, err := t.task.SolutionFiles(ctx, t.runner.sandbox)
		var edits []agents.Edit
		for _, f := range files {
			edits = append(edits, agents.Edit{Path: f.Path, Old: string(f.Old), New: string(f.New)})
		}
		return edits, err
	})
	if err == nil {
		script.Hold = t.runner.hold(t.task)
	}
	return script, err
}

// startMeters opens the routes. A script can call end to stop the agent.
func (t *trial) startMeters(ctx context.Context, end func(error)) (meters []*meter.Meter, err error) {
	var played *script.Script
	if t.rehearsal() {
		if played, err = t.script(ctx, end); err != nil {
			return nil, err
		}
	}
	for role, r := range t.routes {
		config := meter.Config{
			Role: role, Upstream: r.Upstream(), OnFetch: t.watch.Note,
			Thinking: *t.runner.Thinking, Temperature: t.runner.Temperature, Seed: t.runner.Seed,
			RejectedEfforts: r.facts.RejectedEfforts, Checkpoints: r.facts.Checkpoints,
		}
		if role == "" {
			config.Script = played
		} else if r.spec.Source == model.Rehearsal {
			config.Script = &script.Script{}
		}
		if r.spec.Price != nil {
			config.OnExchange = func(x event.Exchange) { t.pay(record.Price(*r.spec.Price), x) }
		}
		r.meter.Store(meter.New(config))
		meters = append(meters, r.meter.Load())
	}
	return meters, nil
}

// checkServers makes the trial an error if a server died or changed under it, counts the replies that
// were cut, and holds all replies against the server's own counters. The next trial revives the server.
func (t *trial) checkServers(ctx context.Context) error {
	for role, r := range t.routes {
		own := slices.DeleteFunc(slices.Clone(t.exchanges.Exchanges), func(x event.Exchange) bool { return x.Role != role })
		err := r.Review(own)
		if err == nil {
			err = r.Healthy(ctx)
		}
		if err != nil {
			t.blame(record.FaultOfServer, err)
			return nil
		}
	}
	main := t.routes[""]
	var after exchange.Counters
	if main.counted {
		after, main.counted = main.Counters(ctx)
	}
	if !main.counted {
		t.exchanges.Recount(ctx, nil, nil)
		return nil
	}
	t.exchanges.Recount(ctx, &main.before, &after)
	t.record.Metrics = &record.Metrics{
		ProcessedTokens: after.Processed - main.before.Processed, OutputTokens: after.Output - main.before.Output,
		Mismatch: t.exchanges.Reconcile("", main.before, after),
	}
	return nil
}
