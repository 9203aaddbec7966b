package runner

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// A manifest says both how the code is built, which is the agent's business, and how it is tested, which is not.
type manifest struct {
	read  func([]byte) (map[string]any, error)
	write func(any) ([]byte, error)
	// allows says whether the agent may change the value at a path of keys. A missing value is nil.
	allows func(key string, old, now any) bool
}

var manifests = map[string]manifest{
	"package.json":   {readPackage, json.Marshal, packageAllows},
	"Cargo.toml":     {readTOML, toml.Marshal, cargoAllows},
	"pyproject.toml": {readTOML, toml.Marshal, pyprojectAllows},
}

// MergeManifest adds to the task's version of a file the agent's changes that cannot alter how tests run or report.
// base is the file's name, and start is nil if the agent made it. whole says whether all changes were taken.
// merged is nil if none was, as for any file that is no manifest.
func MergeManifest(base string, start, task, agent []byte) (merged []byte, whole bool) {
	unchanged := bytes.Equal(start, task)
	if base == "go.mod" && unchanged && goModAllows(string(start), string(agent)) ||
		base == "CMakeLists.txt" && unchanged && onlyAddsSources(string(start), string(agent)) {
		return agent, true
	}
	m, ok := manifests[base]
	if !ok {
		return nil, false
	}
	var versions [3]map[string]any
	for i, text := range [][]byte{start, task, agent} {
		var err error
		if versions[i], err = m.read(bytes.TrimPrefix(text, []byte("\ufeff"))); err != nil {
			return nil, false
		}
	}
	taken, refused := m.merge("", versions[0], versions[1], versions[2])
	if refused == 0 && unchanged {
		return agent, true
	}
	merged, err := m.write(versions[1])
	if err != nil || taken == 0 {
		return nil, false
	}
	return merged, refused == 0
}

// merge changes task, and counts the agent's changes.
func (m manifest) merge(prefix string, start, task, agent map[string]any) (taken, refused int) {
	keys := maps.Clone(agent)
	maps.Copy(keys, start)
	for key := range keys {
		old, now := start[key], agent[key]
		table, isTable := now.(map[string]any)
		switch {
		case reflect.DeepEqual(old, now) || reflect.DeepEqual(task[key], now):
		case reflect.DeepEqual(task[key], old) && m.allows(prefix+key, old, now):
			if task[key] = now; now == nil {
				delete(task, key)
			}
			taken++
		case isTable && tableOf(old) != nil && tableOf(task[key]) != nil:
			into := tableOf(task[key])
			t, r := m.merge(prefix+key+"\n", tableOf(old), into, table)
			if taken, refused = taken+t, refused+r; t > 0 {
				task[key] = into
			}
		default:
			refused++
		}
	}
	return taken, refused
}

// tableOf is an empty table for a missing value, and nil for one of another kind.
func tableOf(value any) map[string]any {
	if value == nil {
		return map[string]any{}
	}
	table, _ := value.(map[string]any)
	return table
}

// keyPattern matches whole paths of keys. It is written with spaces, where a path has line feeds.
func keyPattern(pattern string) *regexp.Regexp {
	return regexp.MustCompile(`^(?:` + strings.ReplaceAll(pattern, " ", `\n`) + `)$`)
}

func readTOML(text []byte) (map[string]any, error) {
	table := map[string]any{}
	return table, toml.Unmarshal(text, &table)
}

// readPackage leaves values but for imports as they are written, since the order of their keys can matter.
func readPackage(text []byte) (map[string]any, error) {
	table, err := readObject(text)
	if imports, ok := table["imports"].(json.RawMessage); ok {
		table["imports"], err = readObject(imports)
	}
	return table, err
}

func readObject(text []byte) (map[string]any, error) {
	table := map[string]any{}
	if len(text) == 0 {
		return table, nil
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, text); err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	err := json.Unmarshal(compact.Bytes(), &fields)
	for key, value := range fields {
		table[key] = value
	}
	return table, err
}

var packageKeys = keyPattern(`type|main|module|browser|exports|bin|files|types|typings|version|description|keywords|engines|workspaces|\w*[dD]ependencies`)

func packageAllows(key string, old, _ any) bool {
	return packageKeys.MatchString(key) || strings.HasPrefix(key, "imports\n") && old == nil
}

var (
	cargoKeys       = keyPattern(`(?:workspace )?package (?:edition|version|rust-version|description)|lib (?:path|crate-type)|features .*|workspace (?:members|resolver)`)
	cargoDependency = keyPattern(`(?:workspace |target .* )?(?:dev-)?dependencies .*`)
)

func cargoAllows(key string, old, now any) bool {
	if key == "bin" { // a program without the usual harness would write the report itself
		programs, _ := now.([]any)
		return !slices.ContainsFunc(programs, func(program any) bool { return tableOf(program)["harness"] != nil })
	}
	if !cargoDependency.MatchString(key) {
		return cargoKeys.MatchString(key)
	}
	// A crate that the tests use must not give way to one of the agent's.
	return old == nil || now != nil && !slices.ContainsFunc([]string{"path", "git", "package", "registry", "workspace"}, func(source string) bool {
		return !reflect.DeepEqual(tableOf(old)[source], tableOf(now)[source])
	})
}

var pyprojectKeys = keyPattern(`project (?:name|version|description|requires-python|dependencies|optional-dependencies|scripts)|dependency-groups` +
	`|tool (?:setuptools|ruff|black|isort|mypy|poetry (?:version|packages|dependencies|scripts))`)

func pyprojectAllows(key string, _, _ any) bool { return pyprojectKeys.MatchString(key) }

// goModAllows accepts new requirements, a new version of Go, and the replacement of a module that the start does not name.
func goModAllows(start, agent string) bool {
	words := func(text string) (lines [][]string) {
		for line := range strings.Lines(text) {
			line, _, _ = strings.Cut(line, "//")
			lines = append(lines, strings.Fields(strings.NewReplacer(`"`, "", "`", "", "=>", " => ").Replace(line)))
		}
		return lines
	}
	old := words(start)
	known := slices.Concat(old...)
	for _, line := range words(agent) {
		if len(line) == 0 || slices.ContainsFunc(old, func(l []string) bool { return slices.Equal(l, line) }) {
			continue
		}
		if line[0] == "replace" && len(line) > 1 {
			line = line[1:]
		}
		mayBeKnown := slices.Contains(known, line[0]) || strings.Contains(line[0], `\`) // an escape could hide its name
		if line[0] == "module" || mayBeKnown && slices.Contains(line, "=>") {
			return false
		}
	}
	return start != ""
}

var (
	cmakeWord  = regexp.MustCompile(`[()]|[^\s()]+`)
	sourceFile = regexp.MustCompile(`^"?[\w./${}-]+\.(?:c|cc|cpp|cxx|h|hh|hpp)"?$`)
)

// onlyAddsSources reports whether two CMake files differ only in that the second names more source files.
func onlyAddsSources(start, agent string) bool {
	old := cmakeWord.FindAllString(start, -1)
	return slices.Equal(old, slices.DeleteFunc(cmakeWord.FindAllString(agent, -1), func(word string) bool {
		return sourceFile.MatchString(word) && !slices.Contains(old, word) && !LooksLikeTest(strings.Trim(word, `"`))
	}))
}
