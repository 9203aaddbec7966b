package index

import (
	"testing"

	"lab/internal/hint"
)

// Whatever a user types is either refused in plain words, or is a query that SQLite accepts.
func FuzzSearch(f *testing.F) {
	for _, text := range []string{`a"b`, `"a b"* c*`, `NEAR(a b) OR body:c ^d`, "a\x00b", `*`, `""`, "\xff", "a" + mark} {
		f.Add(text)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		err := Use(t.Context(), dir, func(x *Index) error {
			_, _, err := x.Search(t.Context(), Query{Text: text})
			return err
		})
		if err != nil && hint.Status(err) != hint.StatusUsage {
			t.Errorf("%q: %v", text, err)
		}
	})
}
