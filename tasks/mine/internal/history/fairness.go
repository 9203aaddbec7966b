package history

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"lab/tasks/internal/runner"
)

// mostTitles is how many titles of tests a prompt lists.
const mostTitles = 12

// Kind is what a commit has done to a test, as far as its source shows.
type Kind int

// The kinds of tests.
const (
	Fair          Kind = iota
	Untouched          // it reads as before
	TooStrict          // it demands something that the prompt does not give
	OfTheSolution      // it is a part of the real change, or is named after one
)

var (
	testStart = regexp.MustCompile(`^\s*(?:(?:async )?def (test\w*)|func (?:\(.*?\) )?((?:Test|Example|Fuzz)\w*)|(?:pub )?(?:async )?fn (\w+)\(\)` +
		`|(?:await )?(?:t\.)?(?:it|test|specify)(?:\.\w+)*\(\s*(?:"((?:[^"\\]|\\.)+)"|'((?:[^'\\]|\\.)+)'|` + "`([^`$]+)`))")
	inlineSnapshot = regexp.MustCompile(`InlineSnapshot\(|\bsnapshot\(|\b(?:expect|str)!\[|_snapshot!\(`)
	goldenName     = regexp.MustCompile(`(?i)golden|snap|expect|\bwant|\boutput|\.(?:out|stdout|stderr|ambr)$`)
	value          = regexp.MustCompile(`(\w+)`)
	caseLabel      = regexp.MustCompile(`\]$|\.Test\w*/`)
	decorator      = regexp.MustCompile(`^\s*(?:@|#\[)`)
)

// A testSource is the text of one test, with its decorators.
type testSource struct {
	file, title string
	text        string
}

// testSources cuts a file into its tests. Each ends where a line is no longer indented below its first.
func testSources(file string, source []byte) (tests []testSource) {
	var above string
	indent := -1 // of the test that is open
	for line := range strings.Lines(string(source)) {
		text := strings.TrimLeft(line, " \t")
		depth := len(line) - len(text)
		goesOn := strings.TrimSpace(text) == "" || depth > indent || strings.ContainsAny(text[:1], ")]}") ||
			depth == 0 && !topLevel.MatchString(text) // a text of several lines
		if m := testStart.FindStringSubmatch(line); indent >= 0 && goesOn && (m == nil || depth > indent) {
			tests[len(tests)-1].text += line
		} else if m != nil {
			title := strings.NewReplacer(`\'`, "'", `\"`, `"`).Replace(strings.Join(m[1:], ""))
			tests, above, indent = append(tests, testSource{file, title, above + line}), "", depth
		} else if indent = -1; above != "" || decorator.MatchString(line) {
			above += line
		}
	}
	return tests
}

var topLevel = regexp.MustCompile(`^(?:@|#\[|(?:def|class|async|func|fn|pub|mod|impl|var|const|let|type|function|describe)\b|\w+ = )`)

// isNamed reports whether a runner's name for a test is that of this source, or of one of its cases.
func (t testSource) isNamed(name string) bool {
	if file, _, _ := strings.Cut(name, "::"); isSource(file) && !strings.HasSuffix("/"+t.file, "/"+strings.TrimPrefix(file, "./")) {
		return false
	}
	for rest := name; ; {
		before, after, found := strings.Cut(rest, t.title)
		if !found {
			return false
		}
		if (before == "" || strings.ContainsAny(before[len(before)-1:], ":./ ")) && (after == "" || strings.ContainsAny(after[:1], "[/:") || strings.HasPrefix(after, " > ")) {
			return true
		}
		rest = rest[len(before)+1:]
	}
}

// A judgedTest is a test in a file that the commit changes.
type judgedTest struct {
	testSource
	kind Kind
}

// judgedTests reads the changed tests against the prompt, once for each split of the commit.
func (c *Change) judgedTests() []judgedTest {
	if c.judged != nil {
		return c.judged
	}
	judged, private := []judgedTest{}, c.privateNames()
	versions := c.testVersions()
	for _, file := range slices.Sorted(maps.Keys(versions)) {
		old := map[string]string{}
		for _, t := range testSources(file, versions[file][0]) {
			old[t.title] += t.text
		}
		now, tests := map[string]string{}, testSources(file, versions[file][1])
		for _, t := range tests {
			now[t.title] += t.text
		}
		for _, t := range tests {
			judged = append(judged, judgedTest{t, judgeSource(old[t.title], now[t.title], c.prompt, private)})
		}
	}
	c.judged = judged
	return judged
}

// judgeSource compares two versions of a test. old is empty for a new one.
func judgeSource(old, now, prompt string, private map[string]bool) Kind {
	added := strings.Join(addedLines([]byte(old), []byte(now)), "\n")
	removed := strings.Join(addedLines([]byte(now), []byte(old)), "\n")
	if strings.Join(strings.Fields(old), " ") == strings.Join(strings.Fields(now), " ") {
		return Untouched
	}
	given := captures(value, strings.ToLower(old+" "+prompt))
	isNews := func(word string) bool { return !given[strings.ToLower(word)] }
	words := value.FindAllString(added, -1)
	switch {
	case slices.ContainsFunc(words, func(word string) bool { return private[word] }),
		inlineSnapshot.MatchString(now) && (old == "" || slices.ContainsFunc(words, isNews)),
		strings.TrimSpace(removed) != "" && slices.ContainsFunc(words, isNews): // it expects something else than it did
		return TooStrict
	}
	return Fair
}

// privateNames lists the functions, types and modules that the solution adds for its own use, and that the message does not ask for.
func (c *Change) privateNames() map[string]bool {
	private, said := map[string]bool{}, wordsOf(c.message)
	for _, name := range c.code {
		if !isSource(name) {
			continue
		}
		if module := stem(name); c.before[name] == nil && strings.HasPrefix(module, "_") && !strings.HasPrefix(module, "__") {
			private[module] = !said[module]
		}
		before, after := c.codeVersions(name)
		had := wordsOf(string(before))
		for declared, signature := range signatures(name, after) {
			hidden := strings.HasPrefix(declared, "_") && !strings.HasPrefix(declared, "__")
			switch path.Ext(name) {
			case ".go":
				hidden = declared[:1] == strings.ToLower(declared[:1])
			case ".rs": // the methods of a trait have no pub, but they are indented
				hidden = strings.HasPrefix(signature, "pub(") || strings.Contains("\n"+string(after), "\nfn "+declared)
			}
			if hidden && !had[declared] && !said[declared] && len(declared) > 2 {
				private[declared] = true
			}
		}
	}
	return private
}

// Judge says whether a task can require the test that a runner reports under a name. The task must have been written.
func (c *Change) Judge(name string) Kind {
	file, rest, _ := strings.Cut(name, "::")
	file, _, _ = strings.Cut(file, " - ") // as in a Rust doctest's name
	for _, code := range c.code {
		if strings.Contains(file, ".") && strings.HasSuffix("/"+code, "/"+file) || strings.HasPrefix(rest, code+" - ") {
			return OfTheSolution
		}
	}
	kind, longest := Fair, 0
	for _, t := range c.judgedTests() {
		// Of two tests with one title, the stricter kind counts, and a changed test counts before an untouched one.
		if t.isNamed(name) && (len(t.title) > longest || len(t.title) == longest && (t.kind == TooStrict || kind == Untouched)) {
			kind, longest = t.kind, len(t.title)
		}
	}
	if c.isNamedAfterNewFile(name) {
		return OfTheSolution
	}
	switch compiled := slices.Contains([]string{"go", "cargo"}, c.Settings.Tests.Runner); {
	case longest == 0 && compiled && !c.isNewCase(name): // it is in an unchanged file, which is built with the changed ones
		return Untouched
	case kind == Untouched && caseLabel.MatchString(name) && c.isNewCase(name):
		return Fair
	}
	return kind
}

// LeavesTestsUnrun reports whether the commit has new tests in a file of which the runner has reported none.
// A part of its change would then go unchecked.
func (c *Change) LeavesTestsUnrun(reported []string) bool {
	ofAnotherLanguage := func(name string) bool {
		return path.Ext(name) != ".rs" && isSource(name) && runner.LooksLikeTest(path.Base(name)) && !c.roles.imported[name]
	}
	ran := map[string]bool{}
	for _, t := range c.judgedTests() {
		ran[t.file] = ran[t.file] || strings.HasPrefix(t.file, c.Settings.TestsUnder) && slices.ContainsFunc(reported, func(name string) bool {
			file, _, inFile := strings.Cut(name, "::")
			return inFile && strings.HasSuffix("/"+t.file, "/"+file) || t.isNamed(name)
		})
	}
	return slices.ContainsFunc(c.code, ofAnotherLanguage) || slices.ContainsFunc(c.judgedTests(), func(t judgedTest) bool {
		isTest := path.Ext(t.file) != ".rs" || strings.Contains(t.text, "test]")
		return t.kind != Untouched && isTest && !ran[t.file] && !goldenFolder.MatchString(t.file)
	})
}

// isNamedAfterNewFile reports whether a test was made for each file of the project, and this one for a file that the prompt does not ask for.
func (c *Change) isNamedAfterNewFile(test string) bool {
	return slices.ContainsFunc(c.code, func(name string) bool {
		module := stem(name)
		return c.before[name] == nil && hasWhole(test, module) && !hasWhole(c.prompt, module) && !strings.Contains(c.addedToTests(), module)
	})
}

// hasWhole reports whether a text holds part, and not only inside of a longer word.
func hasWhole(text, part string) bool {
	if !strings.Contains(text, part) {
		return false
	}
	pattern, err := regexp.Compile(`(?:^|\W)` + regexp.QuoteMeta(part) + `(?:$|\W)`) // it fails on what is no UTF-8
	return err == nil && pattern.MatchString(text)
}

// isNewCase reports whether a case of an old test comes from a table or a file that the commit adds to.
func (c *Change) isNewCase(test string) bool {
	label := test[strings.LastIndexAny(test, "[/:")+1:]
	return strings.Contains(strings.ReplaceAll(c.addedToTests(), " ", "_"), strings.TrimSuffix(label, "]"))
}

// addedToTests returns the names of the changed test files, and their new lines.
func (c *Change) addedToTests() string {
	if c.added == "" {
		for name, version := range c.testVersions() {
			c.added += name + "\n" + strings.Join(addedLines(version[0], version[1]), "\n") + "\n"
		}
	}
	return c.added
}

// ExactOutput lists the tests' data files that hold expected output which the prompt does not give.
// A file counts as output if its name says so, if the commit rewrites its lines, or if it quotes a new text of the solution.
func (c *Change) ExactOutput() (files []string) {
	var printed []string
	for _, name := range c.code {
		if isSource(name) {
			before, after := c.codeVersions(name)
			printed = append(printed, literals(strings.Join(addedLines(before, after), "\n"))...)
		}
	}
	printed = slices.DeleteFunc(printed, func(text string) bool { return !strings.Contains(text, " ") || strings.Contains(c.prompt, text) })
	for _, name := range c.tests {
		holdsTests := isSource(name) && !supportName.MatchString(name) && !goldenFolder.MatchString(name)
		if holdsTests || c.roles.config.Match(name) && path.Ext(name) != ".snap" {
			continue
		}
		before, after := string(c.before.Read(name)), string(c.after.Read(name))
		news := slices.DeleteFunc(linesOnlyIn(after, before), func(line string) bool { return hasWhole(c.prompt, line) })
		rewritten := len(linesOnlyIn(before, after)) > 0 && (!isSource(name) || goldenFolder.MatchString(name))
		quotes := slices.ContainsFunc(printed, func(text string) bool {
			return isExpected(text, slices.DeleteFunc(slices.Clone(news), func(line string) bool { return len(line) < 8 }))
		})
		if len(news) > 0 && (goldenName.MatchString(name) || rewritten || quotes) {
			files = append(files, name)
		}
	}
	return files
}

// mostDataLines is how many lines of data an agent can be expected to write from a commit's message.
const mostDataLines = 100

// BulkData lists the data files to which the solution adds too much to be written from the prompt, such as an imported table.
func (c *Change) BulkData() []string {
	return slices.DeleteFunc(slices.Clone(c.code), func(name string) bool {
		return !dataFile.MatchString(name) || !c.roles.codeNames(name) || len(linesOnlyIn(string(c.after.Read(name)), string(c.before.Read(name)))) <= mostDataLines
	})
}

var dataFile = regexp.MustCompile(`(?i)\.(?:jsonl?|ya?ml|toml|[ct]sv|xml|txt|dat)$`)

// goldenFolder matches the folders in which even source code is data.
var goldenFolder = regexp.MustCompile(`(?i)(?:^|/)(?:expected|generated|outputs?|goldens?|testdata|data)/`)

func linesOnlyIn(text, other string) (lines []string) {
	has := map[string]bool{"": true}
	for line := range strings.Lines(other) {
		has[strings.TrimSpace(line)] = true
	}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); !has[line] {
			lines = append(lines, line)
		}
	}
	return lines
}

// Prompt is the finished task's prompt. The titles of its tests often say what a short message leaves out.
func (c *Change) Prompt() string {
	var titles []string
	for _, t := range c.judgedTests() {
		if t.kind == Fair && !slices.Contains(titles, t.title) && slices.ContainsFunc(c.Settings.Tests.Names, t.isNamed) {
			titles = append(titles, t.title)
		}
	}
	return c.prompt + list("The tests that will check your work include these new or changed ones:", titles[:min(len(titles), mostTitles)])
}
