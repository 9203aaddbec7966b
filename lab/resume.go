//go:build linux

package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/lab/record"
)

// ResumeOptions are what may differ when a run goes on.
type ResumeOptions struct {
	RetryErrors bool     // run again the trials whose outcome was an error, keeping each try
	Servers     []string // where the same model is served now
	Budget      *float64 // for the whole run, what it has spent included
	SameAs      *Options // if set, the run must have begun with these, apart from servers and budget

	Log      io.Writer
	Progress func(Progress)
}

// Resume runs the trials of the run in dir that have not finished. It refuses if
// an agent, a task, a model or a setting is not what it was. Its results are as [Run]'s.
func Resume(ctx context.Context, dir string, opts ResumeOptions) (record.Folder, error) {
	if _, err := record.Folder(dir).Run(); err != nil {
		return "", err
	}
	folder, err := lockFolder(dir)
	if err != nil {
		return "", err
	}
	old, err := folder.Run() // again, now that nobody else can write it
	r := &runner{folder: folder}
	var asked *request
	if err == nil {
		asked, err = amend(old, opts)
	}
	if err == nil {
		r.selection, err = asked.selection(ctx)
	}
	if err != nil {
		return "", errors.Join(err, folder.release())
	}
	return r.execute(ctx, func() (err error) {
		now := r.record
		if changes := differences(old, now); len(changes) > 0 {
			return changed(changes)
		}
		r.record = old
		for _, warning := range now.Warnings {
			old.Warnings = append(slices.DeleteFunc(old.Warnings, func(w string) bool { return w == warning }), warning)
		}
		// Debian's updates make an image hard to build again, so this is no refusal.
		if now.Image != old.Image {
			r.warn("The run was resumed on an image with other package versions, " + now.Image + ".")
		}
		if asked.moved {
			r.warn("The run was resumed on another server, whose hardware lab cannot see; times may not be comparable.")
		}
		if old.Request, err = json.Marshal(asked); err != nil {
			return err
		}
		return r.findPending(opts.RetryErrors)
	})
}

// amend returns the request that began a run, with what may change.
func amend(run *record.Run, opts ResumeOptions) (*request, error) {
	var r request
	if err := json.Unmarshal(run.Request, &r); err != nil {
		return nil, hint.Usagef("run.json does not say how the run was started: %w", err)
	}
	if err := r.readConfig(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	r.Log, r.Progress, r.Budget = opts.Log, opts.Progress, cmp.Or(opts.Budget, r.Budget)
	if len(opts.Servers) > 0 {
		r.moved, r.Servers = !slices.Equal(opts.Servers, r.Servers), opts.Servers
	}
	if opts.SameAs != nil {
		same := *opts.SameAs
		same.Servers, same.Budget = r.Servers, r.Budget
		if changes := changedFields("the option", r.Options, same); len(changes) > 0 {
			return nil, changed(changes)
		}
	}
	return &r, nil
}

func changed(changes []string) error {
	return hint.With(hint.Usagef("the run cannot go on, because %s", strings.Join(changes, "; ")), "undo the change, or start a new run")
}

// findPending reads the finished trials, and what they and earlier tries cost.
func (r *runner) findPending(retryErrors bool) error {
	for _, key := range r.record.Plan {
		t, err := r.folder.Trial(key.ID)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if t == nil || retryErrors && t.Outcome == record.Error {
			r.pending = append(r.pending, key)
		}
		if t != nil {
			r.spending.spend(t.Charged)
		}
		tries, err := r.folder.tries(key.ID)
		if err != nil {
			return err
		}
		for _, try := range tries {
			r.spending.spend(try.Charged)
		}
	}
	return nil
}

// differences names what would make a run's remaining trials unlike its finished ones.
func differences(old, now *record.Run) []string {
	// An agent that was left out stays out, even if it would install now.
	agents := slices.DeleteFunc(slices.Clone(now.Agents), func(a record.Agent) bool {
		return slices.ContainsFunc(old.LeftOut, func(l record.LeftOut) bool { return l.Agent == a.Name && l.Model == "" })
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
			Server: m.Server, Build: m.Build, Flags: m.Flags, Template: m.Template, ColdCache: m.ColdCache,
		}
	}
	return changedFields(subject, identity(old), identity(now))
}
