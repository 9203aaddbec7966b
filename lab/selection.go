//go:build linux

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"lab/netwatch"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"lab/agents"
	"lab/internal/hint"
	"lab/lab/model"
	"lab/lab/record"
	"lab/netwatch/drill"
	"lab/tasks"
)

const ownNames = "give each a [[model]] entry with its own name in lab.toml"

// A selection is an experiment with every name resolved and checked. Making one
// installs and starts nothing.
type selection struct {
	*experiment
	profiles []*agents.Profile
	optional map[string]bool // profiles that came with a set such as "all", and so may be left out
	dataSet
	replies *netwatch.Replies     // of a deep audit
	drills  []*drill.Drill        // in a run of drills, one for each task
	models  [][]model.Spec        // each model, on each of its servers
	roles   map[string]model.Spec // those that some profile uses
}

func (r *request) selection(ctx context.Context) (*selection, error) {
	e, err := r.experiment()
	if err != nil {
		return nil, err
	}
	l := &selection{experiment: e}
	if err := l.chooseAgents(); err != nil {
		return nil, err
	}
	if len(e.Drills) > 0 {
		err = l.chooseDrills(r.Dir)
	} else {
		err = l.chooseTasks()
	}
	if err != nil {
		return nil, err
	}
	if err := l.deepen(r.Dir); err != nil {
		return nil, err
	}
	if err := l.chooseModels(ctx); err != nil {
		return nil, err
	}
	if n := len(l.profiles) * len(l.Privacy) * len(l.models) * len(l.tasks) * l.Repeats; n > mostTrials {
		return nil, hint.Usagef("the plan has %s trials, and the limit is %s", humanize.Comma(int64(n)), humanize.Comma(mostTrials))
	}
	return l, l.chooseRoles(ctx)
}

// Profiles returns the profiles that a run would take names for, given the path of its lab.toml or "".
func Profiles(config string, names []string) ([]*agents.Profile, error) {
	r, err := newRequest(Options{Config: config, Agents: names, Rehearse: true})
	if err != nil {
		return nil, err
	}
	e, err := r.experiment()
	if err != nil {
		return nil, err
	}
	return agents.Select(e.Agents, e.variants())
}

func (e *experiment) variants() agents.Variants {
	return agents.Variants{File: e.Config, Definitions: e.file.Agent}
}

func (l *selection) chooseAgents() (err error) {
	variants := l.variants()
	if l.profiles, err = agents.Select(l.Agents, variants); err != nil {
		return err
	}
	l.optional = map[string]bool{}
	for _, p := range l.profiles {
		if version := l.latest[p.Source]; version != "" && p.WantsLatest() {
			err = errors.Join(err, p.SetLatest(version))
		} else if !p.WantsLatest() {
			l.optional[p.Name] = true
		}
	}
	if err != nil {
		return err
	}
	named := slices.DeleteFunc(slices.Clone(l.Agents), isSet)
	if len(named) == 0 {
		return nil
	}
	required, err := agents.Select(named, variants)
	for _, p := range required {
		l.optional[p.Name] = false
	}
	return err
}

// entry returns lab.toml's entry of that name, or else a model with that source.
func (l *selection) entry(name string) (spec model.Spec, found bool) {
	for _, m := range l.file.Model {
		if strings.EqualFold(cmp.Or(m.Name, m.Source), name) {
			return m, true
		}
	}
	return model.Spec{Source: name}, false
}

func (l *selection) checkModel(ctx context.Context, name, server string) (model.Spec, error) {
	spec, found := l.entry(name)
	spec.Server = cmp.Or(server, spec.Server)
	spec.Context = cmp.Or(l.contextFlag, spec.Context, l.Context)
	if spec.Server == "" {
		spec.Binary = cmp.Or(spec.Binary, l.LlamaServer)
	}
	check := model.Check
	if l.elsewhere {
		check = checkElsewhere
	}
	checked, err := check(ctx, spec)
	if near := hint.Nearest(name, l.entryNames()); err != nil && !found && near != "" {
		err = hint.With(err, "did you mean %q?", near)
	}
	if err != nil && found {
		err = fmt.Errorf("model %s: %w", name, err)
	}
	return checked, err
}

func (e *experiment) entryNames() []string {
	var names []string
	for _, m := range e.file.Model {
		names = append(names, cmp.Or(m.Name, m.Source))
	}
	return names
}

// modelNames defaults to the entries of lab.toml that play no role, and then to
// whatever an attached server has loaded, or rehearsal.
func (l *selection) modelNames() ([]string, error) {
	entries := l.entryNames()
	for i, name := range entries {
		if name == "" || slices.ContainsFunc(entries[:i], func(other string) bool { return strings.EqualFold(other, name) }) {
			return nil, hint.Usagef("%s: [[model]] number %d needs a name of its own", l.Config, i+1)
		}
	}
	if len(l.Models) > 0 {
		return l.Models, nil
	}
	for _, roleModel := range l.file.Roles {
		entries = slices.DeleteFunc(entries, func(name string) bool { return strings.EqualFold(name, roleModel) })
	}
	if len(entries) == 0 {
		return []string{""}, nil
	}
	return entries, nil
}

// serversOf returns the URLs for a model, where "" leaves it to its entry. An
// entry's own server gives way only to the flag, and never if the entry has a
// key or a price, which belong to that server.
func (l *selection) serversOf(name string) []string {
	entry, _ := l.entry(name)
	if len(l.Servers) == 0 || entry.Server != "" && (!l.serverFlag || entry.KeyEnv != "" || entry.Price != nil) {
		return []string{""}
	}
	return l.Servers
}

// specs lists the models under test, on each of their servers, and those of roles.
func (l *selection) specs() []model.Spec {
	specs := slices.Concat(l.models...)
	for _, role := range slices.Sorted(maps.Keys(l.roles)) {
		specs = append(specs, l.roles[role])
	}
	return specs
}

func (l *selection) chooseModels(ctx context.Context) error {
	names, err := l.modelNames()
	if err != nil {
		return err
	}
	for _, name := range names {
		var specs []model.Spec
		for _, server := range l.serversOf(name) {
			spec, err := l.checkModel(ctx, name, server)
			if err != nil {
				return err
			}
			if slices.ContainsFunc(specs, func(s model.Spec) bool { return s.Server == spec.Server }) {
				return hint.Usagef("the server %s is named twice", server)
			}
			specs = append(specs, spec)
		}
		if slices.ContainsFunc(l.models, func(m []model.Spec) bool { return m[0].Name == specs[0].Name }) {
			return hint.With(hint.Usagef("two models are named %q", specs[0].Name), ownNames)
		}
		l.models = append(l.models, specs)
	}
	return nil
}

func (l *selection) chooseRoles(ctx context.Context) error {
	var used []string
	for _, p := range l.profiles {
		used = append(used, p.Roles...)
	}
	l.roles = map[string]model.Spec{}
	for _, typed := range slices.Sorted(maps.Keys(l.file.Roles)) {
		role := strings.ToLower(strings.TrimSpace(typed))
		if !slices.Contains(used, role) {
			if hint.Nearest(role, used) != "" {
				return fmt.Errorf("%s: %w", l.Config, hint.Unknown("role", role, used))
			}
			fmt.Fprintf(l.Log, "None of these agents has the role %q\n", role)
			continue
		}
		if len(l.Servers) > 1 {
			return hint.With(hint.Usagef("the role %q would serve several trials at once", role), "name one server, or run a shard on each")
		}
		spec, err := l.checkModel(ctx, l.file.Roles[typed], "")
		if err != nil {
			return fmt.Errorf("role %s: %w", role, err)
		}
		// Models of one name share a server.
		if slices.ContainsFunc(l.specs(), func(s model.Spec) bool {
			return s.Name == spec.Name && (s.Source != spec.Source || s.Server != spec.Server)
		}) {
			return hint.With(hint.Usagef("role %s: two models are named %q", role, spec.Name), ownNames)
		}
		l.roles[role] = spec
	}
	if l.Budget != nil && len(l.prices()) == 0 {
		return hint.With(hint.Usagef("a budget is set, but no model has a price"), "add price = { input = …, output = … } to its [[model]] entry")
	}
	return nil
}

// label names an agent's row.
func (l *selection) label(profile, level string) string {
	if len(l.Privacy) == 1 {
		return profile
	}
	return fmt.Sprintf("%s (%s)", profile, level)
}

func (l *selection) timeout(task *tasks.Task) time.Duration {
	return cmp.Or(l.Timeout, task.Timeout, defaultTimeout) + l.hold(task)
}

// plan is the trials of every agent, including those that may yet be left out.
func (l *selection) plan(seed uint64) []record.Key {
	var rows, models, names []string
	for _, p := range l.profiles {
		for _, level := range l.Privacy {
			rows = append(rows, l.label(p.Name, level))
		}
	}
	for _, m := range l.models {
		models = append(models, m[0].Name)
	}
	for _, t := range slices.SortedFunc(slices.Values(slices.Concat(l.tasks, l.unprepared)), func(a, b *tasks.Task) int {
		return cmp.Or(cmp.Compare(b.Timeout, a.Timeout), cmp.Compare(a.Name, b.Name))
	}) {
		names = append(names, t.Name)
	}
	plan := makePlan(rows, models, names, l.Repeats, seed, l.Shard)
	return slices.DeleteFunc(plan, func(key record.Key) bool { return l.task(key.Task) == nil || l.outOfAudit(key) })
}

// leaveOut returns why a profile's rows cannot run, or an error if it was asked for by name.
func (l *selection) leaveOut(p *agents.Profile, model string, why error) ([]record.LeftOut, error) {
	if !l.optional[p.Name] {
		return nil, why
	}
	fmt.Fprintf(l.Log, "Leaving out %s: %v\n", p.Name, why)
	var rows []record.LeftOut
	for _, level := range l.Privacy {
		rows = append(rows, record.LeftOut{Agent: l.label(p.Name, level), Model: model, Reason: why.Error()})
	}
	return rows, nil
}

// fits checks an agent against a model's context, where that is known.
func fits(p *agents.Profile, spec model.Spec, context int) error {
	if context == 0 || p.MinContext <= context {
		return nil
	}
	err := hint.Usagef("%s needs a context of %d tokens, but the server has %d", p.Name, p.MinContext, context)
	if spec.Server != "" {
		return hint.With(err, "restart the server with -c %d, or leave %s out of --agents", p.MinContext, p.Name)
	}
	return hint.With(err, "pass --context %d, or leave %s out of --agents", p.MinContext, p.Name)
}
