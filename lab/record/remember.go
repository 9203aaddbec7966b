package record

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"lab/internal/home"
)

// pastRuns holds one small file for each run, so that runs side by side need no lock.
func pastRuns() string { return filepath.Join(home.Cache(), "past-runs") }

// Remember adds the run to those that [Remembered] lists. Doing so twice is harmless.
func (f Folder) Remember() error {
	path, err := filepath.Abs(string(f))
	if err != nil {
		return err
	}
	if err := home.MkdirAll(pastRuns()); err != nil {
		return err
	}
	entry := filepath.Join(pastRuns(), fmt.Sprintf("%.16x", sha256.Sum256([]byte(path))))
	if err := os.WriteFile(entry, []byte(path), 0o644); err != nil {
		return err
	}
	return home.Give(entry)
}

// Remembered lists the user's past runs that are still where they were written.
func Remembered() ([]Folder, error) {
	entries, err := os.ReadDir(pastRuns())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var folders []Folder
	for _, e := range entries {
		path, err := os.ReadFile(filepath.Join(pastRuns(), e.Name()))
		if err != nil {
			return nil, err
		}
		if _, err := os.Stat(filepath.Join(string(path), fileRun)); err == nil && filepath.IsAbs(string(path)) {
			folders = append(folders, Folder(path))
		}
	}
	slices.Sort(folders)
	return folders, nil
}
