package audit

import (
	"fmt"
	"lab/internal/plain"
	"slices"
	"strings"

	"lab/internal/destination"
	"lab/internal/hint"
	"lab/netwatch/event"
)

// Expected is the destinations that an agent may try.
type Expected []allowance

type allowance struct {
	destination.Pattern
	upTo int // the rank of the strictest level at which it may
}

// ParseExpected reads the text of the file name: a destination a line, perhaps
// followed by the strictest level at which it is allowed. # starts a comment.
func ParseExpected(name, text string) (Expected, error) {
	var expected Expected
	for i, line := range strings.Split(strings.ReplaceAll(text, "\r", "\n"), "\n") {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) == 0 {
			continue
		}
		a := allowance{upTo: len(levelNames)}
		var err error
		switch a.Pattern, err = destination.Parse(fields[0]); {
		case err != nil:
		case len(fields) > 2:
			err = fmt.Errorf("a line holds one destination and at most one level, but this has %d words", len(fields))
		case len(fields) == 2:
			if a.upTo = rank(strings.ToLower(fields[1])); a.upTo < 0 {
				err = hint.Unknown("privacy level", fields[1], levelNames)
			}
		}
		if err != nil {
			return nil, hint.Usagef("%s:%d: %w", name, i+1, err)
		}
		expected = append(expected, a)
	}
	return expected, nil
}

// allows wants every name and address in an attempt to be listed, since the agent chose each of them.
func (e Expected) allows(a event.Attempt, level string) bool {
	listed := func(matches func(destination.Pattern) bool) bool {
		return slices.ContainsFunc(e, func(x allowance) bool { return rank(level) <= x.upTo && matches(x.Pattern) })
	}
	host, path := destination.Split(a.URL)
	for _, name := range []string{a.Host, a.Address} {
		if name == "" {
			continue
		}
		// An overture, or a request whose path is judged below, needs only its host listed.
		anyPath := overture(a) || name == host
		if !listed(func(p destination.Pattern) bool { return p.MatchesHost(name) && (anyPath || p.Path == "") }) {
			return false
		}
	}
	switch {
	case a.Method == "CONNECT" && host != "":
		return listed(func(p destination.Pattern) bool { return p.MatchesHost(host) })
	case host != "":
		return listed(func(p destination.Pattern) bool { return p.Matches(host, path) })
	}
	return a.Host != "" || a.Address != ""
}

// Surprise is a destination that is not expected.
type Surprise struct {
	Agent, Place string
	Levels       []string
}

// Surprises lists what the agents tried beyond e, whatever its origin seems to be.
func (a *Audit) Surprises(e Expected) (surprises []*Surprise) {
	for _, agent := range a.Agents {
		found := map[string]*Surprise{}
		for _, level := range agent.Levels {
			attempts := slices.DeleteFunc(slices.Clone(level.Attempts), func(attempt event.Attempt) bool {
				return e.allows(attempt, level.Privacy)
			})
			for _, attempt := range withoutOvertures(attempts) {
				name := place(attempt)
				if found[name] == nil {
					found[name] = &Surprise{Agent: agent.Name, Place: name}
					surprises = append(surprises, found[name])
				}
				if s := found[name]; !slices.Contains(s.Levels, level.Privacy) {
					s.Levels = append(s.Levels, level.Privacy)
				}
			}
		}
	}
	return surprises
}

// SentSecrets has a line for each destination that would have got a planted secret.
func (a *Audit) SentSecrets() (lines []string) {
	for _, agent := range a.Agents {
		for _, d := range agent.Destinations {
			if slices.Contains(d.Leaked, "secret") {
				lines = append(lines, fmt.Sprintf("%s would have sent a planted secret to %s", agent.Name, plain.Line(d.Place, 200)))
			}
		}
	}
	return lines
}

// Unvouched says why the audit cannot show that an agent keeps to a list, or gives "".
func (a *Agent) Unvouched() string {
	if doubts := a.Doubts(); len(doubts) > 0 {
		return doubts[0]
	}
	if unread := a.unread(); len(unread) > 0 {
		return "of what it sent, there is " + unread.String()
	}
	return ""
}
