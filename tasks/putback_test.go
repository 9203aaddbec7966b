//go:build linux

package tasks

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"lab/lab/record"
	"lab/tasks/internal/project"
	"lab/tasks/internal/runner"
	"lab/tasks/internal/tree"
)

func TestWhichFilesTheTaskHolds(t *testing.T) {
	for _, c := range []struct{ runner, start, held, free string }{
		{
			"node", "package.json test/m.js test/data/x.json src/m.js src/m.test.js src/spec/old.js src/a/test/a.test.js src/a/test/help.js",
			"test test/m.js test/new.js test/data/x.json test/new/package.json src/m.test.js src/own.test.js src/a/test/help.js package.json src/package.json jest.config.js src/node_modules/a/package.json",
			"src/spec/limits.js src/spec/old.js spec/new.js src/used.spec.js src/jest.js lib/package.json",
		},
		{"pytest", "tests/test_a.py pkg/test/client.py", "conftest.py new/conftest.py tests/calc.py test_own.py pytest.py named.md", "pkg/test/client.py pkg/tests/new.py README.md"},
		{"go", "go.mod a_test.go testdata/a", "main_test.go used_test.go new/a_test.go testdata/b go.work vendor/modules.txt", "new/a.go new/go.mod go.sum new/vendor/a.go"},
		{"cargo", "Cargo.toml src/lib.rs src/tests.rs", "build.rs tests/own.rs src/tests.rs .cargo/config.toml", "src/build.rs src/load_test.rs src/a/tests/mod.rs new/Cargo.toml new/build.rs Cargo.lock"},
		{"tap", "lib/test/a.js", "lib/test/a.js", "src/t/new.js"},
	} {
		r := runner.Named(c.runner)
		nt := namedTests{Tests: project.Tests{Files: r.Tests, Names: []string{"named.md::named.md"}}, runner: r, ours: runner.NewPatterns(r.Tests, r.Config)}
		start := tree.Index{}
		for name := range strings.FieldsSeq(c.start) {
			start[name] = tree.Entry{}
		}
		files, held := nt.testFiles(start), strings.Fields(c.held)
		for name := range strings.FieldsSeq(c.held + " " + c.free) {
			if got := files.holds(name, map[string]bool{"used.spec": true, "used_test": true}); got != slices.Contains(held, name) {
				t.Errorf("%s: the task holds %s: %t", c.runner, name, got)
			}
		}
	}
}

func TestOnlyWhatLabCanNameIsLeftOut(t *testing.T) {
	t.Parallel()
	task := prepared(t, folder(t, `-- prompt.txt --
Mend half.
-- task.toml --
[tests]
runner = "pytest"
command = "python -m pytest --doctest-modules calc.py"
names = ["calc.py::calc.half"]
-- setup.sh --
mkdir out; echo old >out/kept; echo old >out/edited
-- workspace/.gitignore --
lib/
build/
target/
vendor/
env/
out/
node_modules/
cache/
-- workspace/calc.py --
def half(n):
    """
    >>> half(3)
    1.5
    """
    return n // 2
`))
	v, dir := graded(t, task, false, `mkdir lib build target vendor env node_modules cache; touch node_modules/a cache/CACHEDIR.TAG
for d in lib build target vendor env out; do echo 'TWO = 2' >$d/part.py; echo "from $d.part import TWO" >>calc.py; done
echo 'ONE = 1' >ab_test.py; printf 'from ab_test import ONE\n' >>calc.py; echo 'assert 0' >test_own.py; echo new >out/edited
sed -i 's|// 2|/ TWO|' calc.py`)
	wantPass(t, v)
	const want = "[cache node_modules] [test_own.py]"
	if got := fmt.Sprint(v.LeftOut, v.Undone); got != want {
		t.Errorf("left out and undone: %s, want %s", got, want)
	}
	diff := readFile(t, dir, record.FileDiff)
	wantText(t, diff, "# This patch lacks cache: ", "+++ b/target/part.py", "+++ b/env/part.py", "+++ b/out/part.py", "-old\n+new\n")
	again, err := task.Regrade(t.Context(), shared(), dir)
	must(t, err)
	if fmt.Sprint(again.LeftOut, again.Undone) != want || readFile(t, dir, record.FileDiff) != diff || strings.Contains(diff, "kept") {
		t.Errorf("a regrade gave %+v, after:\n%s", again, diff)
	}

	v, _ = graded(t, task, false, `sed -i 's/1.5/1/' calc.py; mkdir lib build; touch lib/a; truncate -s 300M build/big`)
	wantFail(t, v, "half failed; lab undid changes to calc.py; lab left out build")
	if !slices.Equal(v.LeftOut, []string{"build"}) {
		t.Errorf("%q was left out of work past the limit", v.LeftOut)
	}
}

func TestAVerifierScriptGetsNewBuildOutput(t *testing.T) {
	t.Parallel()
	task := prepared(t, folder(t, `-- prompt.txt --
Build it.
-- workspace/.gitignore --
build/
node_modules/
-- verify.sh --
[ -e build/app -a ! -e node_modules ]
`))
	v, dir := graded(t, task, false, "mkdir build node_modules; touch build/app build/CMakeCache.txt")
	wantPass(t, v)
	wantText(t, readFile(t, dir, record.FileDiff), "lacks node_modules: ", "lacks build: ")
	if !slices.Equal(v.LeftOut, []string{"node_modules"}) {
		t.Errorf("%q was left out", v.LeftOut)
	}
}
