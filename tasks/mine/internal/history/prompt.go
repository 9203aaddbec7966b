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
	// quotedDiff matches a diff that a message quotes, which runs to the next empty line.
	quotedDiff = regexp.MustCompile(`(?m)^[ \t]*(?:diff --git |--- a/|@@ -\d).*(?:\n.+)*`)
	commitHash = regexp.MustCompile(`\b[0-9a-f]{7,40}\b`)
	emptyLines = regexp.MustCompile(`\n{3,}`)

	identifier  = regexp.MustCompile(`[A-Za-z_]\w{2,}`)
	textLiteral = regexp.MustCompile(`"((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|` + "`([^`\\n]*)`")
	placeholder = regexp.MustCompile(`\$?\{[^{}]*\}|%[-+#.\d]*[a-zA-Z]`)
	comment     = regexp.MustCompile(`^\s*(?://|#|\*|/\*).*|\s(?://|#) .*`)
	// declaration matches the first line of a function, type or method, and its name.
	declaration = regexp.MustCompile(`^\s*(?:(?:export|default|pub(?:\(\w+\))?|async|static|const|unsafe|abstract) )*` +
		`(?:(?:func(?: \(.*?\))?|def|fn|function\*?|class|type|struct|enum|trait|interface) (\w+)|(\w+)\(.*\) \{$)`)
)

// message returns a commit's message without its trailers, hashes and quoted diffs.
func (r *Repository) message(ctx context.Context, hash string) (string, error) {
	out, err := r.git(ctx, "log", "-1", "--format=%B%x00%(trailers)", hash)
	text, trailers, _ := strings.Cut(out, "\x00")
	trailers = strings.TrimSpace(trailers)
	if i := strings.LastIndex(text, trailers); i >= 0 {
		text = text[:i] + text[i+len(trailers):]
	}
	return tidy(text), err
}

func tidy(text string) string {
	subject, body, _ := strings.Cut(strings.ToValidUTF8(strings.ReplaceAll(text, "\r", ""), "?"), "\n")
	text = subject + "\n" + quotedDiff.ReplaceAllString(body, "")
	text = commitHash.ReplaceAllStringFunc(text, func(word string) string {
		if strings.ContainsAny(word, "abcdef") && strings.ContainsAny(word, "0123456789") {
			return "an earlier commit"
		}
		return word
	})
	return strings.TrimSpace(emptyLines.ReplaceAllString(text, "\n\n"))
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
	prompt := "Make this change to the project in the current folder:\n\n" + message + "\n"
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
		for _, line := range addedLines(before, after) {
			// Even if the message has its name, the tests need the function's parameters.
			if m := declaration.FindStringSubmatch(line); m != nil && used[m[1]+m[2]] && !had[m[1]+m[2]] {
				signature, _, _ := strings.Cut(strings.TrimSpace(line), " {")
				hints[m[1]+m[2]] = fmt.Sprintf("`%s` in %s", strings.TrimSuffix(signature, ":"), name)
			}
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
