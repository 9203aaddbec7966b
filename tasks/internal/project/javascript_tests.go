package project

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/tidwall/gjson"

	"lab/tasks/internal/runner"
)

var (
	separator   = regexp.MustCompile(`&&|;|\|\|?`)
	otherScript = regexp.MustCompile(`^(?:(?:npm|pnpm|yarn) (?:run(?:-script)? )?|bun run |node --run )(?:--silent |-s )?(\w[\w:.-]*)(?: --)?(.*)`)
	buildStep   = regexp.MustCompile(`^(?:(?:npm|pnpm|yarn|bun) (?:run )?(?:build|compile)[\w:-]*|tsc(?: -b| --build| (?:-p|--project) \S+)?)$`)
	// Coverage tools and reporters only slow the tests, or replace the report that lab reads.
	ornament    = regexp.MustCompile(`^(?:(?:npx|c8|nyc)(?: --\S+)* )+|\bcross-env | --(?:coverage|bail|watch)\S*| (?:--reporter|-R|--test-reporter(?:-destination)?)[ =]\S+`)
	bunTest     = regexp.MustCompile(`(?:^| )bun test\b`)
	runsScripts = regexp.MustCompile(`\b(?:npm|pnpm|yarn|bun|turbo|nx|lerna)\b|\bnode --run\b`)
)

// scriptTests finds the runner among the commands of a script, and of the scripts that those call.
// It keeps the build steps before it. It leaves out linters and the like, which would fail a right answer for its style.
func (p nodePackage) scriptTests(script string, depth int) Tests {
	var builds string
	for _, command := range separator.Split(p.Scripts["pre"+script]+";"+p.Scripts[script], -1) {
		command = ornament.ReplaceAllString(strings.TrimSpace(command), "")
		var tests Tests
		switch m := otherScript.FindStringSubmatch(command); {
		case buildStep.MatchString(command):
			builds += command + "; "
		case m != nil && p.Scripts[m[1]] != "":
			if depth < 4 {
				tests = p.scriptTests(m[1], depth+1)
				tests.Command += m[2]
			}
		case bunTest.MatchString(command):
			tests = Tests{Runner: "bun", Command: command + ` --reporter=junit --reporter-outfile="$RESULTS/bun-$BASHPID.xml"`}
		case strings.HasPrefix(command, "ava"):
			tests = Tests{Runner: runnerOf(command), Command: command + " --tap"}
		default:
			tests = Tests{Runner: runnerOf(command), Command: command}
		}
		if tests.Runner != "" {
			tests.Command = builds + tests.Command
			return tests
		}
	}
	return Tests{}
}

// ownTests returns a package's own way to test, if lab knows the runner.
func (n *nodeProject) ownTests(p nodePackage) Tests {
	if tests := p.scriptTests("test", 0); tests.Runner != "" {
		return tests
	}
	if p.dir == "." && slices.ContainsFunc(n.members, func(m nodePackage) bool { return m.Scripts["test"] != "" }) && runsScripts.MatchString(p.Scripts["test"]) {
		return Tests{} // the root only starts the members' scripts
	}
	for _, name := range []string{"vitest", "jest", "mocha"} {
		configured := len(n.matching(path.Join(p.dir, name+".config.*"), path.Join(p.dir, "."+name+"rc*"))) > 0
		if configured || p.dependsOn(name) && (p.dir == "." || p.Scripts["test"] != "") {
			return Tests{Runner: name, Command: runner.Named(name).Command}
		}
	}
	return Tests{}
}

// touchedMembers returns the members that hold a touched file, or all members if none does.
func (n *nodeProject) touchedMembers() (members []nodePackage, rootTests bool) {
	touched := map[string]bool{}
	for _, name := range n.Touched {
		var nearest string
		for _, p := range n.members {
			if isUnder(name, p.dir) && len(p.dir) > len(nearest) {
				nearest = p.dir
			}
		}
		touched[nearest] = touched[nearest] || nearest != "" || runner.LooksLikeTest(name)
	}
	if members = slices.DeleteFunc(slices.Clone(n.members), func(p nodePackage) bool { return !touched[p.dir] }); len(members) == 0 {
		return n.members, true
	}
	return members, touched[""]
}

// tests returns the command that tests the touched packages, and the setup that builds what they import.
func (n *nodeProject) tests() (_ Tests, setup string) {
	members, wholeRoot := n.touchedMembers()
	root := n.ownTests(n.root)
	var commands, runners, folders []string
	for _, p := range members {
		tests := n.ownTests(p)
		if tests.Runner == "" && root.Runner == "" && p.Scripts["test"] != "" {
			tests = Tests{Runner: runner.JavaScript, Command: n.manager.program + " run test"}
		}
		if tests.Runner == "" {
			folders = append(folders, p.dir+"/")
		} else if !wholeRoot || root.Runner == "" {
			commands, runners = append(commands, inPackage(p.dir, tests.Command)), append(runners, tests.Runner)
		}
	}
	if root.Runner != "" && (wholeRoot || len(folders) > 0) {
		if !wholeRoot && (root.Runner == "jest" || root.Runner == "vitest") { // these take a part of a path for a filter
			root.Command += " --passWithNoTests " + shellescape.QuoteCommand(folders)
		}
		commands, runners = append(commands, inPackage(".", root.Command)), append(runners, root.Runner)
	}
	build := n.build(members)
	if build != "" {
		setup = "{ " + build + "} || true\n"
	}
	tests := Tests{Runner: runner.JavaScript}
	switch {
	case len(commands) == 0 && runsScripts.MatchString(n.Test):
	case len(commands) == 0:
		return Tests{}, setup
	case len(commands) == 1:
		tests.Command = build + commands[0]
	default: // a failure in one package must not stop the others
		tests.Command = build + "status=0; " + strings.Join(commands, " || status=$?; ") + " || status=$?; exit $status"
	}
	if slices.Equal(slices.Compact(runners), []string{"tap"}) {
		tests.Runner = "tap"
	}
	return tests, setup
}

// inPackage runs a command as a script of the package in dir would run.
func inPackage(dir, command string) string {
	if dir == "." {
		return command
	}
	return "(cd " + shellescape.Quote(dir) + ` || exit; PATH="$PWD/node_modules/.bin:$PATH"; ` + command + ")"
}

// build returns the commands that build the members which the tested ones import, each after those that it needs.
// A build that fails does not stop the tests: a compiler may complain of types, and still write its output.
func (n *nodeProject) build(tested []nodePackage) string {
	var script string
	var fromRoot bool
	seen := map[string]bool{}
	var visit func(nodePackage)
	visit = func(p nodePackage) {
		for _, needed := range n.members {
			if seen[needed.dir] || !p.dependsOn(needed.Name) {
				continue
			}
			seen[needed.dir] = true
			visit(needed)
			if !n.lacksEntry(needed) {
				continue
			}
			fromRoot = fromRoot || needed.Scripts["build"] == ""
			if needed.Scripts["build"] != "" {
				script += "(cd " + shellescape.Quote(needed.dir) + " && " + n.manager.program + " run build); "
			}
		}
	}
	for _, p := range tested {
		visit(p)
	}
	if fromRoot && n.root.Scripts["build"] != "" {
		return n.manager.program + " run build; "
	}
	return script
}

// lacksEntry reports whether a file that the package offers for import is not in the repository.
func (n *nodeProject) lacksEntry(p nodePackage) bool {
	var lacks func(gjson.Result) bool
	lacks = func(entry gjson.Result) bool {
		if entry.Type != gjson.String {
			return entry.IsArray() && slices.ContainsFunc(entry.Array(), lacks) || entry.IsObject() && slices.ContainsFunc(entry.Get("@values").Array(), lacks)
		}
		file := path.Join(p.dir, entry.Str)
		return len(n.matching(file, file+".*", file+"/index.*")) == 0
	}
	return lacks(p.manifest.Get("exports")) || lacks(p.manifest.Get("main"))
}
