//go:build linux

package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/lab/record"
)

const lockFile = ".lock"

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

// lockRun takes the folder of a run, and reads its record once nobody else can write it.
func lockRun(dir string) (*lockedFolder, *record.Run, error) {
	if _, err := record.Folder(dir).Run(); err != nil { // a folder of another kind gets no lock file
		return nil, nil, err
	}
	c, err := lockFolder(dir)
	if err != nil {
		return nil, nil, err
	}
	run, err := c.Run()
	if err != nil {
		return nil, nil, errors.Join(err, c.release())
	}
	return c, run, nil
}

// Amend changes the record of the run in dir, unless another lab is writing to it.
func Amend(dir string, change func(*record.Run)) error {
	folder, run, err := lockRun(dir)
	if err != nil {
		return err
	}
	change(run)
	return errors.Join(folder.WriteRun(run), folder.release())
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
	// A run that is killed before it has a plan leaves only its lock, and perhaps a draft of run.json.
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return e.Name() != lockFile && e.Name() != "run.json.new" && !strings.HasPrefix(e.Name(), ".run.json")
	}) {
		return nil, occupied(dir)
	}
	c, err := lockFolder(dir)
	if err == nil && c.Started() { // by another process, just now
		return nil, errors.Join(occupied(dir), c.lock.Close())
	}
	return c, err
}

func occupied(dir string) error {
	if _, err := record.Folder(dir).Run(); err == nil {
		return hint.With(hint.Usagef("%s already holds a run", dir), "finish it with lab run --resume %s, or choose another --out", hint.Quote(dir))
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

// release gives the folder to the user, or removes it if no run began there.
func (c *lockedFolder) release() error {
	defer c.lock.Close()
	if !c.Started() {
		_ = os.Remove(c.lock.Path())
		_ = os.Remove(string(c.Folder)) // it stays if it holds anything else
		return nil
	}
	return home.Give(string(c.Folder))
}
