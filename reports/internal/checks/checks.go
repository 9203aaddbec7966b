// Package checks lays out a check of agents.
package checks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/lab/judge"
	"lab/lab/record"
	"lab/reports/internal/evidence"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/sections"
	"lab/reports/internal/table"
)

// How much of the end of an agent's log is shown.
const logBytes, logLines = 2000, 10

// Check is how the agents of a pool fared.
type Check struct {
	Agents []judge.AgentCheck
	pool   *pool.Pool
}

// Of judges the trials of a pool, and adds the agents that were left out.
func Of(p *pool.Pool) *Check {
	agents := []judge.AgentCheck{}
	for _, t := range p.Trials {
		if t.Lacks(record.FileExchanges) || t.Lacks(record.FileTranscript) || t.Lacks(record.FileTrial) {
			problem := "these files of its trial are missing or damaged: " + strings.Join(t.Damaged, ", ")
			agents = append(agents, judge.AgentCheck{Agent: t.Agent, Model: t.Model, Unknown: true, Problem: problem})
			continue
		}
		d, _ := evidence.Read(t.Folder, t.Trial, 2*logBytes) // a trial that ended in an error may lack its files, and then says so itself
		end := strings.ToValidUTF8(d.AgentLog[max(len(d.AgentLog)-logBytes, 0):], "")
		lines := strings.Split(strings.TrimSpace(end), "\n")
		agents = append(agents, judge.Check(t.Run.Run, t.Trial, judge.CheckEvidence{
			Evidence: judge.Evidence{Exchanges: d.Exchanges, Transcript: d.Transcript},
			Output:   strings.Join(lines[max(len(lines)-logLines, 0):], "\n"),
			Bodies:   t.Folder.AllBodies(t.ID),
		}))
	}
	for _, run := range p.Runs {
		for _, out := range run.LeftOut {
			agents = append(agents, judge.AgentCheck{Agent: out.Agent, Model: out.Model, LeftOut: true, Problem: out.Reason, Untried: out.Untried})
		}
	}
	slices.SortStableFunc(agents, func(a, b judge.AgentCheck) int {
		return cmp.Or(cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Model, b.Model))
	})
	return &Check{agents, p}
}

// Document has a row for each agent, and below the table what went wrong.
func (c *Check) Document() *table.Document {
	t := table.New("Agent", "Version", "Model", "Result", ">Turns", ">Prompt tokens", ">Cached", "Tools called")
	for _, a := range c.Agents {
		t.Add(row(a)...)
	}
	doc := &table.Document{Title: "Agents checked"}
	doc.Add(sections.Unfinished(c.pool), table.Section{ID: "check", Table: t})
	doc.Add(table.Each(c.Agents, problem)...)
	return doc
}

func row(a judge.AgentCheck) []table.Cell {
	text := func(s string) table.Cell { return table.Known(plain.Line(s, 60)) }
	count := func(n *int64) table.Cell {
		if n == nil {
			return table.Number(nil, nil)
		}
		return table.Text(evidence.Total(a.Usage, n))
	}
	result, turns := table.Cell{Text: "works", Tone: table.Good}, table.Int(a.Turns)
	if a.LeftOut {
		result, turns = table.Cell{Text: "left out", Tone: table.Warn}, table.Number(nil, nil)
	} else if a.Unknown {
		result, turns = table.Cell{Text: "unknown", Tone: table.Warn}, table.Number(nil, nil)
	} else if a.Problem != "" {
		result = table.Cell{Text: "fails", Tone: table.Bad}
	}
	if a.Untried {
		a.Agent += " (untried)"
	}
	return []table.Cell{text(a.Agent), text(a.Version), text(a.Model), result, turns, count(a.Usage.PromptTokens), count(a.Usage.CachedTokens), text(strings.Join(a.Tools, ", "))}
}

func problem(a judge.AgentCheck) table.Section {
	s := table.Section{ID: "problem", Code: a.Output}
	if a.Problem != "" {
		s.Text = append(s.Text, a.Agent+": "+plain.Line(a.Problem, 1000))
	}
	if a.NotTried != "" {
		s.Text = append(s.Text, a.Agent+": the check did not try "+a.NotTried+".")
	}
	if !strings.Contains(a.Problem, a.Server) {
		s.Text = append(s.Text, "The server said: "+plain.Line(a.Server, 500))
	}
	if a.Output != "" {
		s.Text = append(s.Text, "Its output ended:")
	}
	return s
}

// Gate returns a failed check if an agent fails, and another error if one has not had its trial.
func (c *Check) Gate() error {
	failed := table.Each(figures.Filter(c.Agents, judge.AgentCheck.Failed), func(a judge.AgentCheck) string { return a.Agent })
	folder := hint.Quote(c.pool.Runs[0].Folder())
	if failed != nil {
		return hint.With(hint.Check(fmt.Errorf("the check failed for %s", strings.Join(failed, ", "))), "read the trials with: lab show %s", folder)
	}
	if slices.ContainsFunc(c.pool.Runs, (*pool.Run).Unfinished) || slices.ContainsFunc(c.Agents, func(a judge.AgentCheck) bool { return a.Unknown }) {
		return hint.With(errors.New("the check is unfinished"), "finish it with: lab run --resume %s", folder)
	}
	return nil
}
