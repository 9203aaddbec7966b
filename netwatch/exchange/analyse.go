package exchange

import (
	"cmp"
	"context"
	"slices"
	"time"

	"lab/netwatch/event"
)

// Analyse says where a trial's time, tokens and cache went. It asks a
// llama-server for its template and tokenizer, which touches neither its cache
// nor its counters, but takes its time: no agent should be timed meanwhile.
func (l *Log) Analyse(ctx context.Context, wall time.Duration) event.Analysis {
	a := event.Analysis{Time: l.splitTime(wall.Seconds()), Other: l.other}
	var (
		split     = event.TokenSplit{DefinitionOf: map[string]int64{}, ResultsOf: map[string]int64{}}
		possible  *int64
		splitErr  error
		cacheErr  error
		models    = map[string]*tokenizer{} // since each has its own tokens and cache
		latest    = map[int]int{}           // the latest exchange of each thread that had its prompt counted
		toolNames = toolsByCall(l.Transcript)
	)
	for i, x := range l.Exchanges {
		if x.PromptTokens == nil {
			continue
		}
		e := l.entries[i]
		if models[e.Route.Model] == nil {
			models[e.Route.Model] = newTokenizer(e.Route)
		}
		model := models[e.Route.Model]

		var reusable *int64
		if model.inexact == nil {
			reusable, model.inexact = model.reusable(ctx, e.Call, x)
		}
		possible, cacheErr = plus(possible, reusable), cmp.Or(cacheErr, model.inexact)
		if before, ok := latest[e.thread]; ok && l.entries[before].Route == e.Route {
			a.Misses = append(a.Misses, l.misses(ctx, model, before, i, reusable)...)
		} else if reusable != nil {
			a.Misses = append(a.Misses, l.serverMiss(i, *reusable)...)
		}
		latest[e.thread] = i
		if splitErr == nil {
			splitErr = model.split(ctx, e.parseRequest(), *x.PromptTokens, toolNames, &split)
		}
	}
	if len(latest) > 0 && cacheErr == nil {
		a.PossibleCached = possible
	}
	if len(latest) > 0 && splitErr == nil {
		a.Tokens = &split
	}
	if err := cmp.Or(cacheErr, splitErr); err != nil {
		a.Unknown = clip(err.Error(), 300)
	}
	return a
}

// The phases of an exchange. Where exchanges overlap, a moment goes to the first of these that is under way.
const (
	generation = iota
	prompting
	undivided
	phases
)

// splitTime divides the wall time. The parts add up to it.
func (l *Log) splitTime(wall float64) *event.TimeSplit {
	type edge struct {
		at            float64
		phase, change int
	}
	var edges []edge
	span := func(phase int, from, to float64) {
		edges = append(edges, edge{min(max(from, 0), wall), phase, 1}, edge{min(max(to, 0), wall), phase, -1})
	}
	for i, x := range l.Exchanges {
		e := l.entries[i]
		if e.Forwarded.IsZero() || turnedAway(x) {
			continue
		}
		switch from := l.since(e.Forwarded); {
		case e.outputSeconds != nil:
			turn := max(x.End-*e.outputSeconds, from)
			span(prompting, from, turn)
			span(generation, turn, x.End)
		case x.FirstToken != nil:
			span(prompting, from, *x.FirstToken)
			span(generation, *x.FirstToken, x.End)
		case e.streamed && value(x.OutputTokens) == 0:
			span(prompting, from, x.End)
		default:
			span(undivided, from, x.End)
		}
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Compare(a.at, b.at) })
	var open [phases]int
	var seconds [phases]float64
	for i, e := range edges {
		if phase := slices.IndexFunc(open[:], func(n int) bool { return n > 0 }); phase >= 0 {
			seconds[phase] += e.at - edges[i-1].at
		}
		open[e.phase] += e.change
	}
	split := &event.TimeSplit{Startup: wall, Prompt: seconds[prompting], Generation: seconds[generation], Undivided: seconds[undivided]}
	if len(l.Exchanges) > 0 {
		split.Startup = min(max(l.Exchanges[0].Start, 0), wall)
	}
	split.Rest = max(wall-split.Startup-split.Prompt-split.Generation-split.Undivided, 0)
	return split
}
