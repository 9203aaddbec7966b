package history

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"lab/tasks/internal/runner"
)

// mostHints is how many new names and texts a prompt may list. A commit that needs more is no fair task.
const mostHints = 15

var (
	identifier  = regexp.MustCompile(`[A-Za-z_]\w{2,}`)
	textLiteral = regexp.MustCompile(`"((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|` + "`([^`\\n]*)`")
	placeholder = regexp.MustCompile(`\$?\{[^{}]*\}|%[-+#.\d]*[a-zA-Z]`)
	comment     = regexp.MustCompile(`^\s*(?://|#|\*|/\*).*|\s(?://|#) .*`)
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

func (c *Change) prompt(ctx context.Context) (string, error) {
	message, err := c.repository.message(ctx, c.Hash)
	if err != nil {
		return "", err
	}
	if len(strings.Fields(message)) < 3 {
		return "", Dropped("its message has fewer than three words")
	}
	hints := c.hints(ctx, message)
	if len(hints) > mostHints {
		return "", Dropped("its tests need more than 15 new names and texts")
	}
	prompt := opening + message + "\n"
	if len(hints) > 0 {
		prompt += "\nThe tests of this change rely on these new names and texts:\n- " + strings.Join(hints, "\n- ") + "\n"
	}
	return strings.ToValidUTF8(prompt, "?"), nil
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

// hints lists what both the new tests and the new code have, and neither the parent nor the message does.
func (c *Change) hints(ctx context.Context, message string) []string {
	var testLines []string
	for _, name := range c.tests {
		testLines = append(testLines, addedLines(c.before.Read(name), c.after.Read(name))...)
	}
	for name, tests := range c.modules {
		testLines = append(testLines, addedLines(c.before.Read(name), tests)...)
	}
	tests := strings.Join(testLines, "\n")
	used, said, expected := wordsOf(tests), wordsOf(message), literals(tests)
	known := map[string]bool{}
	isNew := func(flags, text string) bool {
		if _, asked := known[text]; !asked {
			_, err := c.repository.git(ctx, "grep", flags, "-e", text, c.parent())
			known[text] = err == nil
		}
		return !known[text]
	}
	hints := map[string]string{}
	for _, name := range c.code {
		if !slices.Contains(codeExtensions, path.Ext(name)) {
			continue
		}
		before, after := c.before.Read(name), c.after.Read(name)
		if path.Ext(name) == ".rs" {
			after, _ = runner.SplitRust(after)
		}
		if stem := strings.TrimSuffix(path.Base(name), path.Ext(name)); c.before[name] == nil && used[stem] {
			hints[name] = "the file " + name
		}
		had := wordsOf(string(before))
		// Even if the message has its name, the tests need the function's parameters.
		for declared, signature := range signatures(name, after) {
			if used[declared] && !had[declared] {
				hints[declared] = fmt.Sprintf("`%s` in %s", signature, name)
			}
		}
		for _, line := range addedLines(before, after) {
			for word := range wordsOf(textLiteral.ReplaceAllString(line, "")) {
				if used[word] && !said[word] && !had[word] && hints[word] == "" && isNew("-qFw", word) {
					hints[word] = fmt.Sprintf("`%s` in %s", word, name)
				}
			}
			for _, text := range literals(line) {
				if isExpected(text, expected) && !strings.Contains(message, text) && isNew("-qF", text) {
					hints[text] = fmt.Sprintf("the text \"%s\"", text)
				}
			}
		}
	}
	return slices.Sorted(maps.Values(hints))
}
