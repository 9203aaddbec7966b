package runner

import (
	"fmt"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestFinishedReports(t *testing.T) {
	const (
		goFail     = `{"Action":"fail","Package":"p","Test":"A"}` + "\n" + `{"Action":"fail","Package":"p"}` + "\n"
		goPass     = `{"Action":"pass","Package":"p","Test":"A"}` + "\n"
		jestFailed = `{"testResults": [{"name": "a.js", "status": "failed", "assertionResults": [{"fullName": "x", %s}]}]}`
	)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(`<?xml version="1.0" encoding="UTF-16"?><testcase name="é"/>`)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		about, runner string
		status        int
		report, want  string
	}{
		{"a failing test explains the status", "go", 1, goFail, "map[p.A:failed] []"},
		{"but not a signal", "go", 139, goFail, "map[p.A:failed] [the command exited with status 139]"},
		{"nor another package", "go", 1, goFail + `{"Action":"fail","Package":"q"}`, "map[p.A:failed] [q failed outside its tests]"},
		{"a retry", "go", 0, goFail + goPass, "map[p.A:passed] []"},
		{"a retry that the command does not accept", "go", 1, goFail + goPass, "map[p.A:failed] []"},
		{"a crash", "cargo", 101, `{ "type": "program", "name": "lib" }` + "\n" + `{ "type": "suite", "event": "started" }`, "map[] [lib failed outside its tests]"},
		{"a hook", "jest", 1, fmt.Sprintf(jestFailed, `"status": "passed"`), "map[a.js::x:passed] [a.js failed outside its tests]"},
		{"a hook beside a failing test", "vitest", 1, `{"testResults": [{"name": "a.js", "status": "failed", "message": "leak", "assertionResults": [{"fullName": "x", "status": "failed"}]}]}`,
			"map[a.js::x:failed] [a.js failed outside its tests]"},
		{"an unexpected pass", "vitest", 1, fmt.Sprintf(jestFailed, `"status": "failed", "failureMessages": ["Error: Expect test to fail\n at x"]`), "map[a.js::x:passed] []"},
		{"a test's own words", "jest", 1, fmt.Sprintf(jestFailed, `"status": "failed", "failureMessages": ["Error: Unexpected success"]`), "map[a.js::x:failed] []"},
		{"a crash after a failure", "tap", 1, "TAP version 13\nok 1 a\nnot ok 2 b\n", "map[a:passed b:failed] [the report breaks off]"},
		{"a bail-out with status 0", "tap", 0, "ok 1 a\nBail out! no database\n", "map[a:passed] [the runner bailed out]"},
		{"an unmet plan with status 0", "tap", 0, "1..2\nok 1 a\n", "map[a:passed] [the report breaks off]"},
		{"Node's subtests", "tap", 0, "# Subtest: c\nok 1 - c\n", "map[c:passed] []"},
		{"results that are quoted", "tap", 0, "ok 1 a\n  ---\n  log: |\n    not ok 1 a\n    ok 2 b\n  ...\nok 2 c\n", "map[a:passed c:passed] []"},
		{"a whole report", "tap", 1, "TAP version 13\nok 1 a\nnot ok 2 b\n1..2\n", "map[a:passed b:failed] []"},
		{"two assertions of one name", "tap", 0, "not ok 1 a\nok 2 a\n", "map[a:failed] []"},
		{"expected failures", "tap", 0, "ok 1 a # TODO\nnot ok 2 b # TODO\n", "map[a:passed b:was skipped] []"},
		{"Latin-1", "junit", 0, "<?xml version='1.0' encoding='ISO-8859-1'?><testcase name='\xe9'/>", "map[é:passed] []"},
		{"UTF-16", "junit", 0, utf16, "map[é:passed] []"},
		{"XML 1.1", "junit", 0, "\ufeff<?xml version='1.1'?><testcase name='&#233;'/>", "map[é:passed] []"},
		{"control characters", "junit", 1, "<s><testcase name='a'><failure>\x1b\x00\xff&#27;&#x0;</failure></testcase><testcase name='b'/></s>", "map[a:failed b:passed] []"},
		{"a retry", "junit", 0, "<testcase name='a'><flakyFailure/></testcase>", "map[a:passed] []"},
		{"an unexpected pass", "junit", 1, "<testcase name='a'><failure message='[XPASS(strict)] bug'/></testcase>", "map[a:passed] []"},
		{"a hook", "junit", 1, "<testcase classname='C' name='classMethod'><error/></testcase>", "map[C.classMethod:failed] [C.classMethod failed outside its tests]"},
	} {
		var results Results
		Named(c.runner).Read([]byte(c.report), &results)
		results.Finish(c.status)
		if got := fmt.Sprint(results.Tests, results.Faults); got != c.want {
			t.Errorf("%s, %s: got %s, want %s", c.runner, c.about, got, c.want)
		}
	}
}
