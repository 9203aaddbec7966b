package runner

import (
	"fmt"
	"testing"
)

var reports = []struct{ runner, report, want string }{
	{"pytest", `{"name": "a", "status": "failed"}` + "\n" + `{"name": "a", "status": "passed"}` + "\n" + `{"name": "cut", "status": "passed"`, "map[a:failed]"},
	{"go", `{"Action":"pass","Package":"p","Test":"A"}` + "\n" + `{"Action":"skip","Package":"p","Test":"B"}` + "\n" + `{"Action":"pass","Package":"p"}`, "map[p.A:passed p.B:was skipped]"},
	{"cargo", `{ "type": "program", "name": "lib" }` + "\n" + `half a line{ "type": "test", "name": "a", "event": "ok" }`, "map[lib::a:passed]"},
	{"jest", `{"testResults": [{"name": "/workspace/a.js", "assertionResults": [{"fullName": "x", "status": "todo"}]}]}`, "map[a.js::x:was skipped]"},
	{"tap", "# sums\r\nok 1 - one\r\nnot ok 2 two\r\nok 3 three # SKIP later\r\n", "map[sums::one:passed sums::three:was skipped sums::two:failed]"},
	{"junit", `<s><testcase classname="C" name="a"/><testcase name="b"><error/></testcase><testcase name="c"><skipped/></testcase></s>`, "map[C.a:passed b:failed c:was skipped]"},
}

func TestReports(t *testing.T) {
	for _, c := range reports {
		var results Results
		Named(c.runner).Read([]byte(c.report), &results)
		if got := fmt.Sprint(results.Tests); got != c.want {
			t.Errorf("%s: got %s, want %s", c.runner, got, c.want)
		}
	}
}

func FuzzReports(f *testing.F) {
	for _, c := range reports {
		f.Add([]byte(c.report))
	}
	f.Fuzz(func(t *testing.T, report []byte) {
		for _, r := range all {
			results := Results{Tests: map[string]Status{"a": Failed}}
			if r.Read(report, &results); results.Tests["a"] != Failed {
				t.Errorf("%s: a later report hid a failure", r.Name)
			}
		}
	})
}

const rustFile = "fn a() {}\n\n#[cfg(test)]\nmod tests {\n    const S: &str = \"\n}\n\";\n}\n\nfn b() {}\n"

func TestSplitRust(t *testing.T) {
	if code, _ := SplitRust([]byte(rustFile)); string(code) != "fn a() {}\n\n\n\nfn b() {}\n" {
		t.Errorf("the code is %q", code)
	}
}

func FuzzSplitRust(f *testing.F) {
	f.Add([]byte(rustFile))
	f.Fuzz(func(t *testing.T, source []byte) {
		if code, tests := SplitRust(source); len(code)+len(tests) < len(source) {
			t.Errorf("%q lost text", source)
		}
	})
}
