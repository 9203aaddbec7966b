package history

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestACommitIsSplitByWhoRefersToAFile(t *testing.T) {
	for name, c := range map[string]struct {
		start, commit          map[string]string
		tests, code, unclaimed string
		free                   string // the code that grading must not take for tests
	}{
		"node": {
			start: map[string]string{
				"package.json":   `{"scripts": {"test": "node --test"}}`,
				"index.js":       "require('./spec');\nread(`locales/${name}.json`);\n",
				"spec/index.js":  "require('./units.js');\n",
				"bench/speed.js": "require('../test/help');\n",
			},
			commit: map[string]string{
				"spec/units.js": "1", "locales/fr.json": "{}", "README.md": "Read me.", "samples/unknown.csv": "a", "samples/gaps.txt": "a",
				"fixtures/input.js": "1", "test/help.js": "1", "test/a.js": "read('samples/gaps.txt'); read('README.md')",
			},
			tests: "fixtures/input.js samples/gaps.txt test/a.js test/help.js", code: "README.md locales/fr.json samples/unknown.csv spec/units.js",
			unclaimed: "README.md samples/unknown.csv", free: "!/spec/index.js !/spec/units.js",
		},
		"python": {
			start:  map[string]string{"setup.py": "", "src/web/__init__.py": "from web.test import client\nfrom .fixtures import load\n"},
			commit: map[string]string{"src/web/test/client.py": "1", "src/web/fixtures.py": "1", "tests/client.py": "1", "tests/test_a.py": "1"},
			tests:  "tests/client.py tests/test_a.py", code: "src/web/fixtures.py src/web/test/client.py",
			free: "!/src/web/fixtures.py !/src/web/test/client.py",
		},
	} {
		r := newRepository(t)
		r.commit("Start", c.start)
		change, _ := r.task(r.commit("Change a few things", c.commit))
		free := slices.DeleteFunc(change.Settings.Tests.Files, func(line string) bool { return line[0] != '!' })
		for want, got := range map[*string][]string{&c.tests: change.tests, &c.code: change.code, &c.unclaimed: change.Unclaimed(), &c.free: free} {
			if strings.Join(got, " ") != *want {
				t.Errorf("%s: got %q, want %q", name, got, *want)
			}
		}
	}
}

func TestAFixtureLeavesTheSolution(t *testing.T) {
	r := newRepository(t)
	r.commit("Start", map[string]string{"setup.py": ""})
	change, _ := r.task(r.commit("Change a few things", map[string]string{"a.py": "1", "test_a.py": "1", "rows/1.csv": "a"}))
	r.check(change.GiveToTests(t.Context(), change.Unclaimed()))
	if tests := slices.Sorted(maps.Keys(change.testVersions())); strings.Contains(change.patch, "rows") || !slices.Equal(tests, []string{"rows/1.csv", "test_a.py"}) {
		t.Errorf("the tests are %q, and the patch is:\n%s", tests, change.patch)
	}
}
