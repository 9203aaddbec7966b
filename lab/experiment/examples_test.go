//go:build linux

package experiment

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lab/agents"
)

// The examples name servers that do not exist, so only their files are checked here.
func TestExamplesAreSound(t *testing.T) {
	t.Setenv("LAB_CONFIG", t.TempDir())
	files, _ := filepath.Glob("../../examples/*.toml")
	if len(files) == 0 {
		t.Fatal("there are no examples")
	}
	for _, file := range files {
		r := Request{Config: file}
		if err := r.ReadConfig(); err != nil {
			t.Fatal(err)
		}
		e, err := Merge(r, nil)
		if err != nil {
			t.Fatal(err)
		}
		if err := e.ChooseAgents(); err != nil {
			t.Fatal(err)
		}
		untried := slices.ContainsFunc(e.Profiles, func(p *agents.Profile) bool { return p.Untried != "" })
		if untried != strings.HasPrefix(r.ConfigText, "# UNTRIED") {
			t.Errorf("%s: its first line and its profiles disagree on whether it was tried", file)
		}
		for _, p := range e.Profiles {
			for _, role := range p.Roles {
				if _, found := e.entry(e.File.Roles[role]); !found {
					t.Errorf("%s: no model plays the role %s", file, role)
				}
			}
		}
	}
}
