// Package runner knows the test runners: how to make each one report its results,
// how to read that report, and which files are its tests and its configuration.
package runner

import (
	"slices"
	"strings"
	"sync"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"
)

// The places of a runner in the verifier's jail.
const (
	HelpersDir = "/lab/runner/helpers"
	ResultsDir = "/lab/results"
)

// Runner is a test runner, or a format that several share.
type Runner struct {
	Name    string
	Command string   // the default one, if there is any
	Tests   []string // the test files of a usual project, as lines of a .gitignore
	Config  []string // the files that can change what the runner runs or reports

	// Read adds one report to the results. What it cannot understand adds nothing, so those tests are missing.
	Read func(report []byte, into *Results)

	prelude string // shell commands to run first
	flags   string // added to the command
	stdout  bool   // the report is the standard output
}

var (
	pythonConfig = []string{
		"conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "setup.cfg", "pyproject.toml",
		"sitecustomize*", "usercustomize*", "*.pth", "*.pyc", "*.dist-info", "*.egg-info",
		"/pytest.py", "/pytest/", "/_pytest/", "/lab_results*",
	}
)

var all = slices.Concat([]Runner{
	{
		Name: "pytest", Command: "python -m pytest", Config: pythonConfig, Read: parseLines,
		Tests:   []string{"test/", "tests/", "test_*.py", "*_test.py", "tests.py", "test.py"},
		prelude: "source " + HelpersDir + "/pytest.sh",
	},
	{
		Name: "go", Command: "go test -vet=off ./...", Read: parseGo,
		Tests: []string{"*_test.go", "testdata/"}, Config: []string{"go.mod", "go.sum", "go.work", "go.work.sum", "/vendor/"},
		prelude: standIn("go"),
	},
	{
		Name: "cargo", Command: "cargo test --offline --no-fail-fast --tests", Read: parseLibtest,
		Tests:  []string{"tests/", "tests.rs", "test.rs", "*_tests.rs", "*_test.rs", "testdata/", "*.snap"},
		Config: []string{"Cargo.toml", "Cargo.lock", ".cargo", "build.rs", "rust-toolchain*"},
		prelude: standIn("cargo") + `export CARGO_NET_OFFLINE=true` +
			` "CARGO_TARGET_$(rustc -vV | sed -n 's/^host: //p' | tr a-z- A-Z_)_RUNNER=sh ` + HelpersDir + `/libtest.sh"`,
	},
}, javascript, []Runner{
	{
		Name: "junit", Read: parseJUnit, Tests: []string{"test/", "tests/", "*_test.*", "*Test.*"},
		Config: []string{"pom.xml", ".mvn/", "*.gradle", "*.gradle.kts", "gradle.properties", "junit-platform.properties", "CMakeLists.txt", "*.cmake"},
	},
})

// standIn returns the shell commands that put the helper of a program's name before that program on the PATH.
func standIn(program string) string {
	const dir = "/tmp/lab-stand-in" // the helpers have no run bits
	return "install -D " + HelpersDir + "/" + program + ".sh " + dir + "/" + program + "\nexport PATH=" + dir + `:"$PATH"` + "\n"
}

// Names lists the runners.
func Names() []string {
	names := make([]string, len(all))
	for i, r := range all {
		names[i] = r.Name
	}
	return names
}

// Named returns a runner, or nil if there is none of that name.
func Named(name string) *Runner {
	if i := slices.Index(Names(), strings.ToLower(strings.TrimSpace(name))); i >= 0 {
		return &all[i]
	}
	return nil
}

// Script is the bash script that runs command, and leaves its reports in ResultsDir.
func (r *Runner) Script(command string) string {
	script := "export RESULTS=" + ResultsDir + "\n" + r.prelude + "\n{\n" + strings.TrimSpace(command) + " " + r.flags + "\n}"
	if r.stdout {
		script += ` >"$RESULTS/stdout"`
	}
	return script
}

var anyTest = sync.OnceValue(func() Patterns {
	var lists [][]string
	for _, r := range all {
		lists = append(lists, r.Tests)
	}
	return NewPatterns(lists...)
})

// LooksLikeTest reports whether some runner would take the file for a test.
func LooksLikeTest(name string) bool { return anyTest().Match(name) }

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
