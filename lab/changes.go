//go:build linux

package lab

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/lab/record"
)

func changed(changes []string) error {
	return hint.With(hint.Usagef("the run cannot go on, because %s", strings.Join(changes, "; ")), "undo the change, or start a new run")
}

// differences names what would make a run's remaining trials unlike its finished ones.
func differences(old, now *record.Run) []string {
	// An agent that was left out stays out, even if it would install now.
	agents := slices.DeleteFunc(slices.Clone(now.Agents), func(a record.Agent) bool {
		return slices.ContainsFunc(old.LeftOut, func(l record.LeftOut) bool { return l.Agent == a.Name && l.Model == "" && l.Task == "" })
	})
	return slices.Concat(
		compare("agent", old.Agents, agents, func(a record.Agent) (string, any) {
			return a.Name, map[string]string{"version": a.Version, "digest": a.Digest, "privacy": a.Privacy}
		}),
		compare("task", old.Tasks, now.Tasks, func(t record.Task) (string, any) { return t.Name, map[string]string{"digest": t.Digest} }),
		compare("model", old.Models, now.Models, func(m record.Model) (string, any) { return m.Name, nil }),
		changedFields("the setting", old.Settings, now.Settings),
		changedFields("the price of", old.Prices, now.Prices),
	)
}

// compare matches two lists by name, and compares the facts that identify gives.
func compare[T any](kind string, old, now []T, identify func(T) (name string, facts any)) []string {
	before := map[string]any{}
	for _, item := range old {
		name, facts := identify(item)
		before[name] = facts
	}
	var changes []string
	for _, item := range now {
		name, facts := identify(item)
		if was, known := before[name]; known {
			changes = append(changes, changedFields(fmt.Sprintf("the %s %s has changed: its", kind, name), was, facts)...)
		} else {
			changes = append(changes, fmt.Sprintf("the %s %s is new", kind, name))
		}
		delete(before, name)
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		changes = append(changes, fmt.Sprintf("the %s %s is gone", kind, name))
	}
	return changes
}

// changedFields compares two values by their JSON fields.
func changedFields(subject string, old, now any) []string {
	var fields [2]map[string]json.RawMessage
	for i, v := range []any{old, now} {
		data, _ := json.Marshal(v) // plain data always encodes, and decodes
		_ = json.Unmarshal(data, &fields[i])
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(fields[0])), maps.Keys(fields[1]))
	slices.Sort(names)
	var changes []string
	for _, name := range slices.Compact(names) {
		switch was, is := string(fields[0][name]), string(fields[1][name]); {
		case was == is:
		case name == "digest" || name == "template":
			changes = append(changes, fmt.Sprintf("%s %s differs", subject, name))
		default:
			changes = append(changes, fmt.Sprintf("%s %s was %s and is now %s", subject, name, orUnset(was), orUnset(is)))
		}
	}
	return changes
}

func orUnset(value string) string {
	if value == "" {
		return "unset"
	}
	return value
}

// modelChanges compares all that is known of a model but where it is served and how fast.
func modelChanges(subject string, old, now record.Model) []string {
	identity := func(m record.Model) record.Model {
		return record.Model{
			Loaded: m.Loaded, Digest: m.Digest, Rehearsal: m.Rehearsal, Context: m.Context,
			Server: m.Server, Build: m.Build, Flags: m.Flags, Config: m.Config, Template: m.Template, ColdCache: m.ColdCache,
		}
	}
	if old.ConfigUnknown {
		now.Config = nil
	}
	return changedFields(subject, identity(old), identity(now))
}
