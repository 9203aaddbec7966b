package runner

import (
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
)

// Patterns matches files by their paths from the workspace.
type Patterns struct{ matcher gitignore.Matcher }

// NewPatterns reads lists of patterns that are written as the lines of a .gitignore.
func NewPatterns(lists ...[]string) Patterns {
	var patterns []gitignore.Pattern
	for _, line := range slices.Concat(lists...) {
		line = strings.TrimSpace(line)
		if rest, ok := strings.CutPrefix(line, "./"); ok {
			line = "/" + rest
		}
		// A link could stand where a folder is expected, so a final slash is dropped.
		patterns = append(patterns, gitignore.ParsePattern(strings.TrimSuffix(line, "/"), nil))
	}
	return Patterns{gitignore.NewMatcher(patterns)}
}

// Match reports whether a pattern matches the file, or a folder that holds it.
func (p Patterns) Match(name string) bool { return p.matcher.Match(strings.Split(name, "/"), false) }
