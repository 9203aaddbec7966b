package pastruns

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestListHasEachLivingRunOnce(t *testing.T) {
	t.Setenv("LAB_CACHE", t.TempDir())
	root := t.TempDir()
	t.Chdir(root)
	for _, f := range []string{"kept", "gone", "kept"} {
		if err := os.MkdirAll(f, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(f, "run.json"), nil, 0o644); err != nil {
			t.Fatal(err)
		}
		if err := Add(f); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.RemoveAll("gone"); err != nil {
		t.Fatal(err)
	}
	got, err := List()
	if want := []string{filepath.Join(root, "kept")}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
