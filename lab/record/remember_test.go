package record

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestRememberedListsEachLivingRunOnce(t *testing.T) {
	t.Setenv("LAB_CACHE", t.TempDir())
	root := t.TempDir()
	t.Chdir(root)
	for _, f := range []Folder{"kept", "gone", "kept"} {
		if err := os.MkdirAll(string(f), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := f.WriteRun(&Run{Format: Format}); err != nil {
			t.Fatal(err)
		}
		if err := f.Remember(); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.RemoveAll("gone"); err != nil {
		t.Fatal(err)
	}
	got, err := Remembered()
	if want := []Folder{Folder(filepath.Join(root, "kept"))}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}
