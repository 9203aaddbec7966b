package runner

import (
	"cmp"
	"slices"
	"strings"
)

// An edit replaces a range of a source file.
type edit struct {
	start, end int
	text       string
}

// apply makes edits that do not overlap.
func apply(source string, edits []edit) []byte {
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Or(a.start-b.start, a.end-b.end) })
	var out []byte
	at := 0
	for _, e := range edits {
		out = append(append(out, source[at:max(at, e.start)]...), e.text...)
		at = max(at, e.end)
	}
	return append(out, source[at:]...)
}

// SplitRust separates a Rust file's tests from its code.
func SplitRust(source []byte) (code, tests []byte) {
	text := string(source)
	var cuts []edit
	tests = []byte(rustTests(text, parseRust(text), &cuts))
	return apply(text, cuts), tests
}

// rustTests returns the tests among items, inside their modules, and adds the edits that would remove them.
func rustTests(source string, items []rustItem, cuts *[]edit) string {
	var tests strings.Builder
	for _, it := range items {
		if it.test {
			tests.WriteString(source[it.start:it.end] + "\n")
			*cuts = append(*cuts, edit{start: it.start, end: it.end})
		} else if it.kind == "mod" {
			if inner := rustTests(source, it.inside, cuts); inner != "" {
				tests.WriteString("mod " + it.name + " {\n" + inner + "}\n")
			}
		}
	}
	return tests.String()
}

// AddsRustTests reports whether a task's hidden file is tests to join to the agent's code, and not a file to copy whole.
func AddsRustTests(hidden []byte) bool {
	items := parseRust(string(hidden))
	var cuts []edit
	hasTests := rustTests(string(hidden), items, &cuts) != ""
	return slices.ContainsFunc(items, func(it rustItem) bool { return it.test && it.kind == "mod" }) ||
		hasTests && !slices.ContainsFunc(items, func(it rustItem) bool { return !it.test && it.kind != "mod" })
}

// JoinRust returns the agent's Rust file with the starting tests in their places. The agent's own tests stay, unless
// one could be taken for a named test. If names holds a doctest, the examples in the documentation are put back too.
func JoinRust(agent, start []byte, names []string) []byte {
	j := rustJoin{task: string(start), named: map[string]bool{}}
	for _, name := range names {
		j.named[strings.TrimSpace(name[strings.LastIndexByte(name, ':')+1:])] = true
	}
	old := parseRust(j.task)
	if slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, ".rs - ") }) {
		agent = apply(string(agent), rustExamples(parseRust(string(agent)), old))
	}
	j.module(parseRust(string(agent)), old, old, len(agent))
	return apply(string(agent), j.edits)
}

// JoinHiddenRust adds hidden tests to a Rust file. They replace those of the same names, and the test modules of the start.
func JoinHiddenRust(source, start, hidden []byte) []byte {
	j := rustJoin{task: string(hidden)}
	j.module(parseRust(string(source)), parseRust(string(start)), parseRust(j.task), len(source))
	return apply(string(source), j.edits)
}

type rustJoin struct {
	task  string          // the source of the wanted tests
	named map[string]bool // the last part of each named test
	edits []edit
}

func byKey(items []rustItem) map[string][]rustItem {
	groups := map[string][]rustItem{}
	for _, it := range items {
		groups[it.key()] = append(groups[it.key()], it)
	}
	return groups
}

func withoutCode(items []rustItem) []rustItem {
	return slices.DeleteFunc(slices.Clone(items), func(it rustItem) bool { return !it.test })
}

// module joins the items of one module, which ends at end in the agent's file.
func (j *rustJoin) module(own, old, wanted []rustItem, end int) {
	started, due, all := byKey(old), byKey(withoutCode(wanted)), byKey(wanted)
	startedTests := byKey(withoutCode(old))
	for _, it := range own {
		key := it.key()
		// A function may have one form for tests and another for the rest, and the second is code.
		hasTwoForms := len(started[key]) > len(startedTests[key])
		switch tests := due[key]; {
		case hasTwoForms && !it.test && it.kind != "mod":
		case len(tests) > 0:
			j.edits = append(j.edits, edit{it.start, it.end, j.task[tests[0].start:tests[0].end]})
			due[key] = tests[1:]
		case it.test && (it.bodyEnd > 0 && len(startedTests[key]) > 0 || tests != nil || it.kind == "fn" && j.named[it.name]):
			j.edits = append(j.edits, edit{start: it.start, end: it.end})
		case it.kind == "mod" && it.bodyEnd > 0:
			j.module(it.inside, inside(started[key]), inside(all[key]), it.bodyEnd)
		}
	}
	present := byKey(own)
	for _, it := range wanted {
		if tests := due[it.key()]; len(tests) > 0 && tests[0].start == it.start {
			j.edits = append(j.edits, edit{end, end, "\n" + j.task[it.start:it.end] + "\n"})
			due[it.key()] = tests[1:]
		} else if !it.test && it.kind == "mod" && present[it.key()] == nil && started[it.key()] == nil {
			j.edits = append(j.edits, edit{end, end, rustTests(j.task, []rustItem{it}, new([]edit))})
		}
	}
}

// inside returns what the items hold.
func inside(items []rustItem) (held []rustItem) {
	for _, it := range items {
		held = append(held, it.inside...)
	}
	return held
}

// rustExamples returns the edits that give the agent's items the documentation that they started with, if that has examples.
func rustExamples(own, old []rustItem) []edit {
	var edits []edit
	started, seen := byKey(old), map[string]int{}
	for _, it := range own {
		same := started[it.key()]
		if len(same) == 0 || it.test {
			continue
		}
		edits = append(edits, rustExamples(it.inside, inside(same))...)
		want := docText(same[min(seen[it.key()], len(same)-1)].docs)
		seen[it.key()]++
		hasExample := strings.Contains(want, "```") || strings.Contains(want, "~~~") || strings.Contains(want, "     ")
		if !hasExample || want == docText(it.docs) {
			continue
		}
		if len(it.docs) == 0 {
			edits = append(edits, edit{it.start, it.start, want + "\n"})
			continue
		}
		// The lines stay where they were, since a doctest's name holds its line number.
		first, last := it.docs[0], it.docs[len(it.docs)-1]
		if strings.HasPrefix(last.text, "/*") { // code may follow it on its line
			want += "\n"
		}
		edits = append(edits, edit{first.at, last.end(), want})
	}
	return edits
}

func docText(docs []token) string {
	lines := make([]string, len(docs))
	for i, doc := range docs {
		lines[i] = doc.text
	}
	return strings.Join(lines, "\n")
}
