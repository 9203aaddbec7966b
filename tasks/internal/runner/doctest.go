package runner

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	pythonToken = regexp.MustCompile(`^(?s:#[^\n]*|\\\r?\n|(?i:[rubf]{0,2})(?:"""(?:\\.|[^\\])*?"""|'''(?:\\.|[^\\])*?'''` +
		`|"(?:\\\r\n|\\.|[^"\\\n])*"|'(?:\\\r\n|\\.|[^'\\\n])*')|[\pL\pN_]+|.)`)
	pythonString = regexp.MustCompile(`^(?i:[ru]?)["'].`)
)

// pythonLines splits a source file into its logical lines, without spaces and comments.
func pythonLines(source string) [][]token {
	var lines [][]token
	var line []token
	for at, depth := 0, 0; ; {
		rest := strings.TrimLeft(source[at:], " \t\r\f\ufeff")
		t := token{pythonToken.FindString(rest), len(source) - len(rest)}
		switch at = t.end(); {
		case rest == "" || t.text == "\n" && depth <= 0:
			if line != nil {
				lines, line = append(lines, line), nil
			}
			if rest == "" {
				return lines
			}
		case !strings.ContainsAny(t.text[:1], "#\\\n"):
			line = append(line, t)
			depth += strings.Count("([{", t.text) - strings.Count(")]}", t.text)
		}
	}
}

// docstrings finds the docstring of the module, under "", and of each class and function, under its dotted name.
// Where there is none, the edit is an empty range with the text that must follow a new one.
func docstrings(source string) map[string][]edit {
	type scope struct {
		name   string
		indent int
	}
	indentOf := func(t token) string { return source[strings.LastIndexByte(source[:t.at], '\n')+1 : t.at] }
	found := map[string][]edit{}
	add := func(name string, first token, separator string) {
		if pythonString.MatchString(first.text) {
			found[name] = append(found[name], edit{start: first.at, end: first.end()})
		} else {
			found[name] = append(found[name], edit{first.at, first.at, separator})
		}
	}
	lines := pythonLines(source)
	if len(lines) > 0 {
		add("", lines[0][0], "\n")
	}
	var scopes []scope
	for n, line := range lines {
		indent := len(strings.TrimPrefix(indentOf(line[0]), "\ufeff"))
		scopes = slices.DeleteFunc(scopes, func(s scope) bool { return s.indent >= indent })
		if line[0].text == "async" {
			line = line[1:]
		}
		if len(line) < 3 || line[0].text != "def" && line[0].text != "class" || len(scopes) > maxNesting {
			continue
		}
		name := line[1].text
		if len(scopes) > 0 {
			name = scopes[len(scopes)-1].name + "." + name
		}
		scopes = append(scopes, scope{name, indent})
		colon := 2
		for colon < len(line) && line[colon].text != ":" {
			colon = afterGroup(line, colon)
		}
		if colon+1 < len(line) {
			add(name, line[colon+1], "; ")
		} else if n+1 < len(lines) {
			add(name, lines[n+1][0], "\n"+indentOf(lines[n+1][0]))
		}
	}
	return found
}

// JoinPython returns the agent's Python file with the starting docstring of each doctest that names holds for that file.
func JoinPython(file string, agent, start []byte, names []string) []byte {
	module := strings.TrimSuffix(strings.TrimSuffix(file, ".py"), "/__init__")
	var objects []string // a doctest's name starts with the module's, which may or may not start with its packages
	for _, name := range names {
		if test, ok := strings.CutPrefix(strings.TrimSpace(name), file+"::"); ok {
			for parts := strings.Split(test, "."); len(parts) > 0; parts = parts[1:] {
				if parts[0] == path.Base(module) {
					objects = append(objects, strings.Join(parts[1:], "."))
				}
			}
		}
	}
	if objects == nil {
		return agent
	}
	slices.Sort(objects)
	own, old := docstrings(string(agent)), docstrings(string(start))
	var edits []edit
	for _, object := range slices.Compact(objects) {
		i := slices.IndexFunc(old[object], func(e edit) bool { return strings.Contains(string(start[e.start:e.end]), ">>>") })
		if i < 0 {
			continue
		}
		want := string(start[old[object][i].start:old[object][i].end])
		places := own[object]
		if slices.EqualFunc(places, old[object], func(a, b edit) bool { return string(agent[a.start:a.end]) == string(start[b.start:b.end]) }) {
			continue
		}
		for _, place := range places {
			edits = append(edits, edit{place.start, place.end, want + place.text})
		}
		if places == nil && object != "" { // the agent made it in some other way than with def or class
			edits = append(edits, edit{len(agent), len(agent), "\n" + object + ".__doc__ = " + want + "\n"})
		}
	}
	return apply(string(agent), edits)
}
