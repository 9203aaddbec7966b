package compare

import (
	"fmt"
	"maps"
	"slices"

	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/sections"
	"lab/reports/internal/table"
)

func (c *Comparison) say(format string, args ...any) {
	c.Warnings = table.Once(c.Warnings, fmt.Sprintf(format, args...))
}

// warn names all but the agents that differs between the runs, or that one of them lacks.
func (c *Comparison) warn(a, b *pool.Pool, onlyA, onlyB []*figures.Row) {
	for _, p := range c.Pairs {
		x, y := p.a.Model, p.b.Model
		if x.Rehearsal || y.Rehearsal {
			c.Rehearsal = sections.Rehearsal
		}
		runA, runB := a.FirstWith(x.Name), b.FirstWith(y.Name)
		if x.Name != y.Name {
			c.say("The models differ: %s against %s.", x.Name, y.Name)
		} else if d := pool.Differ(pool.ModelFacts(x, runA.Settings), pool.ModelFacts(y, runB.Settings)); d != "" {
			c.say("The model %s differs: %s.", x.Name, d)
		}
		for _, role := range p.a.Roles() {
			if d := pool.Differ(pool.RoleFacts(runA.Roles[role]), pool.RoleFacts(runB.Roles[role])); d != "" {
				c.say("The role %s differs: %s.", role, d)
			}
		}
		for _, d := range pool.OtherConditions(x, runA.Settings, y, runB.Settings) {
			c.say("The conditions differ: %s.", d)
		}
	}
	if x, y := machines(a), machines(b); !slices.Equal(x, y) {
		c.say("The hardware differs: %s against %s.", table.List(x), table.List(y))
	}
	digests := pool.Digests(a.Tasks)
	var changed, unpaired []string
	for _, t := range b.Tasks {
		if digest, ok := digests[t.Name]; !ok {
			unpaired = figures.Insert(unpaired, t.Name)
		} else if digest != t.Digest {
			changed = append(changed, t.Name)
		}
		delete(digests, t.Name)
	}
	unpaired = figures.Insert(unpaired, slices.Collect(maps.Keys(digests))...)
	if changed != nil {
		c.say("The tasks differ: the contents of %s changed.", table.Some(changed))
	}
	if unpaired != nil {
		c.say("The tasks differ: only one run has %s. Only shared tasks are compared.", table.Some(unpaired))
	}
	c.lacks("A", a, onlyA)
	c.lacks("B", b, onlyB)
}

// lacks warns of what one side cannot bring to the comparison.
func (c *Comparison) lacks(side string, p *pool.Pool, unpaired []*figures.Row) {
	var names []string
	for _, r := range unpaired {
		if len(p.Models) > 1 {
			names = append(names, r.Agent.Name+" on "+r.Model.Name)
		} else {
			names = append(names, r.Agent.Name)
		}
	}
	if names != nil {
		c.say("Only %s has %s.", side, table.Some(names))
	}
	for _, missing := range p.Missing {
		c.say("In %s: %s", side, missing)
	}
	if p.Raced() {
		c.say("%s is a race, whose trials were chosen by their results. Its figures cannot be tested against another run's.", side)
	}
	if slices.ContainsFunc(p.Trials, func(t *pool.Trial) bool { return len(t.Damaged) > 0 }) {
		c.say("Files of %s are missing or damaged; lab report names them.", side)
	}
	if slices.ContainsFunc(p.Runs, (*pool.Run).Unfinished) {
		c.say("%s is unfinished.", side)
	}
	if n := len(p.Trials) - len(figures.Filter(p.Trials, (*pool.Trial).Counts)); n > 0 {
		c.say("Errors and incompatible trials do not count: %s has %d.", side, n)
	}
	if n := len(figures.Filter(p.Trials, func(t *pool.Trial) bool { return t.Counts() && figures.Tokens(t).LowerBound })); n > 0 {
		c.say("Trials whose tokens are only a lower bound (≥) stay out of the change in tokens: %s has %d.", side, n)
	}
	if slices.ContainsFunc(p.Trials, func(t *pool.Trial) bool { return t.Network.Dropped }) {
		c.say("The kernel dropped network events in %s, so it may lack destinations.", side)
	}
}

func machines(p *pool.Pool) []string {
	return figures.Insert(nil, table.Each(p.Machines, pool.Machine.String)...)
}
