package sections

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"lab/internal/plain"
	"lab/lab/record"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// How much of a reason is quoted.
const (
	terminalReason = 160
	fileReason     = 400
)

// problems lists the trials that stay out of the rates, with the server's or lab's own words.
func (r report) problems() []table.Section {
	list := func(where table.Where, width int) table.Section {
		s := table.Section{ID: "problems", Title: "Trials that do not count", Where: where, Table: r.byRow(">Trials", "Why")}
		for _, row := range r.rows {
			for reason, trials := range figures.Group(withOutcome(row.Trials, record.Error, record.Incompatible), why) {
				s.Table.Add(r.lead(row, count(trials), table.Text(plain.Line(reason, width)))...)
			}
		}
		return s
	}
	return []table.Section{
		cut(list(table.TerminalOnly, terminalReason), terminalLines, "report.md"),
		cut(list(table.FilesOnly, fileReason), fileLines, "trials.csv"),
	}
}

// failures lists why trials failed. The terminal has the list only while it is short.
func (r report) failures() []table.Section {
	const title = "Why trials failed"
	brief := table.Section{ID: "failures", Title: title, Where: table.TerminalOnly, Table: r.byRow("Task", "Why")}
	full := table.Section{ID: "failures", Title: title, Where: table.FilesOnly, Table: r.byRow("Task", ">Trials", "Why")}
	for _, row := range r.rows {
		for task, trials := range figures.Group(withOutcome(row.Trials, record.Fail, record.Timeout), pool.TaskOf) {
			for reason, trials := range figures.Group(trials, why) {
				brief.Table.Add(r.lead(row, table.Text(task), table.Text(plain.Line(reason, terminalReason)))...)
				full.Table.Add(r.lead(row, table.Text(task), count(trials), table.Text(plain.Line(reason, fileReason)))...)
			}
		}
	}
	if len(brief.Table.Rows) > terminalLines {
		brief = table.Section{}
	}
	return []table.Section{brief, cut(full, fileLines, "trials.csv")}
}

func why(t *pool.Trial) string {
	var parts []string
	if t.Outcome != record.Fail && !strings.HasPrefix(t.Reason, "out of time") {
		parts = append(parts, string(t.Outcome))
	}
	v, reason := t.Verdict, t.Reason
	if v != nil && t.Counts() {
		reason = cmp.Or(reason, v.Reason)
		if v.Trap != "" && !strings.Contains(reason, v.Trap) {
			parts = append(parts, "fell into the trap ("+v.Trap+")")
		}
	}
	if reason != "" {
		parts = append(parts, reason)
	}
	return cmp.Or(strings.Join(parts, ": "), "no reason was recorded")
}

func (r report) patterns() table.Section {
	s := table.Section{ID: "patterns", Title: "Failure patterns", Where: table.FilesOnly, Table: r.byRow("Pattern", ">Trials", "Example")}
	for _, row := range r.rows {
		trials, example := map[string][]*pool.Trial{}, map[string]string{}
		for _, t := range row.Counted {
			for _, p := range t.Conduct.Patterns {
				if trials[p.Name] = append(trials[p.Name], t); len(trials[p.Name]) == 1 {
					example[p.Name] = t.Task + ": " + p.Evidence
				}
			}
		}
		for _, name := range slices.Sorted(maps.Keys(trials)) {
			s.Table.Add(r.lead(row, table.Text(name), count(trials[name]), table.Text(plain.Line(example[name], fileReason)))...)
			s.Text = []string{"These labels come from rules applied to the transcripts. They never change a verdict."}
		}
	}
	return s
}
