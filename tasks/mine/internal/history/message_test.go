package history

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestMessage(t *testing.T) {
	r := newRepository(t)
	first := r.commit("Start", map[string]string{"a.py": "value = 1\n"})
	r.run("tag", "c0ffee12")
	fix := r.commit("fix: round refunds\r\n\r\nIt broke in "+first[:8]+".\r\n\r\n-value = 1\r\n+value = 2\r\n\r\nSigned-off-by: A <a@example.test>\r\n",
		map[string]string{"a.py": "value = 2\n"})
	wants := map[string]string{fix: "fix: round refunds\n\nIt broke in an earlier commit."}
	for text, want := range map[string]string{
		"fix: only a subject": "",
		"Use #1a2b3c4d and c0ffee12\n\nBug: the colour is empty today.\nIt is on every page.":                                           "",
		"Set defaults\n\nColour: #123456\nSort-by: name\nEncoding: UTF-8\nEndpoint: https://a.test/v2\nFixes: a crash on 0\n  and on 1": "",
		"Send it\n\nNote: it must be JSON\nFixes: #1, #2\nAcked-by: A,\n  and B\nChange-Id: I12\n(cherry picked from commit 3f2a9c1e)":  "Send it\n\nNote: it must be JSON",
	} {
		if want == "" {
			want = text
		}
		wants[r.commit(text, nil)] = want
	}
	for hash, want := range wants {
		if got, err := r.message(t.Context(), hash); got != want || err != nil {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}

const testPatch = "--- a/x.js\n+++ b/x.js\n@@ -2 +2,2 @@\n-  return old;\n+  return answer;\n+  more();\n@@ -9 +9,0 @@\n-  verbose\n"

func TestAQuotedDiffIsRemovedWhole(t *testing.T) {
	diffs := []string{
		"diff --git a/y b/y\nindex 12..34 100644\n--- a/y\n+++ b/y\n@@ -1,5 +1,5 @@\n one\n\n-two\n+second\n\n three\n@@ -9 +9 @@\n-x\n+y\n\\ No newline at end of file",
		"--- y.orig\n+++ y\n@@ @@\nlost its space\n+second",
		" function f() {\n-  return old;\n+  return answer;\n\n+  more();\n }",
		"- return old;\n+ return answer;",
		"*** y.orig\n--- y\n***************\n*** 1 ****\n! two\n--- 1 ----\n! second",
		"2c2\n< two\n---\n> second",
	}
	indented := func(prefix string) func(string) string {
		return func(diff string) string { return prefix + strings.ReplaceAll(diff, "\n", "\n"+prefix) }
	}
	between := func(start, end string) func(string) string {
		return func(diff string) string { return start + "\n" + diff + "\n" + end }
	}
	for _, diff := range diffs {
		for _, quote := range []func(string) string{
			indented(""), indented("    "), indented("\t"), indented("> "), indented("| "),
			between("```diff", "```"), between("```", "```"), between("~~~js", "~~~"), between("```diff", ""),
		} {
			for _, rest := range []string{"Keep the order.", "- Keep the order.\n- Be quick."} {
				text := "Mend it\n\nLike this:\n" + quote(diff) + "\n\n" + rest
				if got := tidy(text, "", testPatch); got != "Mend it\n\nLike this:\n\n"+rest {
					t.Errorf("%q gives %q", text, got)
				}
			}
		}
	}
}

func TestWhatOnlyLooksLikeADiffStays(t *testing.T) {
	for _, body := range []string{"- slower\n+ safer", "Drop these:\n- verbose\n- quiet", "-v prints more\n+5 is a number", "```\n$ app -x\n-1\n+1\n```", "Title\n---\n\n    return answer;"} {
		if text := "Mend it\n\n" + body; tidy(text, "", testPatch) != text {
			t.Errorf("%q gives %q", text, tidy(text, "", testPatch))
		}
	}
}

func FuzzMessage(f *testing.F) {
	f.Add("Mend it\r\n\n```diff\n+a\n```\n> @@ -1 +1 @@\n> +b\n\nAcked-by: A\n", "Acked-by: A\n", testPatch)
	f.Fuzz(func(t *testing.T, text, trailers, patch string) {
		if got := tidy(text, trailers, patch); !utf8.ValidString(got) {
			t.Errorf("%q is not text", got)
		}
	})
}
