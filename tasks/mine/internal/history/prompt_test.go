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
