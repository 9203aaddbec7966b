// Package listing prints trials and search hits on a terminal.
package listing

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"charm.land/lipgloss/v2"

	"lab/internal/plain"
	"lab/lab/record"
	"lab/reports/internal/evidence"
	"lab/reports/internal/index"
	"lab/reports/internal/pool"
	"lab/reports/internal/sections"
	"lab/reports/internal/table"
)

var (
	bold  = lipgloss.NewStyle().Bold(true)
	faint = lipgloss.NewStyle().Faint(true)
	green = lipgloss.NewStyle().Foreground(lipgloss.Green)
	red   = lipgloss.NewStyle().Foreground(lipgloss.Red)
	amber = lipgloss.NewStyle().Foreground(lipgloss.Yellow)
	blue  = lipgloss.NewStyle().Foreground(lipgloss.Cyan)

	tones = map[table.Tone]lipgloss.Style{table.Good: green, table.Bad: red, table.Warn: amber}
)

const nameWidth = 200

// output collects styled lines. Whatever goes in has been through package plain.
type output struct{ strings.Builder }

func (s *output) line(parts ...string) {
	s.WriteString(strings.Join(slices.DeleteFunc(parts, func(p string) bool { return p == "" }), "  ") + "\n")
}

func (s *output) flush(w io.Writer) error {
	if os.Getenv("NO_COLOR") != "" {
		w = struct{ io.Writer }{w} // no longer a terminal, to lipgloss
	}
	_, err := lipgloss.Fprint(w, s.String())
	return err
}

// columns aligns rows. Those of the columns named by right are aligned to the right.
func (s *output) columns(indent string, rows [][]string, right ...int) {
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], lipgloss.Width(cell))
		}
	}
	for _, row := range rows {
		line := indent
		for i, cell := range row {
			if pad := strings.Repeat(" ", widths[i]-lipgloss.Width(cell)); slices.Contains(right, i) {
				line += pad + cell + "  "
			} else {
				line += cell + pad + "  "
			}
		}
		s.line(strings.TrimRight(line, " "))
	}
}

// Trials prints one line for each of trials, which were picked from the run's finished ones.
func Trials(w io.Writer, run *record.Run, trials []*record.Trial, finished int) error {
	rows := [][]string{{"Trial", "Outcome", "Time", "Tokens", "Attempts", "Why"}}
	for i, title := range rows[0] {
		rows[0][i] = bold.Render(title)
	}
	for _, t := range trials {
		v := evidence.Summarize(&pool.Trial{Trial: t})
		rows = append(rows, []string{name(t.ID), outcome(t.Outcome), v.Time.Text, v.Tokens.Text, v.Attempts.Text, plain.Line(v.Why.Text, 80)})
	}
	var s output
	if len(trials) == 0 {
		s.line("No finished trial matches.")
	} else {
		s.columns("", rows, 2, 3, 4)
	}
	if finished < len(run.Plan) {
		s.line(fmt.Sprintf("\n%d of the %d planned trials have not finished.", len(run.Plan)-finished, len(run.Plan)))
	}
	if slices.ContainsFunc(run.Models, func(m record.Model) bool { return m.Rehearsal }) {
		s.line("\n" + sections.Rehearsal)
	}
	return s.flush(w)
}

// Hits prints each hit as the arguments for lab show, over its excerpt.
func Hits(w io.Writer, hits []index.Hit) error {
	var s output
	here, _ := os.Getwd() // without it, paths stay absolute
	for _, h := range hits {
		if near, err := filepath.Rel(here, h.Run); err == nil && filepath.IsLocal(near) {
			h.Run = near
		}
		s.line(bold.Render(plain.Text(h.Run)+" "+name(h.Trial)), outcome(record.Outcome(h.Outcome)), faint.Render(h.Started.Local().Format(time.DateOnly)))
		excerpt := ""
		for i, piece := range h.Pieces {
			if piece = plain.Text(clip(piece, nameWidth)); i%2 == 1 {
				piece = amber.Bold(true).Render(piece)
			}
			excerpt += piece
		}
		where := fmt.Sprintf("#%d %s", h.Message, name(h.Role))
		if h.Matches > 1 {
			where += fmt.Sprintf(" (and %d more)", h.Matches-1)
		}
		s.line("  "+faint.Render(where), excerpt)
	}
	return s.flush(w)
}

// Tally says how many trials matched a search.
func Tally(shown, total, runs int) string {
	tally := fmt.Sprintf("Found in %s of %s.", table.Plural(total, "trial"), table.Plural(runs, "run"))
	if total == 0 {
		return fmt.Sprintf("Not found in %s.", table.Plural(runs, "run"))
	} else if shown < total {
		tally += fmt.Sprintf(" These are the best %d; --limit 0 prints all.", shown)
	}
	return tally
}

func clip(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width]) + "…"
	}
	return text
}

func name(text string) string { return plain.Line(text, nameWidth) }

func outcome(o record.Outcome) string {
	return tones[sections.Tone(o)].Render(name(string(o)))
}
