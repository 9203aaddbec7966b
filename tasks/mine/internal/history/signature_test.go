package history

import (
	"strings"
	"testing"
)

var signatureCases = []struct{ file, source, want string }{
	{"a.js", "export function trim(\r\n  most, // at most (this\r\n  list,\r\n) {\r\n  return 1;\r\n}", "export function trim(most, list)"},
	{"a.js", "function trim(list, { most } = {}, end = ')') { return 1; }", "function trim(list, { most } = {}, end = ')')"},
	{"a.js", "export const trim = (\n  most,\n) => most + 1;", "export const trim = (most)"},
	{"a.ts", "class A {\n  async trim(\n    most: number,\n  ): Promise<void> {\n  }\n}", "async trim(most: number): Promise<void>"},
	{"a.ts", "function trim<\n  T,\n>(list: T[]): T[] {\n}", "function trim<T>(list: T[]): T[]"},
	{"a.py", "def trim(\n    *lists,\n    most: int = 1,\n) -> list[\n    int\n]: return []", "def trim(*lists, most: int = 1) -> list[int]"},
	{"a.go", "func (l *List) trim(\n\tmost int,\n) (int, error) {\n}", "func (l *List) trim(most int) (int, error)"},
	{"a.rs", "pub fn trim<'a>(text: &'a str,\n    most: usize,\n) -> &'a str {\n}", "pub fn trim<'a>(text: &'a str, most: usize) -> &'a str"},
	{"a.js", "trim(\n  1,\n);", ""},
}

func TestSignatures(t *testing.T) {
	for _, c := range signatureCases {
		if got := signatures(c.file, []byte(c.source))["trim"]; got != c.want {
			t.Errorf("%q gives %q, want %q", c.source, got, c.want)
		}
	}
}

func FuzzSignatures(f *testing.F) {
	for _, c := range signatureCases {
		f.Add(c.file, c.source)
	}
	f.Fuzz(func(t *testing.T, file, source string) {
		for _, signature := range signatures(file, []byte(source)) {
			if strings.Contains(signature, "\n") {
				t.Errorf("%q is not one line", signature)
			}
		}
	})
}
