package history

import (
	"strings"
	"testing"
	"unicode/utf8"
)

const message = "fix: round refunds\r\n\r\nIt broke in 3f2a9c1e.\r\n\r\ndiff --git a/x b/x\r\n+answer\r\n\r\nSigned-off-by: A <a@example.test>\r\n"

func TestMessage(t *testing.T) {
	r := &Repository{dir: t.TempDir()}
	git := func(args ...string) string {
		out, err := r.git(t.Context(), args...)
		if err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(out)
	}
	git("init", "--bare")
	for text, want := range map[string]string{
		message:               "fix: round refunds\n\nIt broke in an earlier commit.",
		"fix: only a subject": "fix: only a subject",
		"Send it\n\nContent-Type: must be JSON\nfrom now on.\n\nFixes: #1\nAcked-by: A,\n  and B\n(cherry picked from commit 3f2a9c1e)": "Send it\n\nContent-Type: must be JSON\nfrom now on.",
	} {
		hash := git("-c", "user.name=A", "-c", "user.email=a@example.test", "commit-tree", "-m", text, git("mktree"))
		if got, err := r.message(t.Context(), hash); got != want || err != nil {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}

func FuzzMessage(f *testing.F) {
	f.Add(message)
	f.Fuzz(func(t *testing.T, text string) {
		if got := tidy(text); !utf8.ValidString(got) {
			t.Errorf("%q is not text", got)
		}
	})
}

func TestATextWithPlaceholdersIsExpected(t *testing.T) {
	for text, want := range map[string]bool{"port {} is taken by another": true, "port %d is taken by another": true, "the port ${n} is free": false} {
		if isExpected(text, []string{"port 80 is taken by another"}) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}
