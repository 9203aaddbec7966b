package history

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"

	"lab/tasks/internal/project"
	"lab/tasks/internal/runner"
)

var (
	// supportName matches the usual places of what tests need, outside the folders of the tests.
	supportName = regexp.MustCompile(`(?i)(?:^|/)_*(?:fixtures?|goldens?|snapshots?|mocks?|test[-_]?(?:data|cases|utils?|helpers?|support))_*[/.]|\.(?:golden|snap|ambr)$`)
	// aside matches code that is no part of the product, and may import the helpers of the tests.
	aside    = regexp.MustCompile(`(?:^|/)(?:bench\w*|scripts?|examples?|docs?|tools|fuzz)/|\.(?:config|bench|stories)\.`)
	document = regexp.MustCompile(`\.(?:md|mdx|rst)$`)

	relativeImport = regexp.MustCompile(`\b(?:from|import|require)[ (]*["'](\.[^"']*)["']`)
	pythonImport   = regexp.MustCompile(`^\s*(?:from (\.*)([\w.]*) )?import \(?([\w., ]*)`)
	rustModule     = regexp.MustCompile(`^pub mod (\w+);`)
)

// roles tells a commit's code from what serves its tests, by their names and by who refers to them.
type roles struct {
	byName, config runner.Patterns
	imported       map[string]bool // the files that are named like tests, but that the code imports
	inCode, inTest map[string]bool // the parts of paths that each has in quotes
}

func stem(name string) string { return strings.TrimSuffix(path.Base(name), path.Ext(name)) }

func (r *Repository) readRoles(ctx context.Context, hash string, run *runner.Runner, files project.Files) roles {
	ro := roles{runner.NewPatterns(run.Tests, run.Config), runner.NewPatterns(run.Config), map[string]bool{}, map[string]bool{}, map[string]bool{}}
	lines := map[string][]string{}
	found, _ := r.git(ctx, "grep", "-IzE", "-e", "[\"'`]|import |^pub mod |go:embed", hash) // git fails if it finds nothing
	for line := range strings.Lines(found) {
		if name, text, _ := strings.Cut(strings.TrimPrefix(line, hash+":"), "\x00"); isSource(name) && len(text) < 1000 {
			lines[name] = append(lines[name], text)
		}
	}
	modules := map[string][]string{} // the files named like tests, by the paths under which code can import them
	for name := range files {
		if isSource(name) && ro.looksLikeTest(name) {
			for _, key := range moduleKeys(name) {
				modules[key] = append(modules[key], name)
			}
		}
	}
	var code []string
	for name := range lines {
		if !ro.looksLikeTest(name) && !aside.MatchString(name) {
			code = append(code, name)
		}
	}
	for i := 0; i < len(code); i++ {
		for _, line := range lines[code[i]] {
			for _, key := range importsOf(code[i], line) {
				for _, name := range modules[key] {
					if !ro.imported[name] {
						ro.imported[name], code = true, append(code, name)
					}
				}
			}
		}
	}
	for _, name := range code {
		addQuoted(ro.inCode, lines[name])
	}
	for name := range lines {
		if ro.looksLikeTest(name) && !ro.imported[name] {
			addQuoted(ro.inTest, lines[name])
		}
	}
	return ro
}

func addQuoted(parts map[string]bool, lines []string) {
	for _, line := range lines {
		texts := textLiteral.FindAllString(comment.ReplaceAllString(strings.TrimSpace(line), ""), -1)
		if embedded, ok := strings.CutPrefix(line, "//go:embed "); ok {
			texts = strings.Fields(embedded)
		}
		for _, text := range texts {
			for part := range strings.SplitSeq(strings.Trim(text, "\"'`"), "/") {
				parts[part] = true
			}
		}
	}
}

// moduleKeys lists the paths without extension that lead to a source file. Python's absolute imports may start at any folder.
func moduleKeys(name string) []string {
	key := strings.TrimSuffix(name, path.Ext(name))
	if slices.Contains([]string{"index", "__init__", "mod"}, stem(name)) {
		key = path.Dir(name)
	}
	keys := []string{strings.TrimSuffix(name, path.Ext(name)), key}
	for rest, more := key, path.Ext(name) == ".py"; more && (rest == key || strings.Contains(rest, "/")); {
		keys = append(keys, "/"+rest)
		_, rest, more = strings.Cut(rest, "/")
	}
	return keys
}

// importsOf returns the moduleKeys that a line of a file may import.
func importsOf(file, line string) (keys []string) {
	dir := path.Dir(file)
	switch path.Ext(file) {
	case ".py":
		m := pythonImport.FindStringSubmatch(line)
		if m == nil {
			return nil
		}
		from := "/"
		if m[1] != "" {
			from = path.Join(dir, strings.Repeat("../", len(m[1])-1))
		}
		from = path.Join(from, strings.ReplaceAll(m[2], ".", "/"))
		for name := range strings.FieldsSeq(strings.ReplaceAll(m[3], ",", " ")) {
			keys = append(keys, path.Join(from, strings.ReplaceAll(name, ".", "/")))
		}
		return append(keys, from)
	case ".rs":
		if m := rustModule.FindStringSubmatch(line); m != nil {
			return []string{path.Join(dir, m[1]), path.Join(dir, stem(file), m[1])}
		}
	default:
		for _, m := range relativeImport.FindAllStringSubmatch(comment.ReplaceAllString(line, ""), -1) {
			key := path.Join(dir, m[1])
			keys = append(keys, key, strings.TrimSuffix(key, path.Ext(key)))
		}
	}
	return keys
}

// looksLikeTest goes by the name alone. Go and Rust import whole packages, so lab cannot tell who uses a helper there.
func (ro roles) looksLikeTest(name string) bool {
	return ro.byName.Match(name) || supportName.MatchString(name) && !slices.Contains([]string{".go", ".rs"}, path.Ext(name))
}

// servesTests guesses whether a file belongs to the tests.
func (ro roles) servesTests(name string) bool {
	base := path.Base(name)
	switch {
	case ro.imported[name]:
		return false
	case isSource(name):
		return ro.looksLikeTest(name)
	case ro.inCode[base] && ro.inCode[path.Base(path.Dir(name))] && !ro.inTest[base] && path.Ext(name) != ".snap":
		return false
	}
	return ro.looksLikeTest(name) || ro.inTest[base] && !ro.codeNames(name) && !document.MatchString(name)
}

// codeNames reports whether the code names a file. Unless a test names that very file, its folder counts too.
func (ro roles) codeNames(name string) bool {
	base, dir := path.Base(name), path.Dir(name)
	return ro.inCode[base] || !ro.inTest[base] && (ro.inCode["*"+path.Ext(name)] || dir != "." && ro.inCode[path.Base(dir)])
}

// MayReadClock is false for a Go project that never asks for the date. Another date costs Go a build of its standard library.
func (c *Change) MayReadClock(ctx context.Context) bool {
	if c.Settings.Tests.Runner != "go" {
		return true
	}
	_, err := c.repository.git(ctx, "grep", "-qIE", "-e", `time\.(Now|Since|Until)|"crypto/(tls|x509)"`, c.Hash)
	return err == nil
}
