package history

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// margin is what may stand before each line of a quotation.
const margin = " \t>|#"

var (
	fence     = regexp.MustCompile("^(```+|~~~+)[^`]*$")
	diffFence = regexp.MustCompile("(?i)^[`~]+ *(?:u?diff|patch)\\b")
	// diffHeader matches a line that only a diff has, in the unified, the context or the plain format.
	diffHeader = regexp.MustCompile(`^(?:diff --git |--- a/|\+\+\+ \S|@@ -\d|@@.*@@|\*\*\* [\d,]+ \*\*\*\*$|[\d,]+[acd][\d,]+$)`)
	// diffLine matches a line that a diff may have.
	diffLine = regexp.MustCompile(`^(?:[-+ \t@\\!<>*]|diff -|index \w+\.\.|(?:new|old|deleted)(?: file)? mode |similarity index |(?:rename|copy) (?:from|to) |(?:\.\.\.|\[\.\.\.\])$)`)
	listItem = regexp.MustCompile(`^ {0,3}[-+*] \S`)
)

// changes are the lines that a commit adds and removes, each with its sign and without spaces.
// They tell a diff without a header from a list, whose lines start with the same signs.
type changes map[string]bool

func changesOf(patch string) changes {
	c := changes{}
	for line := range strings.Lines(patch) {
		if (line[0] == '+' || line[0] == '-') && strings.ContainsFunc(line, unicode.IsLetter) {
			c[withoutSpaces(line)] = true
		}
	}
	return c
}

func withoutSpaces(line string) string { return strings.Join(strings.Fields(line), "") }

// provesDiff reports whether a line of a message can only be a part of a diff.
func (c changes) provesDiff(line string) bool {
	line = strings.TrimLeft(line, margin)
	if strings.HasPrefix(line, "- ") && !strings.ContainsAny(line, "=;{}") {
		return false // a list may name what the commit removes
	}
	return diffHeader.MatchString(line) || c[withoutSpaces(line)] || c[withoutSpaces(strings.Trim(line, "`"))]
}

// unquote removes the diffs that a message's body quotes.
func (c changes) unquote(body string) string {
	var kept []string
	for lines := strings.Split(body, "\n"); len(lines) > 0; {
		taken := fenced(lines)
		switch {
		case taken > 0:
			if !diffFence.MatchString(strings.TrimLeft(lines[0], margin)) && !slices.ContainsFunc(lines[:taken], c.provesDiff) {
				kept = append(kept, lines[:taken]...)
			}
		case c.provesDiff(lines[0]):
			indent := strings.TrimSuffix(lines[0], strings.TrimLeft(lines[0], margin))
			for len(kept) > 0 && c.leadsIn(kept[len(kept)-1], indent) {
				kept = kept[:len(kept)-1]
			}
			taken = c.diffLength(lines, indent)
		default:
			kept, taken = append(kept, lines[0]), 1
		}
		lines = lines[taken:]
	}
	return strings.Join(kept, "\n")
}

// fenced counts the lines of the Markdown code block that lines start with. It gives 0 if there is none, or it has no end.
func fenced(lines []string) int {
	opening := fence.FindStringSubmatch(strings.TrimLeft(lines[0], margin))
	if opening == nil {
		return 0
	}
	column := strings.Index(lines[0], opening[1])
	for i, line := range lines[1:] {
		// A fence that is further right is a line of a quoted Markdown file.
		if at := strings.Index(line, opening[1]); at >= 0 && at <= column && strings.Trim(line, margin+"`~") == "" {
			return i + 2
		}
	}
	return 0
}

// leadsIn reports whether a line belongs to the diff that follows it.
func (c changes) leadsIn(line, indent string) bool {
	rest, ok := strings.CutPrefix(line, indent)
	return ok && (diffFence.MatchString(rest) || diffLine.MatchString(rest) && !c.isListItem(rest))
}

func (c changes) isListItem(line string) bool {
	return listItem.MatchString(line) && !c[withoutSpaces(line)]
}

// diffLength counts the lines of the diff that lines start with. A diff may hold empty lines,
// and lines that have lost their first space. It ends before a paragraph of prose, or a list.
func (c changes) diffLength(lines []string, indent string) int {
	length, afterGap := 1, false
	for i := 1; i < len(lines); i++ {
		rest, indented := strings.CutPrefix(lines[i], indent)
		switch {
		case strings.Trim(lines[i], margin) == "":
			afterGap = true
			continue
		case c.provesDiff(lines[i]):
			length = i + 1
		case !indented, fenced(lines[i:]) > 0 && fence.MatchString(rest), afterGap && (!diffLine.MatchString(rest) || c.isListItem(rest)):
			return length
		case diffLine.MatchString(rest) && (length == i || afterGap || !c.isListItem(rest)):
			length = i + 1
		}
		afterGap = false
	}
	return length
}
