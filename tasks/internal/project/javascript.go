package project

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/internal/userfile"
)

// Package is what lab reads of package.json.
type Package struct {
	Name, PackageManager                   string
	Scripts, Dependencies, DevDependencies map[string]string
	Workspaces                             any
}

// ReadPackage reads the text of a package.json.
func ReadPackage(text []byte) (p Package, err error) {
	if err = json.Unmarshal(userfile.Text(text), &p); err != nil {
		err = fmt.Errorf("package.json: %w", err)
	}
	return p, err
}

// Specs lists all dependencies as npm install takes them.
func (p Package) Specs() (specs []string) {
	for _, group := range []map[string]string{p.Dependencies, p.DevDependencies} {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			specs = append(specs, name+"@"+group[name])
		}
	}
	return specs
}

var (
	separator   = regexp.MustCompile(`&&|;|\|\|?`)
	otherScript = regexp.MustCompile(`^(?:npm|pnpm|yarn) (?:run(?:-script)? )?(?:--silent |-s )?([\w:.-]+)`)
	jestWorkers = regexp.MustCompile(` (?:-[iw]\b|--run-?[iI]n-?[bB]and|--max-?[wW]orkers)`)
	// Coverage tools and reporters only slow the tests, or replace the report that lab reads.
	ornament = regexp.MustCompile(`^(?:(?:npx|c8|nyc)(?: --\S+)* )+|\bcross-env | --(?:coverage|bail|watch)\S*| (?:--reporter|-R|--test-reporter)[ =]\S+`)
)

// testCommand finds the runner among the commands of a script, and of the scripts that those call.
func (p Package) testCommand(script string, depth int) Tests {
	for _, command := range separator.Split(p.Scripts[script], -1) {
		command = ornament.ReplaceAllString(strings.TrimSpace(command), "")
		if m := otherScript.FindStringSubmatch(command); m != nil && depth < 4 {
			if tests := p.testCommand(m[1], depth+1); tests.Runner != "" {
				return tests
			}
		} else if name := runnerOf(command); name != "" {
			if strings.HasPrefix(command, "ava") {
				command += " --tap"
			}
			// On a small machine jest would run the tests in its own process, where they would see lab's flags as their arguments.
			if name == "jest" && !jestWorkers.MatchString(command) {
				command += " --maxWorkers=2"
			}
			return Tests{Runner: name, Command: command}
		}
	}
	return Tests{}
}

func javascript(project Project) (Settings, error) {
	files := project.Files
	p, err := ReadPackage(files.Read("package.json"))
	if err != nil {
		return Settings{}, err
	}
	s := Settings{Tests: p.testCommand("test", 0)}
	for _, name := range []string{"vitest", "jest", "mocha"} {
		if s.Tests.Runner == "" && p.DevDependencies[name] != "" {
			s.Tests.Runner = name
		}
	}
	if len(p.Specs()) == 0 && p.Workspaces == nil {
		return s, nil
	}
	manifests := "package.json"
	if p.Workspaces != nil || files.has("pnpm-workspace.yaml") {
		manifests = "**/package.json"
	}
	s.InstallFiles = files.matching(manifests, "package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "pnpm-workspace.yaml")
	s.Install = "npm install --ignore-scripts --no-audit --no-fund --legacy-peer-deps --no-save"
	if files.has("pnpm-lock.yaml") {
		manager, _, _ := strings.Cut(p.PackageManager, "+")
		if !strings.HasPrefix(manager, "pnpm@") {
			manager = "pnpm@10"
		}
		s.Install = "npx --yes " + hint.Quote(manager) + " install --ignore-scripts --package-import-method copy"
	} else if files.has("package-lock.json") {
		s.Install = "npm ci --ignore-scripts --no-audit --no-fund || " + s.Install
	}
	if p.Name != "" { // a published copy, which some tool may depend on, could hold the answer
		s.Install += "\nfind . -type d -path " + hint.Quote("*/node_modules/"+p.Name) + ` -prune -exec sh -c 'rm -r "$0" && ln -s /workspace "$0"' {} ';'`
	}
	return s, nil
}
