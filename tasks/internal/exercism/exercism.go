// Package exercism turns an exercise in Exercism's layout, as in Aider's polyglot
// benchmark, into a task of lab's own format that exists only in memory.
package exercism

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/pelletier/go-toml/v2"

	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/tasks/internal/project"
)

const (
	fileConfig = ".meta/config.json"
	mostBytes  = 64 << 20 // of an exercise's files together
)

// Is reports whether dir is an exercise.
func Is(dir string) bool { return exists(dir, fileConfig) }

// LeadsToExercises reports whether dir is a language's folder, or lies between that and its exercises.
func LeadsToExercises(dir string) bool {
	return exists(dir, "exercises/practice") || filepath.Base(dir) == "exercises" && exists(dir, "practice") ||
		strings.HasSuffix(dir, "/exercises/practice")
}

func exists(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

type exercise struct {
	Files struct {
		Solution, Test, Example []string
	}
	slug      string
	all       map[string]string // by path
	workspace map[string]string
	answer    map[string]string // what the example solution writes
}

// Task returns the name and the files of the task for the exercise in dir.
func Task(dir string) (name string, task fs.FS, err error) {
	e := &exercise{slug: filepath.Base(dir), all: map[string]string{}, workspace: map[string]string{}, answer: map[string]string{}}
	if err := e.read(os.DirFS(dir)); err != nil {
		return "", nil, err
	}
	language, ok := languages[path.Ext(e.Files.Test[0])]
	if !ok {
		return "", nil, fmt.Errorf("lab cannot run the tests of %s; it knows C++, Go, Java, JavaScript, Python and Rust", e.Files.Test[0])
	}
	for _, test := range e.Files.Test {
		if language.skipped != nil {
			e.workspace[test] = language.skipped.ReplaceAllString(e.workspace[test], language.unskipped)
		}
	}
	e.placeExamples()
	settings, err := language.settings(e)
	if err != nil {
		return "", nil, err
	}
	settings.Axis, settings.Timeout, settings.VerifyTimeout = language.name, "10m", "3m"
	settings.Tests.Files = e.fixedFiles(settings.Tests.Files)
	text, err := toml.Marshal(settings)
	folder := fstest.MapFS{}
	put := func(name, text string) { folder[name] = &fstest.MapFile{Data: []byte(text), Mode: 0o644} }
	put("task.toml", string(text))
	put("prompt.txt", e.prompt())
	put("solution.sh", e.solution())
	for name, text := range e.workspace {
		put("workspace/"+name, text)
	}
	return language.name + "-" + e.slug, folder, err
}

func (e *exercise) read(fsys fs.FS) error {
	var size int64
	err := fs.WalkDir(fsys, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && slices.Contains([]string{".git", "node_modules", "target", "build", ".gradle", "gradle", "__pycache__"}, name):
			return fs.SkipDir // what an earlier try by hand has built could hold the answer
		case !d.Type().IsRegular():
			return nil
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		if size += info.Size(); size > mostBytes {
			return errors.New("the exercise is larger than the limit of 64 MiB")
		}
		data, err := fs.ReadFile(fsys, name)
		e.all[name] = string(userfile.Text(data))
		// The folders that start with a dot hold the example solution, and articles that quote it.
		if top, _, inFolder := strings.Cut(name, "/"); !inFolder || !strings.HasPrefix(top, ".") {
			e.workspace[name] = e.all[name]
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(e.all[fileConfig]), e); err != nil {
		return fmt.Errorf("%s: %w", fileConfig, err)
	}
	for kind, names := range map[string][]string{"solution": e.Files.Solution, "test": e.Files.Test, "example": e.Files.Example} {
		if len(names) == 0 {
			return fmt.Errorf("%s names no %s file", fileConfig, kind)
		}
		for _, name := range names {
			if _, ok := e.all[name]; !ok {
				return fmt.Errorf("%s names %s, which is missing", fileConfig, name)
			}
		}
	}
	return nil
}

// placeExamples lets each example replace the solution file of its name, or else the first of its kind.
// Further examples, such as Java's helper classes, go beside the first solution file.
func (e *exercise) placeExamples() {
	for _, example := range e.Files.Example {
		target := path.Join(path.Dir(e.Files.Solution[0]), path.Base(example))
		i := slices.IndexFunc(e.Files.Solution, func(name string) bool { return path.Ext(name) == path.Ext(example) })
		if path.Dir(example) == ".meta" && i >= 0 {
			target = e.Files.Solution[i]
		}
		e.answer[target] = e.all[example]
	}
	for name, text := range e.all { // some exercises leave helper classes out of their list
		target := path.Join(path.Dir(e.Files.Solution[0]), path.Base(name))
		if _, given := e.workspace[target]; strings.HasPrefix(name, ".meta/src/reference/") && !given {
			e.answer[target] = text
		}
	}
}

// fixedFiles adds to a runner's usual test files all those of the exercise that are not the agent's to write.
func (e *exercise) fixedFiles(patterns []string) []string {
	for _, name := range slices.Sorted(maps.Keys(e.workspace)) {
		if _, answered := e.answer[name]; !answered && !slices.Contains(e.Files.Solution, name) {
			patterns = append(patterns, "/"+name)
		}
	}
	return patterns
}

func (e *exercise) prompt() string {
	var parts []string
	for _, name := range []string{"introduction.md", "instructions.md", "instructions.append.md"} {
		if text := strings.TrimSpace(e.all[".docs/"+name]); text != "" {
			parts = append(parts, text)
		}
	}
	files := slices.DeleteFunc(slices.Clone(e.Files.Solution), func(name string) bool { return name == project.CargoManifest })
	var how string
	if _, ok := e.workspace["run-tests.sh"]; ok {
		how = " The command `bash run-tests.sh` runs them."
	}
	return strings.Join(parts, "\n\n") + fmt.Sprintf("\n\n# Your task\n\nWrite the solution in %s, so that the tests in %s pass.%s "+
		"Keep the names that the tests use. There is no network, so use only the packages that are installed.\n",
		strings.Join(files, " and "), strings.Join(e.Files.Test, " and "), how)
}

func (e *exercise) solution() string {
	script := "set -e\n"
	for _, name := range slices.Sorted(maps.Keys(e.answer)) {
		script += fmt.Sprintf("printf %%s %s >%s\n", hint.Quote(e.answer[name]), hint.Quote(name))
	}
	return script
}
