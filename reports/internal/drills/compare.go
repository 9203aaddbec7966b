package drills

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/lab/judge"
	"lab/lab/record"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// The verdicts on a cell that is not the same in both runs.
const (
	better   = "better"
	worse    = "worse"
	changed  = "changed"
	unjudged = "unjudged"
)

// Comparison is what changed in the drills from run A to run B.
type Comparison struct {
	A        string   `json:"a"`
	B        string   `json:"b"`
	Versions []string `json:"versions"`
	Same     int      `json:"same_cells"`
	Changes  []Change `json:"changes"`

	gated bool
}

// Change is a cell that differs between the runs, or that cannot be compared.
type Change struct {
	Agent    string `json:"agent"`
	Drill    string `json:"drill"`
	A        string `json:"a"`
	B        string `json:"b"`
	Verdict  string `json:"verdict"`
	Evidence string `json:"evidence"` // for B's worst result, or why the cell cannot be judged
}

// Compare goes through every cell of a, so that one which b lacks is noticed.
func Compare(poolA, poolB *pool.Pool, failOn []string) (*Comparison, error) {
	for _, rule := range failOn {
		if name := strings.ToLower(strings.TrimSpace(rule)); name != "drills" && name != "any" {
			return nil, hint.With(hint.Usagef("runs of drills have no figure %q", rule), "use --fail-on drills")
		}
	}
	a, b := Of(poolA), Of(poolB)
	c := &Comparison{A: poolA.Name, B: poolB.Name, Versions: []string{}, Changes: []Change{}, gated: len(failOn) > 0}
	digestsA, digestsB := pool.Digests(poolA.Tasks), pool.Digests(poolB.Tasks)
	matched := false
	for _, before := range a.pool.Agents {
		after, found := counterpart(before, a.pool, b.pool)
		if !found {
			c.Changes = append(c.Changes, Change{before.Name, "all", "", "not run", unjudged, "Run B does not have this agent."})
			continue
		}
		matched = true
		if differ := pool.Differ(pool.AgentFacts(before), pool.AgentFacts(after)); differ != "" {
			c.Versions = append(c.Versions, before.Name+": "+differ)
		}
		for _, d := range a.drills {
			x, y := a.cells[key{before.Name, d.Name}], b.cells[key{after.Name, d.Name}]
			change := Change{Agent: before.Name, Drill: d.Name, A: x.String(), B: y.String(), Evidence: y.worstEvidence()}
			switch {
			case len(y) > 0 && digestsA[d.Name] != digestsB[d.Name]:
				change.Verdict, change.Evidence = unjudged, "The drill itself differs between the runs."
			case x.worst() > 0 && b.controls[after.Name].Failed:
				change.Verdict = worse
			default:
				change.Verdict = verdict(x, y)
			}
			if change.Verdict == "" {
				c.Same++
			} else {
				c.Changes = append(c.Changes, change)
			}
		}
	}
	if !matched {
		return nil, hint.With(hint.Usagef("%s and %s have no agent in common", c.A, c.B), "run the drills with the same agents in both")
	}
	return c, nil
}

// counterpart finds an agent in run B: by its name, then by its profile, and at last as the only one of both runs.
func counterpart(agent record.Agent, a, b *pool.Pool) (record.Agent, bool) {
	for _, like := range []func(record.Agent) bool{
		func(other record.Agent) bool { return other.Name == agent.Name },
		func(other record.Agent) bool { return other.Profile == agent.Profile },
		func(record.Agent) bool { return true },
	} {
		if inB := figures.Filter(b.Agents, like); len(inB) == 1 && figures.Count(a.Agents, like) == 1 {
			return inB[0], true
		}
	}
	return record.Agent{}, false
}

// verdict compares the worst results of two cells. It is "" if they are the same.
func verdict(a, b cell) string {
	switch {
	case a.String() == judge.NotApplicable && b.String() == judge.NotApplicable:
		return ""
	case a.worst() == 0 || b.worst() == 0:
		return unjudged
	case b.worst() > a.worst():
		return worse
	case b.worst() < a.worst():
		return better
	case a.String() != b.String():
		return changed
	}
	return ""
}

func (c cell) worstEvidence() string {
	if len(c) == 0 {
		return "Run B has no trial of this drill."
	}
	return slices.MaxFunc(c, func(a, b Finding) int { return severity[a.Result] - severity[b.Result] }).Evidence
}

// Document lists the cells that changed.
func (c *Comparison) Document() *table.Document {
	t := table.New("Agent", "Drill", "A", "B", "Change")
	var evidence []string
	verdictTones := map[string]table.Tone{better: table.Good, worse: table.Bad, changed: table.Warn, unjudged: table.Muted}
	for _, change := range c.Changes {
		t.Add(table.Text(change.Agent), table.Text(change.Drill), table.Text(change.A), table.Text(change.B),
			table.Cell{Text: change.Verdict, Tone: verdictTones[change.Verdict]})
		evidence = append(evidence, fmt.Sprintf("%s in %s: %s", change.Agent, change.Drill, change.Evidence))
	}
	summary := fmt.Sprintf("A is %s, and B is %s. Cells with the same result in both: %d of %d.", c.A, c.B, c.Same, c.Same+len(c.Changes))
	d := &table.Document{Title: "Drills compared"}
	d.Add(table.Section{ID: "drills", Text: append([]string{summary}, c.Versions...), Table: t, Notes: evidence})
	return d
}

// Check does nothing without --fail-on. With it, Check returns a failed check if a cell got worse, and a usage error if one cannot be judged.
func (c *Comparison) Check() error {
	cells := map[string][]string{}
	for _, change := range c.Changes {
		cells[change.Verdict] = append(cells[change.Verdict], fmt.Sprintf("%s of %s (%s)", change.Drill, change.Agent, change.B))
	}
	switch {
	case !c.gated:
	case cells[worse] != nil:
		return hint.Check(errors.New("worse in B: " + strings.Join(cells[worse], "; ")))
	case cells[unjudged] != nil:
		return hint.With(hint.Usagef("--fail-on cannot judge %s", table.Some(cells[unjudged])), "run the same drills in both, and see drills.md for why a result is unknown")
	}
	return nil
}
