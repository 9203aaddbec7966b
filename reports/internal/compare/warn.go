package compare

import (
	"fmt"
	"slices"

	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/sections"
	"lab/reports/internal/table"
)

// warn names all but the agents that differs between the runs, or that one of them lacks.
func (c *Comparison) warn(a, b *pool.Pool, onlyA, onlyB []*figures.Row) {
	say := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(c.Warnings, text) {
			c.Warnings = append(c.Warnings, text)
		}
	}
	for _, p := range c.Pairs {
		x, y := p.a.Model, p.b.Model
		if x.Rehearsal || y.Rehearsal {
			c.Rehearsal = sections.Rehearsal
		}
		runA, runB := a.FirstWith(x.Name), b.FirstWith(y.Name)
		if x.Name != y.Name {
			say("The models differ: %s against %s.", x.Name, y.Name)
		} else if d := pool.Differ(pool.ModelFacts(x, runA.Settings), pool.ModelFacts(y, runB.Settings)); d != "" {
			say("The model %s differs: %s.", x.Name, d)
		}
		for _, role := range p.a.Roles() {
			if d := pool.Differ(pool.RoleFacts(runA.Roles[role]), pool.RoleFacts(runB.Roles[role])); d != "" {
				say("The role %s differs: %s.", role, d)
			}
		}
		for _, d := range pool.OtherConditions(x, runA.Settings, y, runB.Settings) {
			say("The conditions differ: %s.", d)
		}
	}
	if x, y := machines(a), machines(b); !slices.Equal(x, y) {
		say("The hardware differs: %s against %s.", table.List(x), table.List(y))
	}
	digests := map[string]string{}
	for _, t := range a.Tasks {
		digests[t.Name] = t.Digest
	}
	var changed, unpaired []string
	for _, t := range b.Tasks {
		if digest, ok := digests[t.Name]; !ok {
			unpaired = figures.Insert(unpaired, t.Name)
		} else if digest != t.Digest {
			changed = append(changed, t.Name)
		}
		delete(digests, t.Name)
	}
	for name := range digests {
		unpaired = figures.Insert(unpaired, name)
	}
	if changed != nil {
		say("The tasks differ: the contents of %s changed.", table.Some(changed))
	}
	if unpaired != nil {
		say("The tasks differ: only one run has %s. Only shared tasks are compared.", table.Some(unpaired))
	}
	lacks("A", a, onlyA, say)
	lacks("B", b, onlyB, say)
}

// lacks warns of what one side cannot bring to the comparison.
func lacks(side string, p *pool.Pool, unpaired []*figures.Row, say func(string, ...any)) {
	var names []string
	for _, r := range unpaired {
		if len(p.Models) > 1 {
			names = append(names, r.Agent.Name+" on "+r.Model.Name)
		} else {
			names = append(names, r.Agent.Name)
		}
	}
	if names != nil {
		say("Only %s has %s.", side, table.Some(names))
	}
	for _, missing := range p.Missing {
		say("In %s: %s", side, missing)
	}
	if p.Raced() {
		say("%s is a race, whose trials were chosen by their results. Its figures cannot be tested against another run's.", side)
	}
	for _, t := range p.Trials {
		if len(t.Damaged) > 0 {
			say("Files of %s are missing or damaged; lab report names them.", side)
		}
	}
	if slices.ContainsFunc(p.Runs, (*pool.Run).Unfinished) {
		say("%s is unfinished.", side)
	}
	if n := len(p.Trials) - len(figures.Filter(p.Trials, (*pool.Trial).Counts)); n > 0 {
		say("Errors and incompatible trials do not count: %s has %d.", side, n)
	}
	if n := len(figures.Filter(p.Trials, func(t *pool.Trial) bool { return t.Counts() && figures.Tokens(t).LowerBound })); n > 0 {
		say("Trials whose tokens are only a lower bound (≥) stay out of the change in tokens: %s has %d.", side, n)
	}
	if slices.ContainsFunc(p.Trials, func(t *pool.Trial) bool { return t.Network.Dropped }) {
		say("The kernel dropped network events in %s, so it may lack destinations.", side)
	}
}

func machines(p *pool.Pool) []string {
	var names []string
	for _, m := range p.Machines {
		names = figures.Insert(names, m.String())
	}
	return names
}
