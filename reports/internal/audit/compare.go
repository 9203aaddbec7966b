package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"lab/internal/plain"
	"lab/reports/internal/figures"
	"lab/reports/internal/table"
)

// Change is what is new and what is gone, of one kind, between an agent's two audits.
type Change struct {
	Agent   string   `json:"agent"`
	What    string   `json:"what"`
	New     []string `json:"new"`
	Gone    []string `json:"gone"`
	Unknown string   `json:"unknown,omitempty"` // why the lists may be wrong or incomplete
}

// Changes are the differences between two audits.
type Changes []Change

// Compare pairs agents by name, whatever their versions. The only agents of two audits are a pair too.
func Compare(a, b *Audit) Changes {
	bare := func(agent *Agent) string {
		name, _, _ := strings.Cut(agent.Name, "@")
		return name
	}
	changes := Changes{}
	for _, after := range b.Agents {
		i := slices.IndexFunc(a.Agents, func(x *Agent) bool { return x.Name == after.Name })
		if i < 0 {
			i = slices.IndexFunc(a.Agents, func(x *Agent) bool { return bare(x) == bare(after) || len(a.Agents)+len(b.Agents) == 2 })
		}
		if i < 0 {
			changes = append(changes, Change{Agent: after.Name, What: "everything", Unknown: "audit A does not have this agent"})
			continue
		}
		before := a.Agents[i]
		doubt := strings.Join(slices.Concat(before.Doubts(), after.Doubts()), "; ")
		if a.Deep != b.Deep || len(before.Levels) != len(after.Levels) {
			doubt = "the two audits did not have the same trials"
		}
		unobserved := cmp.Or(before.Unobserved, after.Unobserved)
		for _, kind := range []struct {
			what    string
			list    func(*Agent) []string
			unknown string
		}{
			{"destinations", (*Agent).places, ""},
			{"fields sent", (*Agent).sentFields, ""},
			{"files read", (*Agent).readFiles, unobserved},
			{"programs started", (*Agent).programs, unobserved},
		} {
			change := Change{Agent: after.Name, What: kind.what, Unknown: cmp.Or(kind.unknown, doubt)}
			if kind.unknown == "" {
				change.New, change.Gone = without(kind.list(after), kind.list(before)), without(kind.list(before), kind.list(after))
			}
			changes = append(changes, change)
		}
	}
	return changes
}

func without(list, sorted []string) []string {
	return slices.DeleteFunc(append([]string{}, list...), func(item string) bool {
		_, found := slices.BinarySearch(sorted, item)
		return found
	})
}

func (a *Agent) places() []string {
	return figures.Insert(nil, table.Each(a.Destinations, func(d *Destination) string { return d.Place })...)
}

func (a *Agent) sentFields() (names []string) {
	for _, d := range a.Destinations {
		for _, field := range d.Fields {
			names = figures.Insert(names, field+" to "+d.Host)
		}
	}
	return names
}

// Section lists the changes.
func (changes Changes) Section() table.Section {
	s := table.Section{ID: "audits", Title: "What changed between the audits", Table: table.New("Agent", "What", "New in B", "Gone from B")}
	for _, c := range changes {
		none := "none"
		if c.Unknown != "" {
			none = table.Dash
			s.Notes = table.Once(s.Notes, fmt.Sprintf("%s: a dash is unknown, because %s.", c.Agent, plain.Line(c.Unknown, 300)))
		}
		s.Table.Add(table.Text(c.Agent), table.Text(c.What), table.Text(some(c.New, none)), table.Text(some(c.Gone, none)))
	}
	return s
}
