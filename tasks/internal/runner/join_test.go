package runner

import (
	"strings"
	"testing"
)

// In these files, WANT is an expected value and CODE is a part of the code.
var rustFiles = map[string]string{
	"a bare test":       "fn f() -> i32 { CODE }\n#[test]\nfn t() { assert_eq!(f(), WANT); }\n",
	"a comment":         "#[cfg(test)] // why\nmod tests { // unit tests }\n /* } /* } */ } */ #[test] fn t() { WANT } }\nfn f() { CODE }",
	"strings":           "#[cfg(test)] mod m { const A: &str = \"\\\"}\"; const B: &[u8] = br##\"\"#}\\\"##; fn g() { WANT } } fn f() { CODE }",
	"chars":             "#[test] fn t<'a, 'b>(x: &'a u8) { ('}', '\\'', b'\"', '\\u{7d}', 'é'); 'l: loop { WANT } } fn f() { CODE }",
	"conditions":        "#[cfg(all(unix, any(test, all(test, x))))] mod a { WANT } #[cfg(not(test))] mod b { CODE } #[cfg(any(test, x))] mod c { CODE }",
	"an async test":     "#[tokio::test(flavor = \"x\")]\r\n#[should_panic(expected = \"WANT\")]\r\npub(crate) async fn t() {}\r\nconst fn f() { CODE }\r\n",
	"an inner module":   "#![allow(x)]\npub mod a { pub mod b { #[test] fn t() { WANT } } static S: P = P { x: CODE }; }",
	"a macro":           "macro_rules! case { ($n:ident, $v:expr) => { #[test] fn $n() { $v } } }\ncase!(a, WANT);\ncase! { b, WANT }\nother!(CODE);",
	"helpers":           "#[cfg(test)] const W: i32 = WANT; #[cfg(not(test))] fn now() { CODE } #[cfg(test)] fn now() { WANT } #[cfg(test)] use a::{CODE};",
	"a test in a quote": "const S: &str = r\"#[test] fn t() { CODE }\"; // #[test]\nfn f() { CODE }",
	"doctests":          "//! ```\n//! WANT\n//! ```\n\n/// CODE\nimpl<T> A<T> {\n    /// ```\n/// WANT\n/// ```\n    #[inline]\n    pub fn f() { CODE }\n}\n",
}

var pythonFiles = map[string]string{
	"a function": "def add(a: dict[str, int] = {1: 2},\nb='#') -> int:  # '''\n    r'''\n    >>> add()\n    WANT\n    '''\n    return CODE\n",
	"a method":   "class A:\r\n\t'CODE'\r\n\ts = '''\r\ndef add():\r\n'''\r\n\t@property\r\n\tasync def m(self):\r\n\t\t\"\"\">>> 1\r\n\t\tWANT\"\"\"\r\n\t\tCODE",
	"a module":   "\ufeff# note\n\"\"\"\n>>> 1\nWANT\n\"\"\"\ndef other():\n    '''>>> CODE'''\n",
}

var testNames = []string{"lib::t", "src/lib.rs - A::f (line 7)", "p/calc.py::p.calc.add", "p/calc.py::calc.A.m", "p/calc.py::p.calc"}

func filled(file, want, code string) []byte {
	return []byte(strings.NewReplacer("WANT", want, "CODE", code).Replace(file))
}

func joinRust(agent, start []byte) []byte   { return JoinRust(agent, start, testNames) }
func joinPython(agent, start []byte) []byte { return JoinPython("p/calc.py", agent, start, testNames) }

func TestJoiningKeepsTheCodeAndPutsBackTheTests(t *testing.T) {
	check := func(files map[string]string, join func(agent, start []byte) []byte) {
		for name, file := range files {
			if got := join(filled(file, "edited", "mended"), filled(file, "right", "broken")); string(got) != string(filled(file, "right", "mended")) {
				t.Errorf("%s: got\n%s", name, got)
			}
		}
	}
	check(rustFiles, joinRust)
	check(pythonFiles, joinPython)
}

func TestJoiningAReshapedFile(t *testing.T) {
	const (
		test = "#[test] fn t() { 1 }"
		doc  = "'''>>> 1'''"
		add  = "def add():\n  " + doc + "\n"
	)
	hidden := func(agent, start []byte) []byte { return JoinHiddenRust(agent, start, []byte("mod a { "+test+" }")) }
	for _, c := range []struct {
		join               func(agent, start []byte) []byte
		start, agent, want string
	}{
		{joinRust, test, "fn f() {} // end", "fn f() {} // end\n" + test + "\n"},
		{joinRust, test, "#[ignore] #[test] fn t() {} #[test] fn own() {}", test + " #[test] fn own() {}"},
		{joinRust, "", "mod copy { #[test] fn t() { 2 } }", "mod copy {  }"},
		{joinRust, "#[cfg(test)] mod tests;", `#[cfg(test)] #[path = "x.rs"] mod tests;`, "#[cfg(test)] mod tests;"},
		{hidden, "#[cfg(test)] mod old {}", "mod a { fn f() {} } #[cfg(test)] mod old {}", "mod a { fn f() {} \n" + test + "\n} "},
		{hidden, "#[cfg(test)] fn helper() {}", "#[cfg(test)] fn helper() {}", "#[cfg(test)] fn helper() {}mod a {\n" + test + "\n}\n"},
		{joinPython, add, "def add():\n\tif 1: pass", "def add():\n\t" + doc + "\n\tif 1: pass"},
		{joinPython, add, "def add(): return 1", "def add(): " + doc + "; return 1"},
		{joinPython, add, "add = plus", "add = plus\nadd.__doc__ = " + doc + "\n"},
	} {
		if got := c.join([]byte(c.agent), []byte(c.start)); string(got) != c.want {
			t.Errorf("%q: got %q, want %q", c.agent, got, c.want)
		}
	}
}

func FuzzJoin(f *testing.F) {
	for _, files := range []map[string]string{rustFiles, pythonFiles} {
		for _, file := range files {
			f.Add([]byte(file), []byte(file[len(file)/2:]))
		}
	}
	f.Fuzz(func(t *testing.T, start, agent []byte) {
		joinRust(agent, start)
		joinPython(agent, start)
		JoinHiddenRust(agent, start, start)
		if string(joinPython(start, start)) != string(start) || string(JoinRust(start, start, nil)) != string(start) {
			t.Errorf("the untouched file %q was changed", start)
		}
	})
}

var manifestCases = []struct {
	file, start, agent string
	want               string // "whole", "nothing", or the merged file
}{
	{"package.json", `{"a": 1}`, "\ufeff" + `{"a": 1, "type": "module", "imports": {"#x": "./x.js"}}`, "whole"},
	{"package.json", `{"imports": {"#a": "./a"}}`, `{"imports": {"#a": "./fake"}, "jest": {}}`, "nothing"},
	{"package.json", `{"mocha": 1}`, `{"mocha": 2, "exports": {"b": 1, "a": 2}}`, `{"exports":{"b":1,"a":2},"mocha":1}`},
	{"package.json", `{}`, `{"type": `, "nothing"},
	{"Cargo.toml", "[dependencies]\na = '1'", "[dependencies]\na = {version = '1', features = ['x']}\nb.path = 'b'\n[workspace]\nmembers = ['b']", "whole"},
	{"Cargo.toml", "[dev-dependencies]\na = '1'", "[dev-dependencies]\na.path = 'fake'\n[[bin]]\nharness = false\n[patch.x]\na = 1", "nothing"},
	{"Cargo.toml", "", "[lib]\npath = 'x.rs'\nharness = false", "[lib]\npath = 'x.rs'\n"},
	{"pyproject.toml", "[project]", "[project]\ndependencies = ['a']", "whole"},
	{"pyproject.toml", "[project]", "[project.entry-points.pytest11]\na = 'a'\n[tool.pytest.ini_options]\naddopts = '-p a'", "nothing"},
	{"go.mod", "module m\ngo 1.20\n", "module m\ngo 1.22\nrequire b v0.0.0\nreplace b => ./b\n", "whole"},
	{"go.mod", "module m\nrequire a v1.0.0\n", "module m\nrequire a v1.0.0\nreplace (\n\"a\"=>./fake\n)\n", "nothing"},
	{"CMakeLists.txt", "add_library(a a.c)", "add_library(a a.c\n  src/b.c)", "whole"},
	{"CMakeLists.txt", "add_test(a a)", "add_test(a true)", "nothing"},
	{"conftest.py", "", "x", "nothing"},
}

func TestMergeManifest(t *testing.T) {
	for _, c := range manifestCases {
		merged, whole := MergeManifest(c.file, []byte(c.start), []byte(c.start), []byte(c.agent))
		got := string(merged)
		if merged == nil {
			got = "nothing"
		} else if whole && got == c.agent {
			got = "whole"
		}
		if got != c.want {
			t.Errorf("%s %q: got %q, want %q", c.file, c.agent, got, c.want)
		}
	}
}

func FuzzMergeManifest(f *testing.F) {
	for _, c := range manifestCases {
		f.Add(c.file, []byte(c.start), []byte(c.agent))
	}
	f.Fuzz(func(t *testing.T, file string, start, agent []byte) {
		if merged, whole := MergeManifest(file, start, start, agent); whole && string(merged) != string(agent) {
			t.Errorf("all changes were taken, but %q became %q", agent, merged)
		}
	})
}
