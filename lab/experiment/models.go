//go:build linux

package experiment

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/lab/model"
	"lab/lab/record"
)

const ownNames = "give each a [[model]] entry with its own name in lab.toml"

// A ModelCheck completes a model's entry, or says what is wrong with it. [model.Check] is the usual one.
type ModelCheck func(context.Context, model.Spec) (model.Spec, error)

// entry returns lab.toml's entry of that name, or else a model with that source.
func (e *Experiment) entry(name string) (spec model.Spec, found bool) {
	for _, m := range e.File.Model {
		if strings.EqualFold(cmp.Or(m.Name, m.Source), name) {
			return m, true
		}
	}
	return model.Spec{Source: name}, false
}

func (e *Experiment) checkModel(ctx context.Context, check ModelCheck, name, server string) (model.Spec, error) {
	spec, found := e.entry(name)
	spec.Server = cmp.Or(server, spec.Server)
	if e.Request.Thinking != nil { // a flag overrides an entry, as the file's own key does not
		spec.Thinking = nil
	}
	if e.Request.Temperature != nil {
		spec.Temperature = nil
	}
	if e.Request.Seed != nil {
		spec.Seed = nil
	}
	spec.Context = cmp.Or(e.Request.Context, spec.Context, e.Context)
	if server != "" && e.Request.LlamaServer != "" && len(e.File.Roles) == 0 {
		return spec, hint.With(hint.Usagef("--llama-server does not apply, because lab attaches to %s and starts no server", server), "leave out one of the two")
	} else if spec.Server == "" {
		spec.Binary = cmp.Or(spec.Binary, e.LlamaServer)
	}
	checked, err := check(ctx, spec)
	if near := hint.Nearest(name, e.entryNames()); err != nil && !found && near != "" {
		err = hint.With(err, "did you mean %q?", near)
	}
	if err != nil && found {
		err = fmt.Errorf("model %s: %w", name, err)
	}
	return checked, err
}

func (e *Experiment) entryNames() []string {
	var names []string
	for _, m := range e.File.Model {
		names = append(names, cmp.Or(m.Name, m.Source))
	}
	return names
}

func (e *Experiment) knownModels() []string { return append(model.Names(), e.entryNames()...) }

// modelsUnderTest defaults to the entries of lab.toml that play no role, and then to
// whatever an attached server has loaded, or rehearsal.
func (e *Experiment) modelsUnderTest() ([]string, error) {
	entries := e.entryNames()
	for i, name := range entries {
		if name == "" || slices.ContainsFunc(entries[:i], func(other string) bool { return strings.EqualFold(other, name) }) {
			return nil, hint.Usagef("%s: [[model]] number %d needs a name of its own", e.Config, i+1)
		}
	}
	if len(e.Models) > 0 {
		return e.Models, nil
	}
	for _, roleModel := range e.File.Roles {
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
func (e *Experiment) serversOf(name string) []string {
	entry, _ := e.entry(name)
	if len(e.Servers) == 0 || entry.Server != "" && (len(e.Request.Servers) == 0 || entry.KeyEnv != "" || entry.Price != nil) {
		return []string{""}
	}
	return e.Servers
}

// AllSpecs lists the models under test, on each of their servers, and those of roles.
func (e *Experiment) AllSpecs() []model.Spec {
	specs := slices.Concat(e.Specs...)
	for _, role := range slices.Sorted(maps.Keys(e.Roles)) {
		specs = append(specs, e.Roles[role])
	}
	return specs
}

// ChooseModels sets Specs and Roles, once the agents are chosen.
func (e *Experiment) ChooseModels(ctx context.Context, check ModelCheck) error {
	names, err := e.modelsUnderTest()
	if err != nil {
		return err
	}
	for _, name := range names {
		var specs []model.Spec
		for _, server := range e.serversOf(name) {
			spec, err := e.checkModel(ctx, check, name, server)
			if err != nil {
				return err
			}
			if slices.ContainsFunc(specs, func(s model.Spec) bool { return s.Server == spec.Server }) {
				return hint.Usagef("the server %s is named twice", server)
			}
			specs = append(specs, spec)
		}
		if slices.ContainsFunc(e.Specs, func(m []model.Spec) bool { return m[0].Name == specs[0].Name }) {
			return hint.With(hint.Usagef("two models are named %q", specs[0].Name), ownNames)
		}
		e.Specs = append(e.Specs, specs)
	}
	if err := e.chooseRoles(ctx, check); err != nil {
		return err
	}
	if e.Budget != nil && len(e.Prices()) == 0 {
		return hint.With(hint.Usagef("a budget is set, but no model has a price"), "add price = { input = …, output = … } to its [[model]] entry")
	}
	return nil
}

// CheckFlags refuses a server's flag that lab's edits of the requests would undo.
func (e *Experiment) CheckFlags() error {
	for _, spec := range e.AllSpecs() {
		if err := model.Contradiction(spec, record.Settings{Thinking: *e.Thinking, Temperature: e.Temperature, SamplingSeed: e.Seed}); err != nil {
			return err
		}
	}
	return nil
}

// ModelNames lists the models under test.
func (e *Experiment) ModelNames() (names []string) {
	for _, specs := range e.Specs {
		names = append(names, specs[0].Name)
	}
	return names
}

// Prices has the price of each model that has one, by name.
func (e *Experiment) Prices() map[string]record.Price {
	prices := map[string]record.Price{}
	for _, spec := range e.AllSpecs() {
		if spec.Price != nil {
			prices[spec.Name] = record.Price(*spec.Price)
		}
	}
	return prices
}

func (e *Experiment) chooseRoles(ctx context.Context, check ModelCheck) error {
	var used []string
	for _, p := range e.Profiles {
		used = append(used, p.Roles...)
	}
	e.Roles = map[string]model.Spec{}
	for _, typed := range slices.Sorted(maps.Keys(e.File.Roles)) {
		role := strings.ToLower(strings.TrimSpace(typed))
		if !slices.Contains(used, role) {
			if hint.Nearest(role, used) != "" {
				return fmt.Errorf("%s: %w", e.Config, hint.Unknown("role", role, used))
			}
			fmt.Fprintf(e.Log, "None of these agents has the role %q\n", role)
			continue
		}
		if len(e.Servers) > 1 {
			return hint.With(hint.Usagef("the role %q would serve several trials at once", role), "name one server, or run a shard on each")
		}
		spec, err := e.checkModel(ctx, check, e.File.Roles[typed], "")
		if err != nil {
			return fmt.Errorf("role %s: %w", role, err)
		}
		// Models of one name share a server.
		if slices.ContainsFunc(e.AllSpecs(), func(s model.Spec) bool {
			return s.Name == spec.Name && (s.Source != spec.Source || s.Server != spec.Server)
		}) {
			return hint.With(hint.Usagef("role %s: two models are named %q", role, spec.Name), ownNames)
		}
		e.Roles[role] = spec
	}
	return nil
}
