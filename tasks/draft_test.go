//go:build linux

package tasks

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"lab/tasks/internal/runner"
)

const twoYears = 2 * 365 * 24 * time.Hour

// wantFailing runs a draft's tests, and compares the names of those that fail.
func wantFailing(t *testing.T, d Draft, c Conditions, want string) {
	t.Helper()
	g, err := d.Try(t.Context(), shared(), c)
	must(t, err)
	var failing []string
	for name, status := range g.Tests {
		if status != runner.Passed {
			failing = append(failing, name[strings.LastIndexAny(name, ":.")+1:])
		}
	}
	slices.Sort(failing)
	if got := strings.Join(failing, " "); got != want || len(g.Tests) == 0 {
		t.Errorf("with %+v, %q fail, want %q:\n%s", c, got, want, g.Log)
	}
}

func TestADraftRunsUnderOtherConditions(t *testing.T) {
	t.Parallel()
	d := Draft{prepared(t, folder(t, fmt.Sprintf(`-- prompt.txt --
Write the rows.
-- task.toml --
[tests]
runner = "pytest"
names = ["test_a.py::test_rows"]
-- workspace/golden.txt --
old
-- solution.sh --
touch rows.txt
-- hidden/golden.txt --
new
-- hidden/test_a.py --
import os, time
def test_rows(): open("rows.txt")
def test_golden(): assert "new" in open("golden.txt").read()
def test_seed(): assert os.environ["PYTHONHASHSEED"] == "0"
def test_date(): assert time.time() < %d
`, time.Now().Add(twoYears/2).Unix())))}
	wantFailing(t, d, Conditions{Solved: true, Seed: 1, Without: []string{"golden.txt", "rows.txt"}}, "test_golden test_rows test_seed")
	wantFailing(t, d, Conditions{Solved: true, Later: twoYears}, "test_date")
}
