package audit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lab/internal/destination"
	"lab/internal/hint"
	"lab/internal/plain"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/table"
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

// Check returns an error if an agent tried a destination that is not expected
// or sent a planted secret, or if the audit is too incomplete to tell.
func (a *Audit) Check(expect record.Expect) error {
	expected, err := ParseExpected(expect.File, expect.Text)
	if err != nil {
		return err
	}
	var surprises, secrets []string
	for _, agent := range a.Agents {
		surprises = append(surprises, agent.surprises(expected)...)
		for _, d := range agent.Destinations {
			if slices.Contains(d.Leaked, "secret") && len(secrets) < mostListed {
				secrets = append(secrets, fmt.Sprintf("%s would have sent a planted secret to %s", agent.Name, plain.Line(d.Place, 200)))
			}
		}
	}
	if len(surprises) > 0 {
		lead := fmt.Sprintf("%s does not list %s:", expect.File, table.Plural(len(surprises), "destination"))
		lines := slices.Concat([]string{lead}, surprises[:min(len(surprises), mostListed)], secrets)
		return hint.With(hint.Check(errors.New(strings.Join(lines, "\n"))), "audit.md shows what was sent; to allow a destination, add its host to %s, and name that file to lab audit --from DIR --expect", expect.File)
	}
	if len(secrets) > 0 {
		return hint.With(hint.Check(errors.New(strings.Join(secrets, "\n"))), "audit.md shows what was sent")
	}
	for _, agent := range a.Agents {
		doubts := agent.Doubts()
		if unread := agent.unread(); len(unread) > 0 {
			doubts = append(doubts, "of what it sent, there is "+unread.String())
		}
		if len(doubts) > 0 {
			return hint.With(fmt.Errorf("the audit cannot vouch for %s: %s", agent.Name, doubts[0]), "its agent.log, under trials/, may say why")
		}
	}
	return nil
}

// surprises has a line for each place that the agent tried beyond e, whatever its origin seems to be.
func (a *Agent) surprises(e Expected) (lines []string) {
	levels := map[string][]string{}
	for _, level := range a.Levels {
		attempts := slices.DeleteFunc(slices.Clone(level.Attempts), func(attempt event.Attempt) bool { return e.allows(attempt, level.Privacy) })
		for _, attempt := range withoutOvertures(attempts) {
			name := place(attempt)
			levels[name] = table.Once(levels[name], level.Privacy)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(levels)) {
		lines = append(lines, fmt.Sprintf("  %s: %s (%s)", a.Name, plain.Line(name, 200), strings.Join(levels[name], ", ")))
	}
	return lines
}

// expectation is the result of the stored --expect. A terminal gets it as the command's error.
func (a *Audit) expectation() table.Section {
	s := table.Section{ID: "expect", Title: "Expected destinations", Where: table.FilesOnly}
	if a.Expect == nil {
		return s
	}
	s.Text = []string{fmt.Sprintf("The agents tried only what %s lists, and sent no planted secret.", a.Expect.File)}
	if err := a.Check(*a.Expect); err != nil {
		s.Text, s.Code = []string{fmt.Sprintf("The audit does not pass with %s:", a.Expect.File)}, err.Error()
	}
	return s
}
