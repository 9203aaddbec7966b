//go:build linux

package tasks

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"lab/lab/record"
)

const hookTask = `-- prompt.txt --
Make use return 1.
-- task.toml --
[tests]
runner = "node"
names = ["test/p.test.js::pool uses", "test/p.test.js::later"]
-- workspace/pool.js --
exports.open = 0; exports.use = () => { exports.open++; return 0 }
-- workspace/test/p.test.js --
const {describe, it, after} = require("node:test"), assert = require("assert"), pool = require("../pool.js");
describe("pool", () => { after(() => assert.equal(pool.open, 0)); it("uses", () => assert.equal(pool.use(), 1)) });
it("later", {todo: true}, () => assert.equal(pool.use(), 1));
it("is not named, and always fails", () => assert.fail());
`

func TestAFailingHookCountsUnlessTheSolutionHasIt(t *testing.T) {
	t.Parallel()
	const leak = "sed -i 's/return 0/return 1/' pool.js\n"
	task := prepared(t, folder(t, hookTask+"-- solution.sh --\nsed -i 's/exports.open++; return 0/return 1/' pool.js"))
	v, _ := graded(t, task, false, leak)
	wantFail(t, v, "pool failed outside its tests")
	v, _ = graded(t, prepared(t, folder(t, hookTask+"-- solution.sh --\n"+leak)), false, leak)
	wantPass(t, v)
}

func TestExpectedFailuresThatPassHavePassed(t *testing.T) {
	t.Parallel()
	task := prepared(t, folder(t, `-- prompt.txt --
Make ONE 1.
-- task.toml --
[tests]
runner = "pytest"
names = ["test_one.py::test_loose", "test_one.py::test_strict", "test_one.py::Old::test_old"]
-- workspace/one.py --
ONE = 0
-- workspace/test_one.py --
import pytest, unittest
from one import ONE
@pytest.mark.xfail
def test_loose(): assert ONE == 1
@pytest.mark.xfail(strict=True)
def test_strict(): assert ONE == 1
class Old(unittest.TestCase):
    @unittest.expectedFailure
    def test_old(self): assert ONE == 1
`))
	v, _ := graded(t, task, false, "echo 'ONE = 1' >one.py")
	wantPass(t, v)
	v, _ = graded(t, task, false, "")
	wantFail(t, v, "3 of 3 tests did not pass")
}

// keepTask passes the test new if there is a file done. The test old passes if the script old.sh succeeds.
const keepTask = `-- prompt.txt --
Make a file named done.
-- task.toml --
[tests]
runner = "tap"
command = "sh test/run.sh"
names = ["new"]
keep_passing = ["old"]
-- workspace/test/run.sh --
[ -e done ] && [ ! -e used ] && echo ok 1 new || echo not ok 1 new
sh old.sh && [ ! -e used ] && echo ok 2 old || echo not ok 2 old
touch used
-- workspace/old.sh --
`

func TestATestThatMustKeepPassingIsRunAgain(t *testing.T) {
	t.Parallel()
	task := prepared(t, folder(t, keepTask))
	for script, reruns := range map[string]int{"echo false >old.sh; touch done": testTries - 1, "echo false >old.sh": 0} {
		v, dir := graded(t, task, false, script)
		wantFail(t, v, "failed")
		if got := strings.Count(readFile(t, dir, record.FileVerifyLog), "runs the tests again"); got != reruns {
			t.Errorf("%s: %d reruns, want %d", script, got, reruns)
		}
	}
}

// Jails share nothing, so the test changes a file of the prepared task once the first run has read it.
func TestAFlakyTestDoesNotFailTheSolution(t *testing.T) {
	t.Parallel()
	task := prepared(t, folder(t, fmt.Sprintf("%s# %d\n-- solution.sh --\ntouch done\n%s", keepTask, time.Now().UnixNano(),
		`echo '[ ! -p /lab/runner/helpers/first ] || { cat /lab/runner/helpers/first; false; }' >old.sh`)))
	t.Cleanup(func() { os.RemoveAll(task.frozen) })
	pipe := filepath.Join(task.frozen, frozenHelpers, "first")
	must(t, unix.Mkfifo(pipe, 0o644))
	go func() {
		if f, err := os.OpenFile(pipe, os.O_WRONLY, 0); err == nil {
			os.Remove(pipe)
			f.Close()
		}
	}()
	c, err := task.Controls(t.Context(), shared())
	must(t, err)
	wantPass(t, c.Solution.Verdict)
	wantText(t, c.Solution.Log, "flaky: old")
}

func TestATestThatFailsOnTheControl(t *testing.T) {
	t.Parallel()
	v, _ := graded(t, prepared(t, folder(t, keepTask+"false\n")), false, "touch done")
	wantPass(t, v)
	c, err := prepared(t, folder(t, keepTask+"false\n-- solution.sh --\ntouch done")).Controls(t.Context(), shared())
	must(t, err)
	wantFail(t, c.Solution.Verdict, "old failed")
}

func TestEveryVerifierHasTheSameSurroundings(t *testing.T) {
	t.Parallel()
	const files = `-- prompt.txt --
x
-- workspace/look.py --
import os, socket, sys
assert not sys.flags.hash_randomization
assert (os.environ["TZ"], os.environ["LANG"]) == (%q, "C.UTF-8")
for family in socket.AF_INET, socket.AF_INET6:
    socket.getaddrinfo("localhost", 80, family, flags=socket.AI_ADDRCONFIG)
assert [name for _, name in socket.if_nameindex()] == ["lo"]
print("ok 1 look")
-- task.toml --
%s
`
	for name, verifier := range map[string]string{
		"named tests": "[tests]\nrunner = 'tap'\ncommand = 'python look.py'\nnames = ['look']",
		"verify.sh":   "-- verify.sh --\npython look.py",
		"verify.py":   "-- verify.py --\nimport sys, grader\nassert not sys.flags.hash_randomization\ngrader.expect(grader.script('look.py').err, '', 'errors')",
	} {
		t.Run(name, func(t *testing.T) {
			for zone, setting := range map[string]string{"UTC": "", "JST-9": "env.TZ = 'JST-9'\n"} {
				v, _ := graded(t, prepared(t, folder(t, fmt.Sprintf(files, zone, setting+verifier))), false, "")
				wantPass(t, v)
			}
		})
	}
}
