package history

import (
	"testing"
	"unicode/utf8"
)

const message = "fix: round refunds\r\n\r\nIt broke in 3f2a9c1e.\r\n\r\ndiff --git a/x b/x\r\n+answer\r\n\r\nSigned-off-by: A <a@example.test>\r\n"

func TestMessage(t *testing.T) {
	if got, want := Message(message), "fix: round refunds\n\nIt broke in an earlier commit."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add(message)
	f.Fuzz(func(t *testing.T, text string) {
		if got := Message(text); !utf8.ValidString(got) {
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
