package history

import (
	"slices"
	"strings"
	"testing"
)

func TestWhichTestsATaskCanRequire(t *testing.T) {
	const old = "def test_old():\n    assert half(2) == 1\n\n"
	r := newRepository(t)
	r.commit("Start", map[string]string{
		"setup.py": "", "calc.py": "def half(n):\n    pass\n",
		"tests/test_calc.py": old + "def test_said():\n    assert limit() == 10\n\ndef test_unsaid():\n    assert width() == 70\n\n" +
			"@each([\n    1,\n])\ndef test_table(n):\n    assert n\n",
	})
	change, _ := r.task(r.commit("Raise the limit to 30", map[string]string{
		"calc.py": "def half(n):\n    pass\n\ndef _round(n):\n    pass\n", "_impl.py": "",
		"tests/test_calc.py": old + "def test_said():\n    assert limit() == 30\n\ndef test_unsaid():\n    assert width() == 80\n\n" +
			"@each([\n    1,\n    2,\n])\ndef test_table(n):\n    assert n\n\ndef test_new():\n    assert half(8) == 4\n\n" +
			"def test_helper():\n    assert _round(1) == 1\n\ndef test_page():\n    assert page() == snapshot('<p>')\n",
	}))
	for name, want := range map[string]Kind{
		"tests/test_calc.py::test_old": Untouched, "tests/test_calc.py::test_said": Fair, "tests/test_calc.py::test_unsaid": TooStrict,
		"tests/test_calc.py::test_table[2]": Fair, "tests/test_calc.py::test_new": Fair, "tests/test_calc.py::test_helper": TooStrict,
		"tests/test_calc.py::test_page": TooStrict, "tests/test_other.py::test_page": Fair,
		"calc.py::calc.half": OfTheSolution, "tests/test_all.py::test_imports[_impl]": OfTheSolution,
	} {
		if got := change.Judge(name); got != want {
			t.Errorf("%s is of kind %d, want %d", name, got, want)
		}
	}
	change.Settings.Tests.Names = []string{"tests/test_calc.py::test_new"}
	if prompt := change.Prompt(); !strings.HasSuffix(prompt, "ones:\n- test_new\n") {
		t.Errorf("the prompt is %q", prompt)
	}
}

func TestAnOldGoTestIsUntouched(t *testing.T) {
	r := newRepository(t)
	r.commit("Start", map[string]string{"go.mod": "module example.test/a\n", "old_test.go": "func TestOld(t *testing.T) {}\n"})
	change, _ := r.task(r.commit("Change a few things", map[string]string{
		"a.go": "package a\n", "new_test.go": "func TestNew(t *testing.T) {}\n", "testdata/added.txt": "a",
	}))
	for name, want := range map[string]Kind{"TestOld": Untouched, "TestOld/first": Untouched, "TestOld/added.txt": Fair, "TestNew": Fair} {
		if got := change.Judge("example.test/a." + name); got != want {
			t.Errorf("%s is of kind %d, want %d", name, got, want)
		}
	}
}

func TestOutputThatIsLaidOutIsInThePrompt(t *testing.T) {
	r := newRepository(t)
	r.commit("Start", map[string]string{"go.mod": "module a\n"})
	change, _ := r.task(r.commit("Mend the help text", map[string]string{
		"a.go": "package a\n", "a_test.go": "func TestHelp(t *testing.T) {\n\twant := \"--all   show all\\n\"\n\texpected := \"a plain answer\"\n}\n",
	}))
	if prompt := change.Prompt(); !strings.Contains(prompt, `the output "--all   show all\n"`) || strings.Contains(prompt, "a plain answer") {
		t.Errorf("the prompt is %q", prompt)
	}
}

func TestAnImportedTableIsBulkData(t *testing.T) {
	r := newRepository(t)
	r.commit("Start", map[string]string{"go.mod": "module a\n"})
	table := strings.Repeat("a,b\n", mostDataLines+1)
	change, _ := r.task(r.commit("Import the table of cities\n\nSigned-off-by: A <a@example.test>\n\n* Sort it", map[string]string{
		"a.go": "package a\n//go:embed cities.csv units.csv\n", "a_test.go": "func TestCities(t *testing.T) {}\n",
		"cities.csv": table, "units.csv": "m,km\n", "unused.csv": table,
	}))
	if bulk := change.BulkData(); !slices.Equal(bulk, []string{"cities.csv"}) {
		t.Errorf("the bulk data is %v", bulk)
	}
	if prompt := change.Prompt(); !strings.Contains(prompt, "cities\n\n* Sort it") {
		t.Errorf("the prompt is %q", prompt)
	}
}

func TestNewTestsThatDoNotRunAreNoticed(t *testing.T) {
	const sameTitle = "func TestAPI(t *testing.T) {}\n"
	for name, c := range map[string]struct {
		text  string
		unrun bool
	}{
		"api/notes.md":      {"", false},
		"api/b/b_test.go":   {"func TestOther(t *testing.T) {}\n", true},
		"worker/w_test.go":  {sameTitle, true},
		"web/page.test.js":  {"check('the page', () => {})\n", true},
		"api/help_test.go":  {"func help() {}\n", false},
		"api/again_test.go": {"func TestRan(t *testing.T) {}\n", false},
	} {
		r := newRepository(t)
		r.commit("Start", map[string]string{"api/go.mod": "module api\n", "worker/go.mod": "module worker\n", "web/package.json": "{}"})
		change, _ := r.task(r.commit("Change several things at once", map[string]string{"api/a.go": "package a\n", "api/a_test.go": sameTitle, name: c.text}))
		if got := change.LeavesTestsUnrun([]string{"api.TestAPI", "api.TestRan"}); got != c.unrun {
			t.Errorf("with %s: %v", name, got)
		}
	}
}

func TestTestsAreFoundInEachLanguage(t *testing.T) {
	for name, source := range map[string]string{
		"example.test/a.TestSum/two":    "func TestSumAll(t *testing.T) {\n}\n\nfunc TestSum(t *testing.T) {\n\tmine()\n}\n\nfunc help() {\n\tother()\n}\n",
		"calc::tests::sum":              "mod tests {\n    #[test]\n    fn sum() {\n        mine();\n    }\n    #[test]\n    fn checksum() { other() }\n}\n",
		"a.test.js::calc it's the sum":  "describe('calc', () => {\n  it('it\\'s the sum', () => {\n    mine(`\ntext\n`)\n  })\n  it('other', () => {})\n})\n",
		"a.py::TestCalc::test_sum[1-2]": "class TestCalc:\n    @mine\n    def test_sum(self):\n        pass\n\n    def test_sum_other(self):\n        pass\n",
	} {
		file, _, _ := strings.Cut(name, "::")
		found := slices.DeleteFunc(testSources(file, []byte(source)), func(s testSource) bool { return !s.isNamed(name) })
		if len(found) != 1 || !strings.Contains(found[0].text, "mine") || strings.Contains(found[0].text, "other") {
			t.Errorf("%s is %q", name, found)
		}
	}
}

func TestExactOutputIsToldFromInput(t *testing.T) {
	r := newRepository(t)
	r.commit("Start", map[string]string{"setup.py": "", "tests/header.txt": "old\n", "tests/said.txt": "old\n", "tests/rows.csv": "a\n"})
	change, _ := r.task(r.commit("Print all is well", map[string]string{
		"a.py": "print('no such file here')\n", "tests/header.txt": "new\n", "tests/said.txt": "all is well\n", "tests/rows.csv": "a\nb\n",
		"tests/input.txt": "a\n", "tests/page.golden": "a\n", "tests/log.txt": "error: no such file here\n",
	}))
	if got, want := change.ExactOutput(), []string{"tests/header.txt", "tests/log.txt", "tests/page.golden"}; !slices.Equal(got, want) {
		t.Errorf("the exact output is %q, want %q", got, want)
	}
}

func FuzzTestSources(f *testing.F) {
	f.Add("@a\ndef test_a():\n    pass\n", "a.py::test_a")
	f.Add("it('a', () => {\n})\nfrom ..a import b", "a")
	f.Fuzz(func(t *testing.T, source, name string) {
		for _, test := range testSources("a.py", []byte(source)) {
			if test.isNamed(name) && !strings.Contains(name, test.title) {
				t.Errorf("%q is taken for %q", name, test.title)
			}
		}
		importsOf("a/b.py", source)
		purpose([]byte(source), name)
	})
}
