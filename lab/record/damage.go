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
	least := t.Files
	if least == nil {
		least = impliedFiles(t)
	}
	var damaged []string
	for _, name := range slices.Sorted(maps.Keys(least)) {
		info, err := os.Stat(filepath.Join(f.TrialDir(t.ID), name))
		if err != nil || info.Size() < least[name] || t.Files == nil && endsMidLine(filepath.Join(f.TrialDir(t.ID), name), info.Size()) {
			damaged = append(damaged, name)
		}
	}
	return damaged
}

// impliedFiles stands in for Trial.Files, which the first release did not record.
// It has the files that the trial's own figures show to have held something.
func impliedFiles(t *Trial) map[string]int64 {
	files := map[string]int64{}
	for name, written := range map[string]bool{
		FileAttempts:   len(t.Network.ByOrigin) > 0 && slices.Max(slices.Collect(maps.Values(t.Network.ByOrigin))) > 0,
		FileExchanges:  t.Usage.Requests > 0,
		FileTranscript: len(t.Conduct.Tools) > 0,
	} {
		if written {
			files[name] = 1
		}
	}
	return files
}

func endsMidLine(path string, size int64) bool {
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	last := make([]byte, 1)
	_, err = file.ReadAt(last, size-1)
	return err != nil || last[0] != '\n'
}
