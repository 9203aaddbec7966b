//go:build linux

package tasks

import (
	"fmt"
	"testing"
)

// gradeTyped checks that each command, as a user would type it, reports the named test with its true result.
func gradeTyped(t *testing.T, settings, runner, name, files string, commands ...string) {
	t.Helper()
	t.Parallel()
	for _, command := range commands {
		t.Run(command, func(t *testing.T) {
			task := prepared(t, folder(t, fmt.Sprintf("-- prompt.txt --\nMend it.\n-- task.toml --\n%s\n[tests]\nrunner = %q\ncommand = %q\nnames = [%q]\n%s",
				settings, runner, command, name, files)))
			v, _ := graded(t, task, false, "")
			wantFail(t, v, name+" failed")
		})
	}
}

func TestPytestCommandsAsTyped(t *testing.T) {
	const files = `-- setup.sh --
python -m venv --without-pip .venv
python -c 'import pytest; print(pytest.__path__[0] + "/..")' >"$(echo .venv/lib/*/site-packages)/pytest.pth"
-- workspace/.gitignore --
.venv/
-- workspace/lib/shop.py --
price = 1
-- workspace/lib/lab_results.py --
raise SystemExit("the project's file has replaced lab's plug-in")
-- workspace/expected.py --
price = 2
-- workspace/tests/test_shop.py --
import expected, shop
def test_price(): assert shop.price == expected.price
`
	gradeTyped(t, "", "pytest", "tests/test_shop.py::test_price", files,
		"PYTHONPATH=lib python -m pytest", "PYTHONPATH=lib:. .venv/bin/python -m pytest")
}

func TestGoCommandsAsTyped(t *testing.T) {
	const files = `-- workspace/x/go.mod --
module example
-- workspace/x/a_test.go --
package a

import "testing"

func TestA(t *testing.T) { t.Fail() }
`
	gradeTyped(t, "", "go", "example.TestA", files,
		"sh -c 'cd x && go test -vet=off $(go list ./...) | tail -1' && echo done", "go -C x test -vet=off -json -args -test.short")
}
