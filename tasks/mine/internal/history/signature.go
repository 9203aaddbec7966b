package history

import (
	"path"
	"regexp"
	"strings"
)

// mostWrapped is how many lines one signature may take.
const mostWrapped = 60

var (
	// declaration matches the start of a function, type or method, and its name.
	declaration = regexp.MustCompile(`^(?:(?:export|default|pub(?:\(\w+\))?|public|async|static|const|unsafe|abstract) )*` +
		`(?:(?:func(?: \(.*?\))?|def|fn|function\*?|class|type|struct|enum|trait|interface) (\w+)` +
		`|(\w+)\(.*\)(?:: .+)? \{$` +
		`|(?:exports\.)?(\w+) = (?:async )?(?:function\b|\([^()]*\)(?:: [^=]+)? =>))`)
	// remark is like comment, but leaves Python's *args.
	remark     = regexp.MustCompile(`^\s*(?://|#|/\*|\*[ /]).*|\s(?://|#) .*`)
	rustString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`) // a single quote there may start a lifetime
)

// signatures returns the declarations of a file by their names, each on one line and without its body.
func signatures(file string, source []byte) map[string]string {
	quoted := textLiteral
	if path.Ext(file) == ".rs" {
		quoted = rustString
	}
	var lines, masked []string // masked has no brackets inside of texts
	for line := range strings.Lines(string(source)) {
		line = strings.TrimSpace(remark.ReplaceAllString(line, ""))
		lines = append(lines, line)
		masked = append(masked, quoted.ReplaceAllStringFunc(line, func(text string) string { return strings.Repeat("_", len(text)) }))
	}
	found := map[string]string{}
	for i := range lines {
		end := i + wrappedLines(masked[i:])
		mask := unwrap(masked[i:end])
		if m := declaration.FindStringSubmatch(mask); m != nil {
			found[m[1]+m[2]+m[3]] = strings.TrimSpace(unwrap(lines[i:end])[:bodyStart(mask, path.Ext(file))])
		}
	}
	return found
}

// wrappedLines counts the lines until the brackets of the first one close. It gives 1 if they do not.
func wrappedLines(lines []string) int {
	depth := 0
	for i, line := range lines[:min(len(lines), mostWrapped)] {
		depth += strings.Count(line, "(") + strings.Count(line, "[") - strings.Count(line, ")") - strings.Count(line, "]")
		if strings.HasSuffix(line, "<") {
			depth++
		}
		if strings.HasPrefix(line, ">") {
			depth--
		}
		if depth <= 0 {
			return i + 1
		}
	}
	return 1
}

// unwrap joins lines as they would stand on one.
func unwrap(lines []string) string {
	joined := lines[0]
	for _, line := range lines[1:] {
		switch {
		case line == "":
		case strings.ContainsAny(line[:1], ")]>"):
			joined = strings.TrimSuffix(joined, ",") + line
		case strings.TrimRight(joined, "([<") != joined:
			joined += line
		default:
			joined += " " + line
		}
	}
	return joined
}

// bodyStart is where the body of a declaration begins, which would give the answer away.
func bodyStart(line, extension string) int {
	depth := 0
	for i, r := range line {
		switch {
		case r == '(' || r == '[':
			depth++
		case r == ')' || r == ']':
			depth--
		case depth > 0:
		case r == ':' && strings.HasPrefix(extension, ".py"):
			return i
		case strings.HasPrefix(line[i:], " {") && !strings.HasSuffix(line[:i], ":"), // after a colon, it starts a type
			strings.HasPrefix(line[i:], " =>") && !strings.Contains(line[:i], "type "),
			r == '{' && strings.HasSuffix(line[:i], ")"):
			return i
		}
	}
	return len(line)
}
