//go:build linux

package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/gofrs/flock"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/lab/record"
)

const (
	lockFile = ".lock"
	triesDir = "tries"
)

// A lockedFolder is a run folder that no other process may write.
type lockedFolder struct {
	record.Folder
	lock *flock.Flock
}

func lockFolder(dir string) (*lockedFolder, error) {
	c := &lockedFolder{Folder: record.Folder(dir), lock: flock.New(filepath.Join(dir, lockFile))}
	// A process that was just killed takes a moment to let go.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if _, err := c.lock.TryLockContext(ctx, 20*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, hint.With(hint.Usagef("another lab is writing to %s", dir), "wait for it, or stop it")
	} else if err != nil {
		return nil, hint.Usagef("cannot write to %s: %w", dir, err)
	}
	return c, home.Give(c.lock.Path())
}

// lockNewFolder takes dir, which must hold nothing yet, or else makes a folder under ./runs.
func lockNewFolder(dir string) (*lockedFolder, error) {
	if dir == "" {
		return lockDatedFolder()
	}
	if err := home.MkdirAll(dir); err != nil {
		return nil, hint.Usage(err)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, hint.Usage(err)
	}
	// These are all that a run leaves if it is killed before it has a plan.
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != lockFile && e.Name() != "run.json.new" }) {
		return nil, occupied(dir)
	}
	c, err := lockFolder(dir)
	if err == nil && c.started() { // by another process, just now
		return nil, errors.Join(occupied(dir), c.lock.Close())
	}
	return c, err
}

func occupied(dir string) error {
	if _, err := record.Folder(dir).Run(); err == nil {
		return hint.With(hint.Usagef("%s already holds a run", dir), "finish it with lab run --resume %s, or choose another --out", dir)
	}
	return hint.With(hint.Usagef("%s is not empty", dir), "give --out a new folder")
}

func lockDatedFolder() (*lockedFolder, error) {
	if err := home.MkdirAll("runs"); err != nil {
		return nil, hint.With(hint.Usage(err), "name a folder for the results with --out")
	}
	stem := filepath.Join("runs", time.Now().Format("2006-01-02_150405"))
	for n, dir := 2, stem; ; n++ {
		if err := os.Mkdir(dir, 0o755); err == nil {
			return lockFolder(dir)
		} else if !errors.Is(err, fs.ErrExist) {
			return nil, hint.Usage(err)
		}
		dir = fmt.Sprintf("%s_%d", stem, n)
	}
}

func (c *lockedFolder) started() bool {
	_, err := os.Stat(filepath.Join(string(c.Folder), "run.json"))
	return err == nil
}

// release gives the folder to the user, or removes it if no run began there.
func (c *lockedFolder) release() error {
	defer c.lock.Close()
	if !c.started() {
		_ = os.Remove(c.lock.Path())
		_ = os.Remove(string(c.Folder)) // it stays if it holds anything else
		return nil
	}
	return home.Give(string(c.Folder))
}

// clearTrial empties a trial's folder of all but its earlier tries.
func (c *lockedFolder) clearTrial(id string) error {
	dir := c.TrialDir(id)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		if e.Name() != triesDir {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, e.Name())))
		}
	}
	_ = os.Remove(dir) // it stays if it has tries
	return err
}

func (c *lockedFolder) tryDir(id string, n int) string {
	return filepath.Join(c.TrialDir(id), triesDir, strconv.Itoa(n))
}

// tries reads a trial's earlier tries.
func (c *lockedFolder) tries(id string) ([]record.Try, error) {
	for tries := []record.Try(nil); ; {
		file := filepath.Join(c.tryDir(id, len(tries)+1), record.FileTrial)
		data, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			return tries, nil
		}
		var try record.Try
		if err := cmp.Or(err, json.Unmarshal(data, &try)); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		tries = append(tries, try)
	}
}

// keepTry files a trial under its tries, if it has finished. The files are linked
// and trial.json moves last, so the try is whole in one place at any moment.
func (c *lockedFolder) keepTry(id string) error {
	dir := c.TrialDir(id)
	if _, err := os.Stat(filepath.Join(dir, record.FileTrial)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	tries, err := c.tries(id)
	if err != nil {
		return err
	}
	tryDir := c.tryDir(id, len(tries)+1)
	if err := errors.Join(os.RemoveAll(tryDir), os.MkdirAll(tryDir, 0o755)); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if e.Name() != triesDir && e.Name() != record.FileTrial {
			if err := os.Link(filepath.Join(dir, e.Name()), filepath.Join(tryDir, e.Name())); err != nil {
				return err
			}
		}
	}
	return os.Rename(filepath.Join(dir, record.FileTrial), filepath.Join(tryDir, record.FileTrial))
}
