//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync/atomic"
	"time"

	"lab/lab/record"
	"lab/netwatch"
	"lab/netwatch/exchange"
)

const (
	ampleContext = 1 << 18     // tokens; no agent is known to need more
	launchLimit  = time.Minute // how long an agent may take to its first request, in an experiment
)

// tryLargerContext finds out whether an agent that gave up before its first request refused its context as
// too small. Each agent words that in its own way, so lab starts it again and changes only the context.
func (t *trial) tryLargerContext(ctx context.Context) error {
	size, rec := t.routes[""].facts.Context, &t.record
	gaveUp := len(t.exchanges.Exchanges) == 0 && rec.Verdict != nil && !rec.Verdict.Passed && !rec.TimedOut && rec.Limit == "" && rec.Faults == nil
	if !gaveUp || size == 0 || size >= ampleContext || !t.toldContext() {
		return nil
	}
	if calls, err := t.callsModel(ctx, ampleContext); !calls {
		return err
	}
	calls, err := t.callsModel(ctx, size) // it may have failed by chance
	if !calls && err == nil {
		rec.RefusedContext = size
	}
	return err
}

// toldContext reports whether the agent's profile tells it the size of the context.
func (t *trial) toldContext() bool {
	params := t.params(0)
	told, err := t.agent.Launch(params)
	params.Context = ampleContext
	other, otherErr := t.agent.Launch(params)
	return err == nil && otherErr == nil && !reflect.DeepEqual(told, other)
}

// callsModel starts the agent in a new jail, tells it of a context of that size, and ends it at its first request
// for text. No request reaches a server, and the network is as closed as in a trial.
// Only its attempts to go online are kept, apart from the trial's own.
func (t *trial) callsModel(ctx context.Context, size int) (calls bool, err error) {
	again := &trial{runner: t.runner, agent: t.agent, task: t.task, routes: map[string]*route{}}
	defer func() { err = errors.Join(err, again.close()) }()
	running, end := context.WithCancel(ctx)
	defer end()
	var called atomic.Bool
	handlers := map[string]http.Handler{}
	for role, r := range t.routes {
		server := &modelServer{spec: r.spec, name: r.name, facts: record.Model{Context: r.facts.Context}}
		again.routes[role] = &route{modelServer: server}
		handlers[role] = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if exchange.AsksForText(request.Method, request.URL.Path) {
				called.Store(true)
				end()
			}
			http.NotFound(w, request)
		})
	}
	again.routes[""].facts.Context = size
	if err := again.stage(ctx); err != nil {
		return false, err
	}
	again.dir = again.disk.Dir
	if again.watch, err = netwatch.Open(netwatch.Config{Authority: t.runner.authority, Routes: handlers, Home: again.staged.HomeDir()}); err != nil {
		return false, err
	}
	again.undo = append(again.undo, func() error { again.watch.Close(time.Time{}, nil, nil); return nil })
	if err := again.makeJail(ctx); err != nil {
		return false, err
	}
	defer time.AfterFunc(launchLimit, end).Stop()
	exit, err := again.jail.Run(running)
	err = errors.Join(err, again.jail.Close())
	seen := again.watch.Close(exit.Started, nil, nil)
	return called.Load(), errors.Join(err, record.WriteLines(t.runner.folder.Folder, t.record.ID, fmt.Sprintf("attempts-at-%d.jsonl", size), seen.Attempts))
}
