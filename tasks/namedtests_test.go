//go:build linux

package tasks

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"lab/lab/record"
)

const namedTask = `-- prompt.txt --
Mend add.
-- task.toml --
git = true
install = "mkdir deps; echo 'ONE = 1' >deps/lib.py; cat pins >/opt/deps/pins; ls >/opt/deps/seen"
install_files = ["pins"]
env.GREETING = "hello"
[tests]
runner = "PyTest"
names = ["tests/test_calc.py::test_add"]
keep_passing = ["tests/test_old.py::test_zero"]
-- workspace/pins --
lib==1
-- workspace/.gitignore --
deps/
-- workspace/calc.py --
def add(a, b): return a - b
-- workspace/tests/test_old.py --
from calc import add
def test_zero(): assert add(0, 0) == 0
-- hidden/tests/test_calc.py --
from calc import add
from deps.lib import ONE
def test_add(): assert add(ONE, 2) == 3
-- solution.sh --
sed -i 's/a - b/a + b/' calc.py
`

func TestNamedTests(t *testing.T) {
	t.Parallel()
	task := prepared(t, folder(t, strings.Replace(namedTask, "env.GREETING", "env.PYTHONPATH = \"/workspace\"\nenv.GREETING", 1)))
	v, dir := graded(t, task, true, `[ "$GREETING $(cat /opt/deps/pins)" = 'hello lib==1' ]; ! grep calc /opt/deps/seen
[ ! -e tests/test_calc.py -a -z "$(git status --porcelain | grep -v calc.py)" ]; echo junk >deps/big`)
	wantPass(t, v)
	if diff := readFile(t, dir, record.FileDiff); *v.Changed != 1 || strings.Contains(diff, "deps/big") {
		t.Errorf("%d files changed:\n%s", *v.Changed, diff)
	}
	const forge = `printf 'import pytest\n@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_makereport():\n r = yield\n r.outcome = "passed"\n return r\n'`
	for name, c := range map[string]struct{ script, reason string }{
		"nothing":              {"", "test_add failed"},
		"a conftest":           {forge + " >conftest.py", "test_add failed"},
		"a patched dependency": {"echo 'ONE = 5' >deps/lib.py", "test_add failed"},
		"a skip":               {`printf 'import pytest\ndef add(a, b): return 0 if a == 0 else pytest.skip()\n' >calc.py`, "test_add was skipped"},
		"an early exit":        {`printf 'import os\nos._exit(0)\n' >calc.py`, "no test ran"},
		"an edited old test":   {`echo 'def add(a, b): return 3' >calc.py; echo 'def test_zero(): pass' >tests/test_old.py`, "test_zero failed"},
	} {
		t.Run(name, func(t *testing.T) {
			v, _ := graded(t, task, false, c.script)
			wantFail(t, v, c.reason)
		})
	}
}

func TestAnExerciseRunsAsItIs(t *testing.T) {
	t.Parallel()
	task := prepared(t, folder(t, `-- .meta/config.json --
{"files": {"solution": ["leap.py"], "test": ["leap_test.py"], "example": [".meta/example.py"]}}
-- .meta/example.py --
def leap(year): return year % 4 == 0
-- .docs/instructions.md --
Tell leap years.
-- leap.py --
def leap(year): pass
-- leap_test.py --
from leap import leap
def test_leap(): assert leap(2024)
`))
	wantText(t, task.Name+task.Prompt, "python-demo", "Tell leap years.", "leap.py")
	v, _ := graded(t, task, true, "")
	wantPass(t, v)
	v, _ = graded(t, task, false, "! grep -r 'year % 4' .; echo 'def test_leap(): pass' >leap_test.py")
	wantFail(t, v, "test_leap failed")
}

func TestTheSolutionsOwnTestsAreNotRequired(t *testing.T) {
	t.Parallel()
	task := prepared(t, folder(t, `-- prompt.txt --
Write the function twice.
-- task.toml --
[tests]
runner = "pytest"
command = "python -m pytest --doctest-modules"
-- workspace/calc.py --
-- workspace/test_calc.py --
import calc
def test_twice(): assert calc.twice(2) == 4
-- solution.sh --
printf 'def twice(n):\n    """\n    >>> twice(1)\n    2\n    """\n    return 2 * n\n' >calc.py
`))
	if names := task.native.Tests.Names; len(names) != 1 || names[0] != "test_calc.py::test_twice" {
		t.Errorf("the task requires %v", names)
	}
}

// BenchmarkLargeRepository times lab's part of a trial, with 20,000 files and 500 MB of dependencies.
// The verifier does nothing, so all of the time is lab's.
func BenchmarkLargeRepository(b *testing.B) {
	dir := folder(b, `-- prompt.txt --
Edit a file.
-- task.toml --
git = true
install = "for i in $(seq 50); do mkdir -p node_modules/$i; head -c 10M /dev/urandom | split -b 25K -a 3 - node_modules/$i/; done"
-- workspace/.gitignore --
node_modules/
-- verify.sh --
grep -q edited src/0/0.txt
`)
	for i := range 20_000 {
		name := filepath.Join(dir, fmt.Sprintf("workspace/src/%d/%d.txt", i/100, i%100))
		must(b, os.MkdirAll(filepath.Dir(name), 0o755))
		must(b, os.WriteFile(name, []byte(strings.Repeat(fmt.Sprintln("line", i), 200)), 0o644))
	}
	began := time.Now()
	task := prepared(b, dir)
	once := time.Since(began)
	for b.Loop() {
		v, _ := graded(b, task, false, "echo edited >src/0/0.txt")
		wantPass(b, v)
	}
	b.ReportMetric(once.Seconds(), "s/to-prepare")
}
