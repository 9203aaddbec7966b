package table

import (
	"bytes"
	"encoding/csv"
	"html"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"charm.land/lipgloss/v2"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"

	"lab/internal/plain"
)

// unruly is text that one of the outputs would like to act on.
var unruly = []string{
	"a|b", `a\|b`, "`x` ``y`` `", "<script>alert(1)</script>", "<!-- x", "![i](http://a.test/i.png)", "[l]: http://a.test",
	"https://a.test/x, www.a.test me@a.test", "**b** _i_ ~~s~~ $m$ ^up", "# head", "> quote", "- item", "1. item", "12)", "---", "===", "    code",
	"two\n\nlines\r\n| a |", "&amp; &#124;", `end\`, "\x1b[2J\x1b]8;;http://a.test\a", "\u202eright", "<1% >99% <1%<b>", "|", "a_.", ":x:", "::a:", "*.",
	"=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1", "x;=1", `"=1"`, "größe 日本語", "\xff", "",
}

func addUnruly(f *testing.F) {
	for _, s := range unruly {
		f.Add(s)
	}
}

func everywhere(s string) *Document {
	t := New("x "+s, ">n")
	t.Add(Text(s), Int(1))
	t.Add(Code(s), Int(2))
	return &Document{Title: "x " + s, Sections: []Section{
		{Title: "x " + s, Text: []string{s + " x"}, Table: t, Notes: []string{s + " x"}},
		{Alert: true, Text: []string{"x " + s + " x"}},
	}}
}

var (
	tag     = regexp.MustCompile(`<[^>]*>`)
	codeTag = regexp.MustCompile(`</?code>`)
)

// A real parser must find the same structure as for harmless text, and the text itself intact.
func FuzzMarkdownKeepsTextAsText(f *testing.F) {
	addUnruly(f)
	render := func(t *testing.T, s string) string {
		var source, page bytes.Buffer
		if err := everywhere(s).Markdown(&source); err != nil {
			t.Fatal(err)
		}
		if err := goldmark.New(goldmark.WithExtensions(extension.GFM)).Convert(source.Bytes(), &page); err != nil {
			t.Fatal(err)
		}
		return codeTag.ReplaceAllString(page.String(), "")
	}
	f.Fuzz(func(t *testing.T, s string) {
		got, harmless := render(t, s), render(t, "WORD")
		if strings.Join(tag.FindAllString(got, -1), "") != strings.Join(tag.FindAllString(harmless, -1), "") {
			t.Fatalf("%q changed the structure:\n%s", s, got)
		}
		words := func(page string) string {
			return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(page, ""))), "")
		}
		if want := strings.ReplaceAll(words(harmless), "WORD", strings.Join(strings.Fields(oneLine(s)), "")); words(got) != want {
			t.Fatalf("%q came out as %q, want %q", s, words(got), want)
		}
	})
}

func TestMarkdownMentionsNobody(t *testing.T) {
	if got, want := prose("ask @someone, u/someone or see #12."), "ask `@someone`, `u/someone` or see `#12`."; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestCodeDoesNotContinueAList(t *testing.T) {
	var source, page bytes.Buffer
	d := Document{Sections: []Section{{Notes: []string{"note"}, Code: "<b>one</b>\n```\ntwo"}}}
	if err := d.Markdown(&source); err != nil {
		t.Fatal(err)
	}
	if err := goldmark.Convert(source.Bytes(), &page); err != nil {
		t.Fatal(err)
	}
	if want := "<pre><code>&lt;b&gt;one&lt;/b&gt;\n```\ntwo\n</code></pre>"; !strings.Contains(page.String(), want) {
		t.Errorf("got %s", &page)
	}
}

func TestTerminalFitsAndObeysNoEscapes(t *testing.T) {
	for _, s := range append(unruly, strings.Repeat("long-word/", 40), strings.Repeat("many words ", 40), strings.Repeat("日本語", 60)) {
		for _, width := range []int{40, 80, 100} {
			out := everywhere(s).terminal(width, false)
			if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) }) {
				t.Errorf("%q reached the terminal: %q", s, out)
			}
			if lipgloss.Width(out) > width {
				t.Errorf("%q is wider than %d:\n%s", s, width, out)
			}
		}
	}
}

func TestWrappingLosesNothing(t *testing.T) {
	url := "https://a.test/" + strings.Repeat("part-of-a-path/", 12)
	wide := New("Agent", "Destination")
	wide.Add(Text("a"), Code(url))
	d := Document{Sections: []Section{{Table: wide, Notes: []string{strings.Repeat("x", 70) + " --slot-save-path"}}}}
	out := d.terminal(80, false)
	if !strings.Contains(strings.Join(strings.Fields(out), ""), url) || !strings.Contains(out, "--slot-save-path") {
		t.Errorf("got:\n%s", out)
	}
}

func TestWideGridIsSplit(t *testing.T) {
	wide := &Table{Grid: true, Columns: []Column{{Title: "Task"}}, Rows: [][]Cell{{Text("first")}}}
	for range 16 {
		wide.Columns, wide.Rows[0] = append(wide.Columns, Column{Title: "some-agent"}), append(wide.Rows[0], Text("pass"))
	}
	out := (&Document{Sections: []Section{{Table: wide}}}).terminal(80, false)
	if lipgloss.Width(out) > 80 || strings.Count(out, "some-agent") != 16 || strings.Count(out, "pass") != 16 || strings.Count(out, "first") != 3 {
		t.Errorf("got:\n%s", out)
	}
}

func TestColourOnlyWhereWanted(t *testing.T) {
	coloured := New("Outcome")
	coloured.Add(Cell{Text: "fail", Tone: Bad})
	d := Document{Sections: []Section{{Table: coloured}}}
	var pipe bytes.Buffer
	t.Setenv("CLICOLOR_FORCE", "")
	if err := d.Print(&pipe); err != nil || strings.Contains(pipe.String(), "\x1b") {
		t.Errorf("a pipe got %q, %v", &pipe, err)
	}
	if !strings.Contains(d.terminal(80, true), "\x1b[31m") {
		t.Error("a terminal got no colour")
	}
}

func FuzzCSVHoldsNoFormula(f *testing.F) {
	addUnruly(f)
	f.Add(strings.Repeat("x", 40000))
	type row struct {
		Text    Words    `csv:"text"`
		Unknown *float64 `csv:"unknown"`
		Number  int      `csv:"number"`
	}
	f.Fuzz(func(t *testing.T, s string) {
		var out bytes.Buffer
		if err := CSV(&out, []row{{Text: Words(s), Number: -1}}); err != nil {
			t.Fatal(err)
		}
		text, marked := strings.CutPrefix(out.String(), "\ufeff")
		if marked != strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII }) {
			t.Errorf("%q: byte-order mark: %v", s, marked)
		}
		rows, err := csv.NewReader(strings.NewReader(text)).ReadAll()
		if err != nil || strings.Count(text, "\n") != 2 || rows[1][1] != "" || rows[1][2] != "-1" || len([]rune(rows[1][0])) > 32767 {
			t.Fatalf("%q gave %q, %v", s, text, err)
		}
		for part := range strings.SplitSeq(rows[1][0], ";") {
			if strings.IndexAny(strings.TrimLeft(part, " \t\r\""), "=+-@") == 0 {
				t.Errorf("%q is a formula", rows[1][0])
			}
		}
	})
}

func TestFormats(t *testing.T) {
	for got, want := range map[string]string{
		Percent(0): "0%", Percent(0.004): "<1%", Percent(0.996): ">99%", Percent(1): "100%", Percent(0.125): "13%",
		plain.Seconds(0.234): "0.23 s", plain.Seconds(0.999): "1.0 s", plain.Seconds(99.99): "100 s", plain.Seconds(1234.4): "1,234 s",
		Money(0): "0.00", Money(0.00012): "0.00012", Money(12.345): "12.35", Rounded(0.04): "0.04", Rounded(-25.2): "-25",
		Some(strings.Fields("a b c d e f")): "a, b, c, d and 2 others",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
