package table

import (
	"io"
	"os"
	"slices"
	"strings"

	"charm.land/lipgloss/v2"
	grid "charm.land/lipgloss/v2/table"
	"golang.org/x/term"

	"lab/internal/plain"
)

const (
	maxWidth  = 100 // also the width for a pipe
	minColumn = 8
	gap       = 2
)

var tones = map[Tone]lipgloss.Style{
	Good:  lipgloss.NewStyle().Foreground(lipgloss.Green),
	Bad:   lipgloss.NewStyle().Foreground(lipgloss.Red),
	Warn:  lipgloss.NewStyle().Foreground(lipgloss.Yellow),
	Muted: lipgloss.NewStyle().Faint(true),
}

// Print writes the document's short form, in colour only if w is a terminal.
func (d *Document) Print(w io.Writer) error {
	width := maxWidth
	if f, ok := w.(*os.File); ok {
		if columns, _, err := term.GetSize(int(f.Fd())); err == nil && columns > 0 {
			width = min(max(columns, 40), maxWidth)
		}
	}
	_, err := lipgloss.Fprint(w, d.terminal(width, os.Getenv("NO_COLOR") == ""))
	return err
}

// screen lays text out for a terminal.
type screen struct {
	width  int
	styled bool
}

func (d *Document) terminal(width int, styled bool) string {
	var blocks []string
	for _, s := range d.Sections {
		if s.Where != FilesOnly {
			blocks = append(blocks, screen{width, styled}.section(s)...)
		}
	}
	lines := Each(strings.Split(strings.Join(blocks, "\n\n"), "\n"), func(line string) string { return strings.TrimRight(line, " ") })
	return strings.Join(lines, "\n") + "\n"
}

func (sc screen) style(s lipgloss.Style) lipgloss.Style {
	if sc.styled {
		return s
	}
	return lipgloss.NewStyle()
}

// section returns the blocks of s, which blank lines keep apart.
func (sc screen) section(s Section) []string {
	var blocks, head []string
	if s.Title != "" {
		head = append(head, sc.paragraph("", s.Title, lipgloss.NewStyle().Bold(true)))
	}
	for _, text := range s.Text {
		style := lipgloss.NewStyle()
		if s.Alert {
			style = tones[Warn]
		}
		head = append(head, sc.paragraph("", text, style))
	}
	notes := Each(s.Notes, func(note string) string { return sc.paragraph("- ", note, lipgloss.NewStyle()) })
	if s.Table == nil {
		head, notes = append(head, notes...), nil
	}
	blocks = append(blocks, strings.Join(head, "\n"))
	if s.Table != nil {
		blocks = append(blocks, Each(sc.split(s.Table), sc.table)...)
	}
	blocks = append(blocks, strings.Join(notes, "\n"))
	if s.Code != "" { // never wrapped, so that it can be copied
		blocks = append(blocks, "    "+strings.ReplaceAll(strings.TrimRight(plain.Text(s.Code), "\n"), "\n", "\n    "))
	}
	return slices.DeleteFunc(blocks, func(b string) bool { return b == "" })
}

func (sc screen) paragraph(bullet, text string, style lipgloss.Style) string {
	lines := strings.Split(wrap(text, sc.width-len(bullet)), "\n")
	for i, line := range lines {
		lines[i] = bullet + sc.style(style).Render(line)
		bullet = strings.Repeat(" ", len(bullet))
	}
	return strings.Join(lines, "\n")
}

// wrap breaks text at spaces. lipgloss would also break names and flags at their hyphens.
func wrap(text string, width int) string {
	const unbreakable = "\u2011"
	text = lipgloss.Wrap(strings.ReplaceAll(oneLine(text), "-", unbreakable), width, "")
	return strings.ReplaceAll(text, unbreakable, "-")
}

// split cuts a grid into tables that fit.
func (sc screen) split(t *Table) []*Table {
	if !t.Grid || len(t.Columns) < 3 {
		return []*Table{t}
	}
	widths := t.widths()
	var parts []*Table
	for from, to := 1, 1; from < len(widths); from = to {
		for used := widths[0]; to < len(widths) && (to == from || used+gap+widths[to] <= sc.width); to++ {
			used += gap + widths[to]
		}
		part := &Table{Columns: slices.Concat(t.Columns[:1], t.Columns[from:to])}
		for _, row := range t.Rows {
			part.Add(slices.Concat(row[:1], row[from:to])...)
		}
		parts = append(parts, part)
	}
	return parts
}

func (t *Table) widths() []int {
	widths := make([]int, len(t.Columns))
	for i, c := range t.Columns {
		widths[i] = lipgloss.Width(oneLine(c.Title))
		for _, row := range t.Rows {
			widths[i] = max(widths[i], lipgloss.Width(oneLine(row[i].Text)))
		}
	}
	return widths
}

// fit narrows columns until the table fits. Headings of numbers wrap first, then
// the widest column of words. A figure is never broken.
func (sc screen) fit(t *Table) []int {
	widths := t.widths()
	over := gap*(len(widths)-1) - sc.width
	for i := range widths {
		widths[i] = min(widths[i], sc.width)
		over += widths[i]
	}
	for i, c := range t.Columns {
		if over <= 0 || !c.Numeric {
			continue
		}
		least := 0
		for word := range strings.FieldsSeq(oneLine(c.Title)) {
			least = max(least, lipgloss.Width(word))
		}
		for _, row := range t.Rows {
			least = max(least, lipgloss.Width(oneLine(row[i].Text)))
		}
		over, widths[i] = over-(widths[i]-least), least
	}
	for ; over > 0; over-- {
		widest := -1
		for i, c := range t.Columns {
			if !c.Numeric && widths[i] > minColumn && (widest < 0 || widths[i] >= widths[widest]) {
				widest = i
			}
		}
		if widest < 0 {
			break
		}
		widths[widest]--
	}
	return widths
}

func (sc screen) table(t *Table) string {
	widths := sc.fit(t)
	out := grid.New().Border(lipgloss.NormalBorder()).BorderStyle(sc.style(tones[Muted])).
		BorderTop(false).BorderBottom(false).BorderLeft(false).BorderRight(false).BorderColumn(false)

	// lipgloss cuts a heading to one line, so a wrapped one is printed above it.
	var upper []string
	titles := make([]string, len(t.Columns))
	style := func(row, column int) lipgloss.Style {
		s := lipgloss.NewStyle().Bold(true)
		if row != grid.HeaderRow {
			s = tones[t.Rows[row][column].Tone]
		}
		s = sc.style(s).Width(widths[column])
		if column > 0 {
			s = s.PaddingLeft(gap).Width(widths[column] + gap)
		}
		if t.Columns[column].Numeric {
			s = s.Align(lipgloss.Right)
		}
		return s
	}
	wrapped := false
	for i, c := range t.Columns {
		lines := strings.Split(wrap(c.Title, widths[i]), "\n")
		titles[i] = lines[len(lines)-1]
		upper = append(upper, style(grid.HeaderRow, i).Render(strings.Join(lines[:len(lines)-1], "\n")))
		wrapped = wrapped || len(lines) > 1
	}
	out.Headers(titles...).StyleFunc(style)
	for _, row := range t.Rows {
		texts := make([]string, len(row))
		for i, c := range row {
			texts[i] = wrap(c.Text, widths[i])
		}
		out.Row(texts...)
	}
	body := strings.TrimRight(out.String(), "\n")
	if wrapped {
		return lipgloss.JoinHorizontal(lipgloss.Bottom, upper...) + "\n" + body
	}
	return body
}
