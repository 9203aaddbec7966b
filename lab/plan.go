//go:build linux

package lab

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"

	"lab/lab/record"
)

// A round is all agents on one model, task and repeat. It is never split between
// shards or servers, so that paired comparisons do not cross hardware.
type round []record.Key

// A roundName tells one round from all others.
type roundName struct {
	model, task string
	repeat      int
}

func roundOf(key record.Key) roundName { return roundName{key.Model, key.Task, key.Repeat} }

// makePlan orders the trials: a model at a time, so that each is loaded once;
// then a repeat at a time, with tasks and each round's agents shuffled, so that
// drift and an interruption treat all agents alike.
//
// Shards are dealt rounds in turn, which does not depend on the seed. tasks must
// be sorted by their expected length for that to balance time as well as count.
func makePlan(agents, models, tasks []string, repeats int, seed uint64, shard *record.Shard) []record.Key {
	random := rand.New(rand.NewPCG(seed, 0))
	var plan []record.Key
	for m, model := range models {
		for repeat := range repeats {
			for _, t := range random.Perm(len(tasks)) {
				order := random.Perm(len(agents))
				if dealt := (m*len(tasks)+t)*repeats + repeat; shard != nil && dealt%shard.Count != shard.Index-1 {
					continue
				}
				for _, a := range order {
					plan = append(plan, newKey(agents[a], model, tasks[t], repeat+1))
				}
			}
		}
	}
	return plan
}

var (
	plainName = regexp.MustCompile(`^[a-z0-9][a-z0-9.@-]{0,47}$`)
	notPlain  = regexp.MustCompile(`[^A-Za-z0-9.@-]+`)
)

// newKey gives a trial an id that is safe as a folder's name, on file systems
// that ignore case too, and that no other trial has.
func newKey(agent, model, task string, repeat int) record.Key {
	id, altered := "", false
	for _, name := range []string{agent, model, task} {
		if !plainName.MatchString(name) {
			name, altered = notPlain.ReplaceAllString(name, "-"), true
			name = name[:min(len(name), 48)]
		}
		id += name + "_"
	}
	id += fmt.Sprint(repeat)
	if altered {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", agent, model, task))
		id += fmt.Sprintf("_%x", sum[:4])
	}
	return record.Key{ID: id, Agent: agent, Model: model, Task: task, Repeat: repeat}
}

// rounds groups the consecutive keys of one model.
func rounds(keys []record.Key, model string) []round {
	var all []round
	for _, key := range keys {
		if key.Model != model {
			continue
		}
		if n := len(all) - 1; n >= 0 && roundOf(all[n][0]) == roundOf(key) {
			all[n] = append(all[n], key)
		} else {
			all = append(all, round{key})
		}
	}
	return all
}

// withoutLeftOut drops the trials of agents that cannot run.
func withoutLeftOut(plan []record.Key, leftOut []record.LeftOut) []record.Key {
	return slices.DeleteFunc(plan, func(key record.Key) bool {
		return slices.ContainsFunc(leftOut, func(l record.LeftOut) bool {
			return l.Agent == key.Agent && (l.Model == "" || l.Model == key.Model) && (l.Task == "" || l.Task == key.Task)
		})
	})
}
