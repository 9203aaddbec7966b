package history

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"lab/tasks/internal/project"
	"lab/tasks/internal/runner"
)

const (
	mostFiles = 100       // that one commit may change
	mostPatch = 256 << 10 // bytes of its code change
)

// Dropped is the reason that a commit gives no task. Each is one of a few, so that they can be counted.
type Dropped string

func (d Dropped) Error() string { return string(d) }

var codeExtensions = strings.Fields(".py .pyi .pyx .go .rs .js .mjs .cjs .jsx .ts .mts .cts .tsx .vue .svelte .c .h .cc .cpp .java .kt .rb .sh .php .cs")

// manifests say what a project depends on. A task starts with the commit's own, since its agent cannot download.
var manifests = runner.NewPatterns(strings.Fields("pyproject.toml /setup.py setup.cfg requirements*.txt requirements*.in **/requirements/*.txt " +
	"uv.lock poetry.lock pdm.lock go.mod go.sum go.work go.work.sum Cargo.toml Cargo.lock " +
	"package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml pnpm-workspace.yaml bun.lock bun.lockb"))

// Change is one commit, split into the parts of a task.
type Change struct {
	Hash     string
	Settings project.Settings
	Withheld []string // files that may hold secrets, which no part of the task has

	repository             *Repository
	patch, message, prompt string
	before, after          project.Files
	given                  []string          // manifests that the workspace gets as the commit has them
	tests, code            []string          // the other files that it changes
	modules                map[string][]byte // the tests inside Rust files of code

	roles           roles
	judged          []judgedTest // read when it is first needed
	added           string       // to the tests; likewise
	withheldAtStart []string     // those of Withheld that the parent has
}

func (c *Change) parent() string { return c.Hash + "^" }

// Read splits a commit.
func (r *Repository) Read(ctx context.Context, hash string, request project.Request) (*Change, error) {
	c := &Change{Hash: hash, repository: r, modules: map[string][]byte{}}
	list, err := r.git(ctx, "diff-tree", "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules", c.parent(), hash)
	if err != nil {
		return nil, Dropped("its parent is not in the repository")
	}
	names := strings.FieldsFunc(list, func(r rune) bool { return r == 0 })
	switch {
	case !slices.ContainsFunc(names, mayServeTests):
		return nil, noTests
	case len(names) > mostFiles:
		return nil, Dropped("it changes more than 100 files")
	}
	if c.after, err = r.Files(ctx, hash); err != nil {
		return nil, err
	}
	if c.before, err = r.Files(ctx, c.parent()); err != nil {
		return nil, err
	}
	if err := c.withholdSecrets(ctx); err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(c.Withheld, name) })
	if c.Settings, err = project.Detect(c.after, names, request); err != nil {
		return nil, Dropped("lab cannot tell how its tests run")
	}
	c.roles = r.readRoles(ctx, hash, runner.Named(c.Settings.Tests.Runner), c.after)
	c.split(names)
	return c, c.finishSplit(ctx)
}

const noTests = Dropped("it changes no tests")

func mayServeTests(name string) bool {
	return path.Ext(name) == ".rs" || runner.LooksLikeTest(name) || supportName.MatchString(name)
}

func isSource(name string) bool { return slices.Contains(codeExtensions, path.Ext(name)) }

// split makes the first guess of what the agent must write. Mining's runs check it.
func (c *Change) split(names []string) {
	for _, name := range names {
		switch isTest := c.roles.servesTests(name); {
		case (manifests.Match(name) || slices.Contains(c.Settings.InstallFiles, name)) && c.after[name] != nil:
			c.given = append(c.given, name)
		case isTest && c.after[name] == nil:
			c.Settings.Tests.Remove = append(c.Settings.Tests.Remove, name)
		case isTest:
			c.tests = append(c.tests, name)
		default:
			c.code = append(c.code, name)
		}
	}
	if len(c.roles.imported) > 0 { // grading must not put this code back
		c.Settings.Tests.Files = slices.Clone(runner.Named(c.Settings.Tests.Runner).Tests)
		for _, name := range slices.Sorted(maps.Keys(c.roles.imported)) {
			c.Settings.Tests.Files = append(c.Settings.Tests.Files, "!/"+globCharacter.ReplaceAllString(name, `\$0`))
		}
	}
}

var globCharacter = regexp.MustCompile(`[*?[\\]`)

// finishSplit takes the tests out of Rust files, and makes the patch of the code.
func (c *Change) finishSplit(ctx context.Context) (err error) {
	changesCode := false
	for _, name := range c.code {
		if path.Ext(name) != ".rs" {
			changesCode = changesCode || isSource(name)
			continue
		}
		oldCode, oldTests := runner.SplitRust(c.before.Read(name))
		newCode, newTests := runner.SplitRust(c.after.Read(name))
		if !bytes.Equal(oldTests, newTests) && len(newTests) > 0 {
			c.modules[name] = newTests
		}
		changesCode = changesCode || !bytes.Equal(oldCode, newCode)
	}
	switch {
	case len(c.tests)+len(c.modules) == 0:
		return noTests
	case !changesCode:
		return Dropped("it changes no code")
	}
	c.patch, err = c.repository.git(ctx, append([]string{"diff-tree", "-p", "--binary", "--no-renames", c.parent(), c.Hash, "--"}, c.code...)...)
	if len(c.patch) > mostPatch {
		return Dropped("its code change is larger than 256 KiB")
	}
	return err
}

// Unclaimed lists the files of the solution that are no source code, and that the project's code does not name.
// Most are documents. If a test fails without one, it is a fixture.
func (c *Change) Unclaimed() []string {
	return slices.DeleteFunc(slices.Clone(c.code), func(name string) bool {
		return isSource(name) || c.after[name] == nil || c.roles.codeNames(name)
	})
}

// GiveToTests moves files from the solution to the tests.
func (c *Change) GiveToTests(ctx context.Context, names []string) error {
	c.code = slices.DeleteFunc(c.code, func(name string) bool { return slices.Contains(names, name) })
	c.tests, c.judged, c.added = append(c.tests, names...), nil, ""
	return c.finishSplit(ctx)
}

// Write makes the task's folder, all but its task.toml.
func (c *Change) Write(ctx context.Context, dir string) error {
	err := c.writePrompt(ctx)
	if err != nil {
		return err
	}
	r, workspace, hidden := c.repository, filepath.Join(dir, "workspace"), filepath.Join(dir, "hidden")
	if err := r.Checkout(ctx, c.parent(), workspace); err != nil {
		return err
	}
	for _, name := range c.withheldAtStart {
		if err := os.Remove(filepath.Join(workspace, name)); err != nil {
			return err
		}
	}
	for to, names := range map[string][]string{workspace: c.given, hidden: c.tests} {
		if len(names) > 0 {
			err = errors.Join(err, r.Checkout(ctx, c.Hash, to, names...))
		}
	}
	files := map[string]string{"prompt.txt": c.prompt, "solution.sh": c.solution()}
	if c.Settings.Setup != "" {
		files["setup.sh"] = c.Settings.Setup
	}
	for name, tests := range c.modules {
		files[path.Join("hidden", name)] = string(tests)
	}
	root, rootErr := os.OpenRoot(dir) // the repository's links must lead no write elsewhere
	if rootErr != nil {
		return rootErr
	}
	defer root.Close()
	for name, text := range files {
		mode := os.FileMode(0o644)
		if path.Ext(name) == ".sh" {
			mode = 0o755
		}
		err = errors.Join(err, root.MkdirAll(path.Dir(name), 0o755), root.WriteFile(name, []byte(text), mode))
	}
	return err
}

// solution keeps the patch readable, unless an editor or lab itself would alter its bytes.
func (c *Change) solution() string {
	const apply = "git apply --whitespace=nowarn"
	header := "#!/bin/bash\n# The code change of commit " + c.Hash + ".\n"
	if utf8.ValidString(c.patch) && !strings.ContainsAny(c.patch, "\r\x00") {
		return header + apply + " <<'END_OF_PATCH'\n" + c.patch + "END_OF_PATCH\n"
	}
	return header + "base64 -d <<'END_OF_PATCH' | " + apply + "\n" + base64.StdEncoding.EncodeToString([]byte(c.patch)) + "\nEND_OF_PATCH\n"
}
