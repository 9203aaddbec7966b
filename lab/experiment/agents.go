//go:build linux

package experiment

import (
	"fmt"
	"slices"
	"strings"

	"lab/agents"
)

// Profiles returns the profiles that a run would take names for, given the path of its lab.toml or "".
func Profiles(config string, names []string) ([]*agents.Profile, error) {
	r := Request{Config: config, Settings: Settings{Agents: names}, Rehearse: true}
	if err := r.ReadConfig(); err != nil {
		return nil, err
	}
	e, err := Merge(r, nil)
	if err != nil {
		return nil, err
	}
	return agents.Select(e.Agents, agents.Variants{File: e.Config, Definitions: e.File.Agent})
}

// ChooseAgents sets Profiles and Optional.
func (e *Experiment) ChooseAgents() (err error) {
	variants := agents.Variants{File: e.Config, Definitions: e.File.Agent}
	if e.Profiles, err = agents.Select(e.Agents, variants); err != nil {
		return err
	}
	e.Optional = map[string]bool{}
	for _, p := range e.Profiles {
		if !p.WantsLatest() {
			e.Optional[p.Name] = true
		} else if version := e.Request.Latest[p.Source]; version != "" {
			if err := p.SetLatest(version); err != nil {
				return err
			}
		}
	}
	named := slices.DeleteFunc(slices.Clone(e.Agents), func(name string) bool { return slices.Contains(agents.Sets(), strings.ToLower(name)) })
	if len(named) == 0 {
		return nil
	}
	required, err := agents.Select(named, variants)
	for _, p := range required {
		e.Optional[p.Name] = false
	}
	return err
}

// Row names the row of the tables that a profile has at a privacy level.
func (e *Experiment) Row(profile, level string) string {
	if len(e.Privacy) == 1 {
		return profile
	}
	return fmt.Sprintf("%s (%s)", profile, level)
}
