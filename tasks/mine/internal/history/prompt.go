package history

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"lab/internal/plain"
	"lab/tasks/internal/runner"
)

// mostHints is how many new names and texts a prompt may list. A commit that needs more is no fair task.
const mostHints = 15

var (
	identifier  = regexp.MustCompile(`[A-Za-z_]\w{2,}`)
	textLiteral = regexp.MustCompile(`"((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|` + "`([^`\\n]*)`")
	placeholder = regexp.MustCompile(`\$?\{[^{}]*\}|%[-+#.\d]*[a-zA-Z]`)
	// reference matches what points to a requirement that the agent cannot read.
	reference = regexp.MustCompile(`(?i)\(?(?:\b(?:fix(?:e[sd])?|close[sd]?|resolve[sd]?|see|refs?|for)\s+)?(?:\b(?:issue|bug)\s*)?(?:[\w./-]*#\d+|\bgh-\d+|https?://\S+)\)?[.,:]?`)
	errorType = regexp.MustCompile(`^[A-Z]\w*(?:Error|Warning|Exception)$`)
	// member matches where code declares a field or an option, and usedMember where a test sets or reads one.
	member     = regexp.MustCompile(`^\s*(?:(?:pub|readonly|public) )*(\w+)\??: |^\t([A-Z]\w+) +[\w*[]|\b(?:self|this|opts|options|config)\??\.(\w+)(?:$|[^\w(])`)
	usedMember = regexp.MustCompile(`\.(\w+)|(\w+)(?::|=[^=])`)
	shortText  = regexp.MustCompile(`["']([\w.:/-]{2,7})["']`)
	// wantedText matches where a test states the text that it expects.
	wantedText = regexp.MustCompile(`(?i)\b(?:want|expect)\w*\s*(?::?=|:)\s*"((?:[^"\\]|\\.)*)"`)
	comment    = regexp.MustCompile(`^\s*(?://|#|\*|/\*).*|\s(?://|#) .*`)
)

// opening stands before the commit's message in a prompt.
const opening = "Make this change to the project in the current folder:\n\n"

// Subject returns the first line of the commit's message in a mined prompt, or "" for any other prompt.
func Subject(prompt string) string {
	message, mined := strings.CutPrefix(prompt, opening)
	if !mined {
		return ""
	}
	subject, _, _ := strings.Cut(strings.TrimSpace(message), "\n")
	return strings.TrimSpace(subject)
}

// writePrompt makes the prompt from the message, and from what the tests need beyond it.
func (c *Change) writePrompt(ctx context.Context) error {
	message, err := c.repository.message(ctx, c.Hash)
	if err != nil {
		return err
	}
	if len(strings.Fields(reference.ReplaceAllString(message, " "))) < 3 {
		return Dropped("its message has fewer than three words")
	}
	hints := c.hints(ctx, message)
	if len(hints) > mostHints {
		return Dropped("its tests need more than 15 new names and texts")
	}
	c.message, c.prompt = message, opening+message+"\n"+list("The tests of this change rely on these new names and texts:", hints)
	return nil
}

func list(heading string, items []string) string {
	if len(items) == 0 {
		return ""
	}
	return strings.ToValidUTF8("\n"+heading+"\n- "+strings.Join(items, "\n- ")+"\n", "?")
}

// addedLines are the lines of after that before lacks, without comments.
func addedLines(before, after []byte) (lines []string) {
	old := map[string]bool{}
	for line := range strings.Lines(string(before)) {
		old[strings.TrimSpace(line)] = true
	}
	for line := range strings.Lines(string(after)) {
		if !old[strings.TrimSpace(line)] {
			lines = append(lines, comment.ReplaceAllString(strings.TrimRight(line, "\r\n"), ""))
		}
	}
	return lines
}

func wordsOf(text string) map[string]bool {
	words := map[string]bool{}
	for _, word := range identifier.FindAllString(text, -1) {
		words[word] = true
	}
	return words
}

// literals lists the texts in quotes that are long enough to be a message.
func literals(line string) (texts []string) {
	for _, m := range textLiteral.FindAllStringSubmatch(line, -1) {
		if text := strings.TrimSpace(m[1] + m[2] + m[3]); len(text) >= 8 {
			texts = append(texts, text)
		}
	}
	return texts
}

// isExpected reports whether a test has the code's text, a part of it, or what it gives when its placeholders are filled.
func isExpected(text string, expected []string) bool {
	return slices.ContainsFunc(expected, func(want string) bool {
		return strings.Contains(text, want) ||
			slices.ContainsFunc(placeholder.Split(text, -1), func(part string) bool { return len(part) >= 8 && strings.Contains(want, part) })
	})
}

// captures returns what the groups of a pattern match in a text.
func captures(pattern *regexp.Regexp, text string) map[string]bool {
	found := map[string]bool{}
	for _, m := range pattern.FindAllStringSubmatch(text, -1) {
		found[strings.Join(m[1:], "")] = true
	}
	return found
}

// testVersions returns the changed tests by their files, as the parent and the commit have them.
func (c *Change) testVersions() map[string][2][]byte {
	versions := map[string][2][]byte{}
	for _, name := range c.tests {
		versions[name] = [2][]byte{c.before.Read(name), c.after.Read(name)}
	}
	for name, tests := range c.modules {
		_, old := runner.SplitRust(c.before.Read(name))
		versions[name] = [2][]byte{old, tests}
	}
	return versions
}

// codeVersions returns a file of the solution before and after it, without its tests.
func (c *Change) codeVersions(name string) (before, after []byte) {
	before, after = c.before.Read(name), c.after.Read(name)
	if path.Ext(name) == ".rs" {
		before, _ = runner.SplitRust(before)
		after, _ = runner.SplitRust(after)
	}
	return before, after
}

// hints lists what both the new tests and the new code have, and neither the parent nor the message does.
func (c *Change) hints(ctx context.Context, message string) []string {
	var testLines []string
	for _, version := range c.testVersions() {
		testLines = append(testLines, addedLines(version[0], version[1])...)
	}
	tests := strings.Join(testLines, "\n")
	used, said, expected := wordsOf(tests), wordsOf(message), literals(tests)
	usedMembers, usedTexts := captures(usedMember, tests), captures(shortText, tests)
	known := map[string]bool{}
	isNew := func(flags, text string) bool {
		if _, asked := known[text]; !asked {
			_, err := c.repository.git(ctx, "grep", flags, "-e", text, c.parent())
			known[text] = err == nil
		}
		return !known[text]
	}
	hints := map[string]string{}
	for text := range captures(wantedText, tests) {
		// The code has such a text only in pieces, and nobody could guess its layout.
		if strings.Contains(strings.TrimSpace(text), "  ") && !strings.Contains(message, text) && isNew("-qF", text) {
			hints[text] = fmt.Sprintf("the output \"%s\"", text)
		}
	}
	for _, name := range c.code {
		if !isSource(name) {
			continue
		}
		before, after := c.codeVersions(name)
		if c.before[name] == nil && used[stem(name)] {
			hints[name] = "the file " + name
		}
		had, old := wordsOf(string(before)), signatures(name, before)
		// Even if the message has its name, the tests need the function's parameters.
		for declared, signature := range signatures(name, after) {
			if used[declared] && !had[declared] {
				hints[declared] = fmt.Sprintf("`%s` in %s%s", signature, name, purpose(after, declared))
			} else if used[declared] && old[declared] != "" && old[declared] != signature {
				hints[declared] = fmt.Sprintf("`%s` in %s", signature, name)
			}
		}
		for _, line := range addedLines(before, after) {
			members := captures(member, line)
			for word := range wordsOf(textLiteral.ReplaceAllString(line, "")) {
				// Other code may have the same word, and the agent still could not guess that this change uses it.
				isChoice := errorType.MatchString(word) || members[word] && usedMembers[word] && !had[word]
				if used[word] && !said[word] && hints[word] == "" && (isChoice || !had[word] && isNew("-qFw", word)) {
					hints[word] = fmt.Sprintf("`%s` in %s", word, name)
				}
			}
			texts := slices.DeleteFunc(literals(line), func(text string) bool {
				isMessage := strings.Contains(text, " ") && !strings.Contains(string(before), text)
				return !isExpected(text, expected) || !isMessage && !isNew("-qF", text)
			})
			for text := range captures(shortText, line) {
				if usedTexts[text] && isNew("-qFw", text) {
					texts = append(texts, text)
				}
			}
			for _, text := range texts {
				if !strings.Contains(message, text) && hints[text] == "" {
					hints[text] = fmt.Sprintf("the text \"%s\"", text)
				}
			}
		}
	}
	return slices.Sorted(maps.Values(hints))
}

var (
	docLine     = regexp.MustCompile(`^(?:///?|/?\*+/?)\s*(.*?)\s*(?:\*/)?$`)
	docstring   = regexp.MustCompile(`^(?s)[^"]*?:\s*\n\s*r?"""\s*(.*?)(?:"""|\n\s*\n)`)
	sentenceEnd = regexp.MustCompile(`\. .*| @.*| ` + "```.*")
)

// purpose returns the first sentence of a declaration's documentation after a colon, or "".
// A name alone seldom says what the tests expect of it.
func purpose(source []byte, declared string) string {
	var doc []string
	rest := string(source)
	for line := range strings.Lines(string(source)) {
		line = strings.TrimSpace(line)
		if m := docLine.FindStringSubmatch(line); m != nil {
			doc = append(doc, m[1])
		} else if m := declaration.FindStringSubmatch(line); m != nil && m[1]+m[2]+m[3] == declared {
			_, rest, _ = strings.Cut(rest, line[:len(line)-1])
			if m := docstring.FindStringSubmatch(rest); m != nil && !strings.Contains(m[0], "def ") {
				doc = m[1:]
			}
			if text := sentenceEnd.ReplaceAllString(strings.Join(strings.Fields(strings.Join(doc, " ")), " "), ""); text != "" && !strings.HasPrefix(text, ">>>") {
				return ": " + plain.Line(text, 300)
			}
			break
		} else if !strings.HasPrefix(line, "#[") && !strings.HasPrefix(line, "@") {
			doc = nil
		}
	}
	return ""
}
