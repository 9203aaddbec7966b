//go:build linux

package lab

import (
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"lab/lab/judge"
	"lab/lab/record"
	"lab/netwatch/event"
)

// readEvidence reads what the judge needs of a finished trial, and names the trial's files that are missing or damaged.
func (c *lockedFolder) readEvidence(t *record.Trial) (e judge.Evidence, damaged []string) {
	damaged = c.Damaged(t)
	check := func(name string, bad bool) {
		if bad && !slices.Contains(damaged, name) {
			damaged = append(damaged, name)
		}
	}
	var err error
	e.Exchanges, err = record.ReadLines[event.Exchange](c.Folder, t.ID, record.FileExchanges)
	check(record.FileExchanges, err != nil || len(e.Exchanges) < t.Usage.Requests)
	e.Transcript, err = record.ReadLines[event.Message](c.Folder, t.ID, record.FileTranscript)
	check(record.FileTranscript, err != nil)
	_, err = record.ReadLines[event.Attempt](c.Folder, t.ID, record.FileAttempts)
	check(record.FileAttempts, err != nil)
	return e, damaged
}

// workIsDamaged reports whether a trial's stored workspace is there, and fails its checksum.
func (c *lockedFolder) workIsDamaged(t *record.Trial) bool {
	file, err := os.Open(filepath.Join(c.TrialDir(t.ID), record.FileWorkspace))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	work, err := gzip.NewReader(file)
	if err == nil {
		_, err = io.Copy(io.Discard, work)
	}
	return err != nil
}

// lostEvidence names the damaged files for which resuming runs a trial again. People delete
// workspaces and logs to save space, so those count as lost only if all is true.
func (c *lockedFolder) lostEvidence(t *record.Trial, all bool) []string {
	_, damaged := c.readEvidence(t)
	if _, sized := t.Files[record.FileWorkspace]; !sized && c.workIsDamaged(t) {
		damaged = append(damaged, record.FileWorkspace)
	}
	return slices.DeleteFunc(damaged, func(name string) bool {
		_, err := os.Stat(filepath.Join(c.TrialDir(t.ID), name))
		return err != nil && !all && !slices.Contains([]string{record.FileExchanges, record.FileTranscript, record.FileAttempts}, name)
	})
}
