package record

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// Damaged names the files of a finished trial that are missing, or shorter than when they were
// written. It reads none of them whole, so a file can still turn out to be damaged when it is read.
func (f Folder) Damaged(t *Trial) []string {
	var damaged []string
	for _, name := range slices.Sorted(maps.Keys(t.Files)) {
		info, err := os.Stat(filepath.Join(f.TrialDir(t.ID), name))
		if err != nil || info.Size() < t.Files[name] {
			damaged = append(damaged, name)
		}
	}
	return damaged
}
