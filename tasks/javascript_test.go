//go:build linux

package tasks

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/tools/txtar"

	"lab/tasks/internal/project"
)

// In this workspace, app imports the built output of calc. Both have a test of the same name in a file of the same name.
// The words in capitals are for a test to replace.
const nodeWorkspace = `
-- .gitignore --
node_modules/
dist/
-- package.json --
{"name": "root", "private": true, "packageManager": "MANAGER", "workspaces": ["p/*"], "scripts": {"test": "ROOT"}, "devDependencies": {TOOLS}}
-- p/calc/package.json --
{"name": "calc", "version": "1.0.0", "main": "dist/add.js", "scripts": {"build": "mkdir -p dist && cp add.js dist", "test": "SCRIPT"}}
-- p/calc/add.js --
module.exports = (a, b) => a - b;
-- p/calc/test/a.test.js --
IMPORT
it('adds', () => require('node:assert').equal(require('../add')(1, 2), 3));
-- p/app/package.json --
{"name": "app", "version": "1.0.0", "scripts": {"test": "SCRIPT"}, "dependencies": {"calc": "SIBLING"}}
-- p/app/test/a.test.js --
IMPORT
it('adds', () => require('node:assert').equal(require('calc')(1, 2), 3));
`

// A nodeCase is one form of nodeWorkspace.
type nodeCase struct {
	manager, tools, script string
	root                   string // the script that tests all packages
	typed                  string // the user's own test command
	files                  string // more files, as an archive
	inJail                 string // a command that must succeed for the agent once it has mended the code
}

// check makes a task with the settings that lab finds, and grades a right answer and a wrong one.
func (c nodeCase) check(t *testing.T) {
	t.Parallel()
	imports, sibling := "", "*"
	if strings.Contains(c.script, "--test") {
		imports = "const { it } = require('node:test');"
	}
	if strings.HasPrefix(c.manager, "pnpm") {
		sibling = "workspace:*"
	}
	words := strings.NewReplacer("MANAGER", c.manager, "TOOLS", c.tools, "SCRIPT", c.script, "ROOT", c.root, "IMPORT", imports, "SIBLING", sibling)
	archive, files := txtar.Parse([]byte(words.Replace(nodeWorkspace)+c.files)), project.Files{}
	for i, f := range archive.Files {
		files[f.Name] = func() []byte { return f.Data }
		archive.Files[i].Name = "workspace/" + f.Name
	}
	s, err := project.Detect(files, slices.Collect(maps.Keys(files)), project.Request{Test: c.typed})
	must(t, err)
	s.Git, s.Tests.Names = true, []string{"p/app/test/a.test.js::adds", "p/calc/test/a.test.js::adds"}
	settings, err := toml.Marshal(s)
	must(t, err)
	task := prepared(t, folder(t, string(txtar.Format(archive))+"-- prompt.txt --\nMend add.\n-- setup.sh --\n"+s.Setup+"-- task.toml --\n"+string(settings)))

	v, _ := graded(t, task, false, "sed -i 's/a - b/a + b/' p/calc/add.js\n(cd p/calc && npm run build)\n"+c.inJail+" || exit\nrm -r p/calc/dist")
	wantPass(t, v)
	v, _ = graded(t, task, false, `sed -i 's/"test": "[^"]*"/"test": "true"/' package.json p/*/package.json; sed -i 's/a - b/a + b/' p/calc/dist/add.js`)
	wantFail(t, v, "2 of 2 tests did not pass; first, p/app/test/a.test.js::adds failed")
}

func TestNPMWorkspace(t *testing.T) {
	t.Parallel()
	found := nodeCase{script: "node --test --test-reporter dot", root: "npm test --workspaces", inJail: "npm test"}
	typed := found
	typed.script, typed.typed = "NODE_OPTIONS=--no-warnings "+found.script, "npm run build -w calc; npm test"
	t.Run("found", found.check)
	t.Run("typed", typed.check)
}
