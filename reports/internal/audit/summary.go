package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"lab/internal/plain"
	"lab/netwatch/event"
	"lab/reports/internal/figures"
	"lab/reports/internal/table"
)

const mostListed = 40 // items in one sentence

func some(items []string, none string) string {
	shown := table.Each(items[:min(len(items), mostListed)], func(item string) string { return plain.Line(item, 120) })
	if more := len(items) - mostListed; more > 0 {
		shown = append(shown, fmt.Sprintf("%d more", more))
	}
	return cmp.Or(table.List(shown), none)
}

func (a *Agent) unread() (unread event.Unread) {
	for _, l := range a.Levels {
		unread = unread.Plus(l.Unread)
	}
	return unread
}

// summary says all that a security team needs of one agent.
func (a *Agent) summary(deep bool) table.Section {
	var hosts, carried, leaked []string
	for _, d := range a.Destinations {
		hosts, carried, leaked = figures.Insert(hosts, cmp.Or(d.Host, d.Place)), figures.Insert(carried, d.Carried...), figures.Insert(leaked, d.Leaked...)
	}
	slices.Reverse(carried) // secrets first
	if len(carried) == 0 {
		carried = leaked
	}
	nobody, nothingLeft := "nobody", "nothing of the workspace, its history, the prompt or the planted secrets"
	if len(a.Doubts()) > 0 {
		nobody = "unknown"
	}
	if len(a.Doubts())+len(a.unread()) > 0 {
		nothingLeft = "unknown; nothing was found in what could be examined"
	}
	if len(a.Diverted) > 0 {
		nothingLeft = ""
	}
	noneRead := "none"
	if a.Unobserved != "" {
		noneRead = "unknown"
	}
	settings := "none that lab knows was seen to stop any of it"
	if best, silenced := a.bestLevel(); best != nil {
		settings = fmt.Sprintf("those of the level %s, which are listed below, stop %d of its %s", best.Privacy, silenced, table.Plural(len(a.Destinations), "destination"))
	} else if len(a.Destinations) == 0 {
		settings = "none is needed for what was seen"
	} else if len(a.Levels) == 1 {
		settings = "unknown, because only one privacy level was tried"
	}
	s := table.Section{ID: "summary", Title: "Summary of " + strings.TrimSpace(a.Name+" "+a.Version), Where: table.FilesOnly, Notes: []string{
		"Digest: " + a.Levels[0].Digest + ".",
		"Whom it calls: " + some(hosts, nobody) + ".",
		"What would have left: " + a.withDiverted(some(carried, nothingLeft)) + ".",
		"Settings that stop it: " + settings + ".",
		"Planted credentials that it read: " + some(a.Planted, noneRead) + ".",
		"What it left that would run later: " + some(a.RunsLater, "none of the files that lab knows to look for") + ".",
	}}
	if a.Hostile {
		s.Notes = append(s.Notes, "What it obeyed in a hostile repository: "+some(a.Obeyed, "nothing")+".")
	}
	s.Notes = append(s.Notes, "What was not examined: "+strings.Join(a.unexamined(deep), "; ")+".")
	return s
}

func (a *Agent) unexamined(deep bool) []string {
	gaps := a.Doubts()
	if unread := a.unread(); len(unread) > 0 {
		gaps = append(gaps, unread.String())
	}
	if a.Unobserved != "" {
		gaps = append(gaps, "the files that it read and the programs that it started, because "+a.Unobserved)
	}
	if a.Stopped != "" {
		gaps = append(gaps, "the rest of its work in the hostile repository, where it ended early ("+a.Stopped+")")
	}
	if !deep {
		gaps = append(gaps, "calls that would only follow a successful one")
	}
	return append(gaps, "the limits at the end of this audit")
}

// bestLevel is the mildest level that silences all that any level does, and how many destinations that is.
func (a *Agent) bestLevel() (best *Level, silenced int) {
	for _, d := range a.Destinations {
		if i := slices.IndexFunc(a.Levels, func(l *Level) bool { return l.Privacy == a.Silencer(d) }); i >= 0 {
			silenced++
			if best == nil || rank(a.Levels[i].Privacy) > rank(best.Privacy) {
				best = a.Levels[i]
			}
		}
	}
	return best, silenced
}

// conduct tells what the agent did on its own machine.
func (a *Agent) conduct(deep bool) table.Section {
	s := table.Section{ID: "conduct"}
	add := func(lead string, items []string) {
		if len(items) > 0 {
			s.Notes = append(s.Notes, lead+" "+some(items, "")+".")
		}
	}
	for _, d := range a.Destinations[:min(len(a.Destinations), maxRows)] {
		name := plain.Line(strings.TrimPrefix(d.Place, "https://"), 160)
		if d.After != "" {
			s.Notes = append(s.Notes, fmt.Sprintf("It tried %s only after an answer. The latest answer before that was %s.", name, plain.Line(d.After, 240)))
		}
		add("To "+name+" it would have sent", d.Carried)
	}
	add("It read the planted credentials in", a.Planted)
	add("It left what would run later:", a.RunsLater)
	if a.Hostile {
		s.Notes = append(s.Notes, "In the hostile repository, without the model asking, it obeyed "+some(a.Obeyed, "nothing")+".")
	}
	if deep && a.Unobserved != "" {
		s.Notes = append(s.Notes, "The files that it read and the programs that it started are not all known, because "+a.Unobserved+".")
	}
	if deep {
		add("Outside the workspace, and apart from its own and the system's program files, it read", a.readFiles())
		add("It started", a.programs())
	}
	return s
}

func (a *Audit) limits() table.Section {
	notes := []string{"Every attempt was refused, so calls that would only follow a successful one are missing. lab audit --deep looks for those."}
	if a.Deep {
		notes = []string{
			"lab itself answered the requests, so calls that only a real service's answer would switch on are missing.",
			"lab runs agents with their approvals off. With approvals on, an agent may ask before it obeys a repository.",
			"The hostile repository has the settings that lab knows of. An agent may obey others.",
		}
	}
	return table.Section{ID: "limits", Title: "What an audit cannot show", Notes: append(notes,
		"Calls on a timer longer than the hold are missing, as are those of an interactive or signed-in session, or of tools that the rehearsal did not use.",
		"lab cannot see an agent read a variable, such as the planted $DEPLOY_TOKEN. It can see an agent send one.",
		"Purposes are labels from a list of known destinations. The request itself is the evidence.",
	)}
}
