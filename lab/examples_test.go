//go:build linux

package lab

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
	files, _ := filepath.Glob("../examples/*.toml")
	if len(files) == 0 {
		t.Fatal("there are no examples")
	}
	for _, file := range files {
		r, err := newRequest(Options{Config: file})
		if err != nil {
			t.Fatal(err)
		}
		e, err := r.experiment()
		if err != nil {
			t.Fatal(err)
		}
		l := &selection{experiment: e}
		if err := l.chooseAgents(); err != nil {
			t.Fatal(err)
		}
		untried := slices.ContainsFunc(l.profiles, func(p *agents.Profile) bool { return p.Untried != "" })
		if untried != strings.HasPrefix(r.ConfigText, "# UNTRIED") {
			t.Errorf("%s: its first line and its profiles disagree on whether it was tried", file)
		}
		for _, p := range l.profiles {
			for _, role := range p.Roles {
				if _, found := l.entry(e.file.Roles[role]); !found {
					t.Errorf("%s: no model plays the role %s", file, role)
				}
			}
		}
	}
}
