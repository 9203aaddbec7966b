package history

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"os"
	"path"
	"path/filepath"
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
var manifests = runner.NewPatterns(strings.Fields("/pyproject.toml /setup.py /setup.cfg /requirements* go.mod go.sum Cargo.toml Cargo.lock " +
	"package.json package-lock.json yarn.lock pnpm-lock.yaml"))

// Change is one commit, split into the parts of a task.
type Change struct {
	Hash     string
	Settings project.Settings
	Withheld []string // files that may hold secrets, which no part of the task has

	repository    *Repository
	patch         string
	before, after project.Files
	given         []string          // manifests that the workspace gets as the commit has them
	tests, code   []string          // the other files that it changes
	modules       map[string][]byte // the tests inside Rust files of code

	withheldAtStart []string // those of Withheld that the parent has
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
	case !slices.ContainsFunc(names, func(name string) bool { return path.Ext(name) == ".rs" || runner.LooksLikeTest(name) }):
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
	if err := c.split(names); err != nil {
		return nil, err
	}
	c.patch, err = r.git(ctx, append([]string{"diff-tree", "-p", "--binary", "--no-renames", c.parent(), hash, "--"}, c.code...)...)
	if len(c.patch) > mostPatch {
		return nil, Dropped("its code change is larger than 256 KiB")
	}
	return c, err
}

const noTests = Dropped("it changes no tests")

func (c *Change) split(names []string) error {
	run := runner.Named(c.Settings.Tests.Runner)
	isTest := runner.NewPatterns(run.Tests, run.Config)
	changesCode := false
	for _, name := range names {
		switch {
		case (manifests.Match(name) || slices.Contains(c.Settings.InstallFiles, name)) && c.after[name] != nil:
			c.given = append(c.given, name)
		case isTest.Match(name) && c.after[name] == nil:
			c.Settings.Tests.Remove = append(c.Settings.Tests.Remove, name)
		case isTest.Match(name):
			c.tests = append(c.tests, name)
		case path.Ext(name) == ".rs":
			oldCode, oldTests := runner.SplitRust(c.before.Read(name))
			newCode, newTests := runner.SplitRust(c.after.Read(name))
			if !bytes.Equal(oldTests, newTests) && len(newTests) > 0 {
				c.modules[name] = newTests
			}
			c.code, changesCode = append(c.code, name), changesCode || !bytes.Equal(oldCode, newCode)
		default:
			c.code, changesCode = append(c.code, name), changesCode || slices.Contains(codeExtensions, path.Ext(name))
		}
	}
	switch {
	case len(c.tests)+len(c.modules) == 0:
		return noTests
	case !changesCode:
		return Dropped("it changes no code")
	}
	return nil
}

// Write makes the task's folder, all but its task.toml.
func (c *Change) Write(ctx context.Context, dir string) error {
	prompt, err := c.prompt(ctx)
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
	files := map[string]string{"prompt.txt": prompt, "solution.sh": c.solution()}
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
