// Package project works out from a project's own files how to install its dependencies and run its tests.
package project

import (
	"cmp"
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/tasks/internal/runner"
)

// Settings is the part of task.toml that lab writes for a project.
type Settings struct {
	Axis          string            `toml:"axis,omitempty"`
	Git           bool              `toml:"git,omitempty"`
	Timeout       string            `toml:"timeout,omitempty"`
	VerifyTimeout string            `toml:"verify_timeout,omitempty"`
	Toolchains    []string          `toml:"toolchains,omitempty"`
	InstallFiles  []string          `toml:"install_files,omitempty"`
	Install       string            `toml:"install,omitempty,multiline"`
	Env           map[string]string `toml:"env,omitempty"`
	Tests         Tests             `toml:"tests"`
	Setup         string            `toml:"-"` // setup.sh, which prepares each task's workspace
}

// Tests is the table [tests].
type Tests struct {
	Runner      string   `toml:"runner"`
	Command     string   `toml:"command,omitempty"`
	Files       []string `toml:"files,omitempty"`
	Remove      []string `toml:"remove,omitempty"`
	Names       []string `toml:"names,omitempty,multiline"`
	KeepPassing []string `toml:"keep_passing,omitempty,multiline"`
}

// Files is a project at one commit. Each path has a function that reads the file.
type Files map[string]func() []byte

func (f Files) has(name string) bool { return f[name] != nil }

// Read returns a file, or nil if there is none.
func (f Files) Read(name string) []byte {
	if !f.has(name) {
		return nil
	}
	return f[name]()
}

// matching lists the files that one of the patterns matches. A pattern that starts with **/ matches in any folder.
func (f Files) matching(patterns ...string) []string {
	var names []string
	for _, pattern := range patterns {
		pattern, anywhere := strings.CutPrefix(pattern, "**/")
		for name := range f {
			whole, _ := path.Match(pattern, name) // the patterns are lab's own
			if base, _ := path.Match(pattern, path.Base(name)); whole || anywhere && base {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

var errUnknown = hint.With(errors.New("lab cannot tell how the project's tests run"),
	`pass the command, as in --test 'python -m pytest tests'; it must run pytest, go test, cargo test, jest, vitest, mocha or node --test, or print TAP`)

var languages = []struct {
	manifests []string
	runners   []string
	settings  func(Files) (Settings, error)
}{
	{[]string{"go.mod"}, []string{"go"}, golang},
	{[]string{"pyproject.toml", "setup.py", "setup.cfg"}, []string{"pytest"}, python},
	{[]string{CargoManifest}, []string{"cargo"}, Rust},
	{[]string{"package.json"}, []string{"jest", "vitest", "mocha", "node", "tap"}, javascript},
	{[]string{"requirements*.txt", "pytest.ini", "tox.ini", "**/test_*.py", "**/*_test.py"}, []string{"pytest"}, python},
}

// Detect returns the settings of a project. command, unless it is empty, is how the user says that the tests run.
func Detect(files Files, command string) (settings Settings, err error) {
	named := runnerOf(command)
	for _, l := range languages {
		if len(files.matching(l.manifests...)) > 0 && (named == "" || slices.Contains(l.runners, named)) {
			if settings, err = l.settings(files); err != nil {
				return settings, err
			}
			break
		}
	}
	if command != "" {
		settings.Tests = Tests{Runner: cmp.Or(named, settings.Tests.Runner, "tap"), Command: command}
	}
	if runner.Named(settings.Tests.Runner) == nil {
		return settings, errUnknown
	}
	return settings, nil
}

var runnerWords = regexp.MustCompile(`\b(?:(pytest|jest|vitest|mocha)\b|(go|cargo) test\b|(node) (?:.* )?--test\b)|\b(tape?|ava)\b`)

// runnerOf names the runner that a command starts, or gives "".
func runnerOf(command string) string {
	m := runnerWords.FindStringSubmatch(command)
	if m == nil {
		return ""
	}
	return cmp.Or(m[1], m[2], m[3], "tap")
}
