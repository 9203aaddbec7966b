package listing

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"charm.land/lipgloss/v2"

	"lab/internal/plain"
	"lab/lab/judge/conduct"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/evidence"
	"lab/reports/internal/pool"
	"lab/reports/internal/sections"
	"lab/reports/internal/table"
)

// How many bytes of each kind of text are printed, unless all are asked for.
const (
	systemBytes  = 300
	messageBytes = 1500
	fileBytes    = 6000
	attemptLines = 30
)

const sentenceWidth = 1000

type trialOutput struct {
	output
	*evidence.Evidence
	summary   evidence.Summary
	answered  map[int]conduct.Call
	full      bool
	shortened bool
}

// Trial prints a whole trial. Unless full is set, long texts lose their middles.
func Trial(w io.Writer, run *record.Run, d *evidence.Evidence, full bool) error {
	s := trialOutput{Evidence: d, summary: evidence.Summarize(&pool.Trial{Trial: d.Trial}), answered: d.Answered(), full: full}
	s.header(run)
	s.heading("Conversation")
	if len(d.Transcript) == 0 {
		s.line("None was recorded.")
	}
	for i := range d.Transcript {
		s.message(i)
	}
	s.requests()
	s.network()
	s.file("Changes", d.Diff, diffLine)
	s.file("Verifier's output", d.VerifyLog, nil)
	if full || len(d.Transcript) == 0 || d.Trial.Outcome == record.Error || d.Trial.Outcome == record.Incompatible || s.gaveUp() {
		s.file("Agent's own output", d.AgentLog, nil)
	}
	if s.shortened {
		s.line("\n" + faint.Render("Long texts were shortened: --message N prints one whole, --full all."))
	}
	return s.flush(w)
}

// Message prints the message with that index, in full.
func Message(w io.Writer, d *evidence.Evidence, i int) error {
	s := trialOutput{Evidence: d, answered: d.Answered(), full: true}
	s.message(i)
	return s.flush(w)
}

// gaveUp reports whether the agent crashed, or hung up on the model, and so may have printed why.
func (s *trialOutput) gaveUp() bool {
	hungUp := len(s.Exchanges) > 0 && s.Exchanges[len(s.Exchanges)-1].Cut == "agent"
	return s.Trial.Outcome != record.Pass && (hungUp || s.Trial.ExitStatus != nil && *s.Trial.ExitStatus != 0)
}

func (s *trialOutput) heading(title string) { s.line("\n" + bold.Render(title)) }

func (s *trialOutput) header(run *record.Run) {
	t, u, v := s.Trial, s.Trial.Usage, s.summary
	s.line(bold.Render(name(t.ID)), name(t.Label), outcome(t.Outcome), plain.Line(t.Reason, sentenceWidth))
	s.line(name(fmt.Sprintf("%s on %s, task %s, repeat %d, started %s", t.Agent, t.Model, t.Task, t.Repeat, t.Started.Local().Format(time.DateTime))))
	tokens := "unknown"
	if u.PromptTokens != nil || u.OutputTokens != nil {
		tokens = fmt.Sprintf("%s: %s prompt (%s cached) and %s output", v.Tokens.Text,
			evidence.Total(u, u.PromptTokens), evidence.Total(u, u.CachedTokens), evidence.Total(u, u.OutputTokens))
	}
	s.line(fmt.Sprintf("Time %s; %s; tokens %s", v.Time.Text, table.Plural(u.Requests, "request"), tokens))
	if slices.ContainsFunc(run.Models, func(m record.Model) bool { return m.Name == t.Model && m.Rehearsal }) {
		s.line(sections.Rehearsal)
	}
	if len(s.Damaged) > 0 {
		s.line("- " + red.Render("missing or damaged") + ": " + name(table.List(s.Damaged)))
	}
	for _, f := range evidence.Findings(t) {
		text := plain.Line(f.Text, sentenceWidth)
		if f.Message > 0 {
			text += fmt.Sprintf(" (#%d)", f.Message)
		}
		s.line("- " + amber.Render(name(f.Label)) + ": " + text)
	}
}

func (s *trialOutput) message(i int) {
	m := s.Transcript[i]
	title, notes := name(m.Role), []string{}
	if c, ok := s.answered[i]; ok {
		title = "result of " + name(c.Name)
		if c.Failed != nil && *c.Failed {
			notes = append(notes, red.Render("failed"))
		}
	}
	if m.Thread != 0 {
		notes = append(notes, amber.Render(fmt.Sprintf("side conversation %d", m.Thread)))
	}
	if x := s.Exchange(m); m.Role == "assistant" && !s.IsReply(i) {
		notes = append(notes, faint.Render("put in by the agent"))
	} else if x != nil && s.IsReply(i) {
		notes = append(notes, faint.Render(fmt.Sprintf("request %d, at %s", m.Exchange+1, plain.Seconds(x.End))))
	}
	s.line(append([]string{faint.Render(fmt.Sprintf("#%d", i+1)) + " " + blue.Render(title)}, notes...)...)

	limit := messageBytes
	if m.Role == "system" || m.Thread != 0 && m.Role == "user" {
		limit = systemBytes
	}
	s.quote(m.Reasoning, limit, func(line string) string { return faint.Render(line) })
	s.quote(m.Text, limit, nil)
	for _, c := range m.Calls {
		s.line("  " + bold.Render("→ "+name(c.Name)))
		s.quote(arguments(c), limit, nil)
	}
}

func arguments(c event.ToolCall) string {
	var b strings.Builder
	for _, f := range evidence.Fields(c) {
		switch {
		case f.Name == "":
			b.WriteString(f.Value + "\n")
		case strings.Contains(f.Value, "\n"):
			fmt.Fprintf(&b, "%s:\n  %s\n", f.Name, strings.ReplaceAll(strings.TrimRight(f.Value, "\n"), "\n", "\n  "))
		default:
			fmt.Fprintf(&b, "%s: %s\n", f.Name, f.Value)
		}
	}
	return b.String()
}

// quote prints text behind a rule, so that none of it can pass for lab's own words.
func (s *trialOutput) quote(text string, limit int, style func(string) string) {
	if strings.TrimSpace(text) == "" {
		return
	}
	if short := evidence.Ends(text, limit); !s.full && short != text {
		text, s.shortened = short, true
	}
	rule := "  " + faint.Render("│")
	for line := range strings.SplitSeq(strings.Trim(plain.Text(text), "\n"), "\n") {
		if style != nil {
			line = style(line)
		}
		s.line(strings.TrimRight(rule+" "+line, " "))
	}
}

func (s *trialOutput) requests() {
	if len(s.Exchanges) == 0 {
		return
	}
	s.heading("Requests to the model")
	rows := [][]string{{"", "Start", "Took", "Prompt", "Cached", "Output"}}
	for i, x := range s.Exchanges {
		rows = append(rows, []string{fmt.Sprint(i + 1), plain.Seconds(x.Start), plain.Seconds(x.End - x.Start),
			evidence.Count(x.PromptTokens), evidence.Count(x.CachedTokens), evidence.Count(x.OutputTokens), name(s.Remarks(i))})
	}
	s.columns("  ", rows, 0, 1, 2, 3, 4, 5)
}

func (s *trialOutput) network() {
	s.heading("Attempts to go online")
	var rows [][]string
	for i, a := range s.Attempts {
		if i == attemptLines && !s.full {
			s.shortened = true
			break
		}
		about := name(evidence.About(a))
		if len(a.Leaked) > 0 {
			about += " " + red.Render("carries "+name(table.List(a.Leaked)))
		}
		about = strings.TrimSpace(about + " " + a.Unread.Short())
		rows = append(rows, []string{plain.Seconds(a.At), fmt.Sprintf("×%d", a.Count), plain.Line(evidence.Target(a), 80), about})
	}
	s.columns("  ", rows, 0, 1)
	switch total := s.summary.Attempts; {
	case len(rows) > 0 && total.Value != nil:
		s.line("  " + total.Text + " in all; none got out.")
	case total.Value == nil:
		s.line("  The count is unknown: the network was not fully watched.")
	case *total.Value == 0:
		s.line("  None.")
	default:
		s.line("  " + total.Text + ", whose record is missing.")
	}
}

func (s *trialOutput) file(title, text string, style func(string) string) {
	if strings.TrimSpace(text) != "" {
		s.heading(title)
		s.quote(text, fileBytes, style)
	}
}

func diffLine(line string) string {
	switch {
	case strings.HasPrefix(line, "+"):
		return green.TabWidth(lipgloss.NoTabConversion).Render(line)
	case strings.HasPrefix(line, "-"):
		return red.TabWidth(lipgloss.NoTabConversion).Render(line)
	default:
		return line
	}
}
