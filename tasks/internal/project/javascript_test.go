package project

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestJavaScriptScripts(t *testing.T) {
	for manifest, want := range map[string]string{
		`{"scripts": {"test": "npm run lint && npm run unit -- -u tdd", "lint": "eslint", "unit": "c8 mocha --bail spec"}}`: "javascript: mocha spec -u tdd",
		`{"scripts": {"test": "jest && tsc"}}`:                                    "javascript: jest",
		`{"scripts": {"pretest": "tsc --noEmit && yarn build", "test": "mocha"}}`: "javascript: yarn build; mocha",
		`{"scripts": {"test": "tsx --test src/*.ts"}}`:                            "javascript: tsx --test src/*.ts",
		`{"scripts": {"test": "check-all"}, "devDependencies": {"vitest": "3"}}`:  "javascript: vitest run",
		"\ufeff" + `{"scripts": {"test": "xo && ava"}}`:                           "tap: ava --tap",
		`{"scripts": {"test": "make"}}`:                                           ": ",
		`{"scripts": {"test": "npm test"}}`:                                       ": ",
	} {
		s, err := javascript(Project{Files: filesOf(map[string]string{packageJSON: manifest}), Dir: "."})
		if got := s.Tests.Runner + ": " + s.Tests.Command; got != want || err != nil {
			t.Errorf("%s: got %q and %v, want %q", manifest, got, err, want)
		}
	}
}

func TestJavaScriptManagers(t *testing.T) {
	for _, c := range []struct{ declared, lock, text, spec, install string }{
		{"", "package-lock.json", "", "", "npm ci "},
		{"npm@10.9.0", "README.md", "", "npm@10.9.0", "npm install "},
		{"", "pnpm-lock.yaml", "lockfileVersion: '6.0'", "pnpm@8", "--frozen-lockfile ||"},
		{"pnpm@11.1.0+sha512.ab", "yarn.lock", "", "pnpm@11.1.0", "--no-frozen-lockfile"},
		{"pnpm@https://example.test/a.tgz", "pnpm-lock.yaml", "", "pnpm@10", "--frozen-lockfile ||"},
		{"", "yarn.lock", "# yarn lockfile v1", "yarn@1", "--frozen-lockfile ||"},
		{"", "yarn.lock", "__metadata:", "@yarnpkg/cli-dist@4", "--immutable ||"},
		{"", "bun.lock", "", "bun@1", "--frozen-lockfile ||"},
	} {
		manifest := fmt.Sprintf(`{"packageManager": %q, "dependencies": {"a": "1"}}`, c.declared)
		s, _ := javascript(Project{Files: filesOf(map[string]string{packageJSON: manifest, c.lock: c.text}), Dir: "."})
		if !strings.Contains(s.Prepare, " "+c.spec+")") && s.Prepare+c.spec != "" || !strings.Contains(s.Install, c.install) {
			t.Errorf("%v: got\n%s\n%s", c, s.Prepare, s.Install)
		}
	}
}

func TestNodeVersion(t *testing.T) {
	for _, c := range []struct{ file, text, engines, want string }{
		{".nvmrc", "\ufeffv20.18.1\r\n", ">=22", "node=20"},
		{".nvmrc", "LTS/Jod", "", "node=22"},
		{".nvmrc", "lts/*", "", ""},
		{".node-version", "21", "", "node=22"},
		{".tool-versions", "ruby 3.1\nnodejs 18.2.0", "", "node=18"},
		{"", "", ">= 0.10", ""},
		{"", "", "^22.11 || ^24 || >=26", ""},
		{"", "", ">=18.0.0 <21", "node=20"},
		{"", "", "16 - 18", "node=18"},
		{"", "", "22.x", "node=22"},
		{"", "", ">=25", "node=26"},
	} {
		files := filesOf(map[string]string{packageJSON: fmt.Sprintf(`{"engines": {"node": %q}}`, c.engines), c.file: c.text})
		if s, _ := javascript(Project{Files: files, Dir: "."}); strings.Join(s.Toolchains, " ") != c.want {
			t.Errorf("%v: got %v", c, s.Toolchains)
		}
	}
}

var nodeWorkspace = map[string]string{
	packageJSON:           `{"scripts": {"test": "vitest"}, "devDependencies": {"own": "file:own.tgz"}}`,
	pnpmWorkspace:         "packages: ['./p/*', '!p/old']\npatchedDependencies: {a: fixes/a.patch}",
	"p/app/package.json":  `{"name": "app", "scripts": {"test": "jest"}, "dependencies": {"mid": "*", "text": "*"}}`,
	"p/mid/package.json":  `{"name": "mid", "exports": {".": {"import": "./dist/a.js"}}, "scripts": {"build": "tsc"}, "dependencies": {"base": "*"}}`,
	"p/base/package.json": `{"name": "base", "main": "dist", "scripts": {"build": "tsc"}, "devDependencies": {"mid": "*"}}`,
	"p/text/package.json": `{"name": "text", "main": "src", "scripts": {"build": "tsc"}}`,
	"p/old/package.json":  `{"name": "old", "scripts": {"test": "mocha"}}`,
	"p/text/src/index.ts": "", "fixes/a.patch": "", "test/b.patch": "", "own.tgz": "",
}

func TestJavaScriptWorkspace(t *testing.T) {
	const app = `(cd p/base && pnpm run build); (cd p/mid && pnpm run build); (cd p/app || exit; PATH="$PWD/node_modules/.bin:$PATH"; jest)`
	for touched, want := range map[string]string{
		"p/app/a.js README.md":  app,
		"p/text/a.js p/old/a":   "vitest --passWithNoTests p/text/",
		"p/text/a.js test/a.js": "vitest",
	} {
		s, _ := javascript(Project{Files: filesOf(nodeWorkspace), Dir: ".", Touched: strings.Fields(touched)})
		if s.Tests.Command != want {
			t.Errorf("%s: got %s, want %s", touched, s.Tests.Command, want)
		}
		others := slices.DeleteFunc(s.InstallFiles, func(name string) bool { return strings.HasSuffix(name, packageJSON) })
		if got := strings.Join(others, " "); got != "fixes/a.patch own.tgz pnpm-workspace.yaml" {
			t.Errorf("the install step sees %s", got)
		}
	}
}

func FuzzJavaScript(f *testing.F) {
	for name, text := range nodeWorkspace {
		f.Add(name, text)
	}
	f.Add(".nvmrc", "v20")
	f.Add(packageJSON, `{"engines": {"node": ">=18 <21 || 22.x"}, "workspaces": {"packages": ["p/*"]}}`)
	f.Fuzz(func(t *testing.T, name, text string) {
		texts := maps.Clone(nodeWorkspace)
		texts[name] = text
		s, _ := javascript(Project{Files: filesOf(texts), Dir: "."})
		for _, file := range s.InstallFiles {
			if _, ok := texts[file]; !ok {
				t.Errorf("the install step would need %q, which is not there", file)
			}
		}
	})
}
