//go:build linux

package tasks

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"lab/tasks/internal/runner"
	"lab/tasks/internal/tree"
)

var (
	// A new folder with one of these is a package of the agent's own, which governs none of the task's tests.
	packageFiles = []string{"package.json", "tsconfig.json", "Cargo.toml", "go.mod", "pyproject.toml", "setup.cfg", "CMakeLists.txt", "pom.xml", "build.gradle"}
	// Lock files only choose among the dependencies that are installed, and must follow the manifest.
	lockFiles = []string{"Cargo.lock", "go.sum"}
	// Tools read these only at the root of a package. Elsewhere they are modules like any other.
	rootOnly = regexp.MustCompile(`^(?:build\.rs|(?:jest|vitest)\.\w+)$`)

	importLine = regexp.MustCompile(`\b(?:import|require|from|include|mod)\b(?:.*\([^)]*\))?.*`)
	importWord = regexp.MustCompile(`[\w.-]+`)
)

// testFiles tells a task's tests, and what governs them, from code whose path only looks like that.
type testFiles struct {
	*namedTests
	before tree.Index

	tests, config runner.Patterns
	byName        runner.Patterns // the patterns of tests that are not for folders
	named         map[string]bool // the files that the names of tests start with
	folders       map[string]bool // those that hold a file of the task's, and whether they may hold tests
}

func (nt *namedTests) testFiles(before tree.Index) testFiles {
	f := testFiles{
		namedTests: nt, before: before, named: map[string]bool{}, folders: map[string]bool{},
		tests: runner.NewPatterns(nt.Files), config: runner.NewPatterns(nt.runner.Config),
		byName: runner.NewPatterns(slices.DeleteFunc(slices.Clone(nt.Files), func(line string) bool { return strings.HasSuffix(strings.TrimSpace(line), "/") })),
	}
	for _, name := range slices.Concat(nt.Names, nt.KeepPassing) {
		file, _, _ := strings.Cut(strings.TrimSpace(name), "::")
		file, _, _ = strings.Cut(file, " - ") // as in a Rust doctest's name
		f.named[path.Clean(file)] = true
	}
	// A folder called test or spec may hold code. That is ruled out if the task lists
	// its test files itself, and cannot be told if the names of its tests hold no files.
	listed := slices.DeleteFunc(slices.Clone(nt.Files), func(line string) bool { return strings.HasPrefix(line, "!") })
	canTell := slices.Equal(listed, nt.runner.Tests) && slices.Contains([]string{"pytest", "jest", "vitest", "mocha", "node"}, nt.runner.Name)
	for i, files := range []tree.Index{before, nt.hidden} {
		for name := range files {
			sure := !canTell || i > 0 || f.named[name] || f.byName.Match(path.Base(name))
			for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
				f.folders[dir] = f.folders[dir] || sure
			}
		}
	}
	for dir, sure := range f.folders {
		f.folders[dir] = sure || strings.HasPrefix(path.Base(dir), "__") || f.isPackage(path.Dir(dir))
	}
	return f
}

// isPackage reports whether a folder was the root of a package at the start.
func (f testFiles) isPackage(dir string) bool {
	return dir == "." || slices.ContainsFunc(packageFiles, func(base string) bool { return f.started(path.Join(dir, base)) })
}

func (f testFiles) started(name string) bool {
	_, ok := f.before[name]
	return ok
}

// inTestFolder reports whether name is, or lies in, a folder in which the task keeps tests.
func (f testFiles) inTestFolder(name string) bool {
	for dir := name; dir != "."; dir = path.Dir(dir) {
		if f.folders[dir] && f.tests.Match(dir) {
			return f.tests.Match(name)
		}
	}
	return false
}

// holds reports whether the task has the say over a file, so that a change to it is undone.
// imported has the names that the agent's code imports.
func (f testFiles) holds(name string, imported map[string]bool) bool {
	base := path.Base(name)
	_, hidden := f.hidden[name]
	switch {
	case !f.ours.Match(name):
		return f.named[name] && slices.Contains([]string{".md", ".rst", ".txt"}, path.Ext(name)) // a file of doctests
	case f.inTestFolder(name), f.config.Match(name) && f.governs(name):
		return true
	case !f.tests.Match(name):
		return false
	case f.started(name) || hidden || f.named[name]:
		return f.byName.Match(name)
	case path.Ext(name) == ".rs": // cargo builds any other file only if the code asks for it
		root, _, found := strings.Cut("./"+name, "/tests/")
		return found && f.isPackage(path.Clean(root))
	}
	// The agent's own tests go, since they would run in one process with the task's. Go cannot import a test.
	return f.byName.Match(name) && (path.Ext(name) == ".go" || !imported[strings.TrimSuffix(base, path.Ext(base))])
}

// governs reports whether a file with the name of a runner's configuration can have a say over the task's tests.
func (f testFiles) governs(name string) bool {
	dir, base := path.Dir(name), path.Base(name)
	_, known := f.folders[dir]
	switch {
	case dir != "." && f.config.Match(dir):
		return true
	case slices.Contains(lockFiles, base):
		return false
	case rootOnly.MatchString(base):
		return f.isPackage(dir)
	}
	return known || dir == "." || !slices.Contains(packageFiles, base)
}

// importedBy returns the names in the imports of the changed files that are not tests, if a new file looks like a test.
func (f testFiles) importedBy(after tree.Index, changed []string) (map[string]bool, error) {
	imported := map[string]bool{}
	if !slices.ContainsFunc(changed, func(name string) bool { return !f.started(name) && f.byName.Match(name) }) {
		return imported, nil
	}
	for _, name := range changed {
		if f.holds(name, nil) || after[name].Size > maxSource {
			continue
		}
		source, err := after.Read(name)
		if err != nil {
			return nil, err
		}
		for _, line := range importLine.FindAllString(string(source), -1) {
			for _, word := range importWord.FindAllString(line, -1) {
				imported[word], imported[strings.TrimSuffix(word, path.Ext(word))] = true, true
				for part := range strings.SplitSeq(word, ".") {
					imported[part] = true
				}
			}
		}
	}
	return imported, nil
}
