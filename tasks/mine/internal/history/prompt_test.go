package history

import (
	"strings"
	"testing"
)

func TestThePromptHasAWrappedSignature(t *testing.T) {
	r := newRepository(t)
	r.commit("Start", map[string]string{"setup.py": "", "q.py": "def old(\n    entries,\n):\n    pass\n"})
	hash := r.commit("Add a way to trim", map[string]string{
		"q.py":      "def old(\n    entries,\n):\n    pass\n\ndef trim(\n    entries,\n    most,\n):\n    return entries[:most]\n",
		"test_q.py": "def test_it():\n    assert q.trim([1], 0) == []\n",
	})
	_, files := r.task(hash)
	if prompt := files["prompt.txt"]; !strings.Contains(prompt, "`def trim(entries, most)` in q.py") || Subject(prompt) != "Add a way to trim" {
		t.Errorf("the prompt is %q", prompt)
	}
}

func TestATextWithPlaceholdersIsExpected(t *testing.T) {
	for text, want := range map[string]bool{"port {} is taken by another": true, "port %d is taken by another": true, "the port ${n} is free": false} {
		if isExpected(text, []string{"port 80 is taken by another"}) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}

func TestThePromptHasTheChoicesThatTestsRelyOn(t *testing.T) {
	r := newRepository(t)
	r.commit("Start", map[string]string{"setup.py": "", "q.py": "def read(text):\n    pass\n", "other.py": "strict = depth = KeyError\n"})
	_, files := r.task(r.commit("Refuse bad input", map[string]string{
		"q.py": "def read(text, strict=False):\n    self.depth = 'lax'\n    raise KeyError\n\n" +
			"def trim(text):\n    \"\"\"Drop the\n    last line. It uses a slice.\"\"\"\n",
		"test_q.py": "def test_it():\n    with raises(KeyError):\n        assert read(trim(''), strict=True).depth == 'lax'\n",
	}))
	for _, want := range []string{"`def read(text, strict=False)`", "`KeyError`", "`depth`", `"lax"`, "`def trim(text)` in q.py: Drop the last line\n"} {
		if !strings.Contains(files["prompt.txt"], want) {
			t.Errorf("the prompt lacks %s:\n%s", want, files["prompt.txt"])
		}
	}
}

func TestAReferenceIsNoRequirement(t *testing.T) {
	for message, want := range map[string]int{"Fix issue #123": 0, "Mend parser (#45)\n\nCloses owner/repo#7, see https://example.test/8": 2, "Fix the parser": 3} {
		if got := strings.Fields(reference.ReplaceAllString(message, " ")); len(got) != want {
			t.Errorf("%q has the words %q", message, got)
		}
	}
}
