//go:build linux

package lab

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"lab/lab/record"
)

const triesDir = "tries"

// tryFiles lists all that a trial's folder holds but its earlier tries. trial.json comes last.
func (c *lockedFolder) tryFiles(id string) ([]string, error) {
	entries, err := os.ReadDir(c.TrialDir(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names, last []string
	for _, e := range entries {
		switch e.Name() {
		case triesDir:
		case record.FileTrial:
			last = []string{record.FileTrial}
		default:
			names = append(names, e.Name())
		}
	}
	return append(names, last...), err
}

// clearTrial empties a trial's folder of all but its earlier tries.
func (c *lockedFolder) clearTrial(id string) error {
	names, err := c.tryFiles(id)
	for _, name := range names {
		err = errors.Join(err, os.RemoveAll(filepath.Join(c.TrialDir(id), name)))
	}
	_ = os.Remove(c.TrialDir(id)) // it stays if it has tries
	return err
}

func (c *lockedFolder) tryDir(id string, n int) string {
	return filepath.Join(c.TrialDir(id), triesDir, strconv.Itoa(n))
}

// tries reads a trial's earlier tries.
func (c *lockedFolder) tries(id string) (tries []record.Try) {
	for {
		file := filepath.Join(c.tryDir(id, len(tries)+1), record.FileTrial)
		if _, err := os.Stat(file); err != nil {
			return tries
		}
		var try record.Try
		if data, err := os.ReadFile(file); err != nil || json.Unmarshal(data, &try) != nil {
			try = record.Try{Reason: "the record of this try is damaged", Uncounted: true}
		}
		tries = append(tries, try)
	}
}

// keepTry moves a trial under its tries, if it has finished. trial.json moves last,
// so if lab is killed meanwhile, the next call moves the rest to the same place.
func (c *lockedFolder) keepTry(id string) error {
	names, err := c.tryFiles(id)
	if err != nil || !slices.Contains(names, record.FileTrial) {
		return err
	}
	to := c.tryDir(id, len(c.tries(id))+1)
	if err := os.MkdirAll(to, 0o755); err != nil {
		return err
	}
	for _, name := range names {
		if err := os.Rename(filepath.Join(c.TrialDir(id), name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}
