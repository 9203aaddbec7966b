//go:build linux

package sandbox

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// A lease is a live process's scratch folder on disk. Its lock tells Sweep that
// the process still runs.
type lease struct {
	name, dir string
	lock      *flock.Flock
}

const (
	leasesDir   = "live"
	cgroupsFile = "cgroups" // in a lease: the folders that may hold its jails' groups
)

func newLease(cgroupParents []string) (*lease, error) {
	parent, err := storeSubdir(leasesDir)
	if err != nil {
		return nil, err
	}
	l := &lease{name: "lab-" + strings.ToLower(rand.Text()[:10])}
	l.dir = filepath.Join(parent, l.name)
	l.lock = flock.New(l.dir + lockSuffix)
	if err := l.lock.Lock(); err != nil {
		return nil, err
	}
	if err := os.Mkdir(l.dir, 0o700); err != nil {
		return nil, errors.Join(err, l.release())
	}
	return l, os.WriteFile(filepath.Join(l.dir, cgroupsFile), []byte(strings.Join(cgroupParents, "\n")), 0o600)
}

func (l *lease) release() error {
	defer l.lock.Close()
	parents, _ := os.ReadFile(filepath.Join(l.dir, cgroupsFile))
	for parent := range strings.SplitSeq(string(parents), "\n") {
		groups, _ := os.ReadDir(parent)
		for _, g := range groups {
			if strings.HasPrefix(g.Name(), l.name+"-") && os.Remove(filepath.Join(parent, g.Name())) != nil {
				return nil // its processes are still dying; a later sweep finishes
			}
		}
	}
	return errors.Join(os.RemoveAll(l.dir), os.RemoveAll(l.lock.Path()))
}

// Sweep removes what killed processes left: scratch folders, empty control groups
// and half-built cache entries. It returns how many processes and builds it
// cleared up after, and touches nothing that is in use.
func Sweep() (int, error) {
	store := os.DirFS(storeDir())
	leases, _ := fs.Glob(store, leasesDir+"/lab-??????????")
	partials, _ := fs.Glob(store, "*/*"+partialSuffix)
	swept := 0
	for _, name := range append(leases, partials...) {
		dir := filepath.Join(storeDir(), name)
		lock := flock.New(strings.TrimSuffix(dir, partialSuffix) + lockSuffix)
		free, err := lock.TryLock()
		switch {
		case err != nil:
			return swept, err
		case !free:
			continue
		case strings.HasSuffix(dir, partialSuffix):
			err = errors.Join(os.RemoveAll(dir), lock.Close())
		default:
			err = (&lease{name: filepath.Base(dir), dir: dir, lock: lock}).release()
		}
		if err != nil {
			return swept, err
		}
		swept++
	}
	return swept, nil
}

// Prune removes the entries of one kind that choose picks from their folders. It refuses while another process uses the cache.
func Prune(kind string, choose func(dirs []string) []string) (int, error) {
	entries, _ := os.ReadDir(filepath.Join(storeDir(), kind)) // there may be none yet
	var dirs []string
	for _, e := range entries {
		if e.IsDir() {
			dirs = append(dirs, filepath.Join(storeDir(), kind, e.Name()))
		}
	}
	if dirs = choose(dirs); len(dirs) == 0 {
		return 0, nil
	}
	if err := checkAlone(); err != nil {
		return 0, err
	}
	for i, dir := range dirs { // renamed first, so that an interruption leaves no half of an entry
		if err := errors.Join(os.Rename(dir, dir+partialSuffix), os.RemoveAll(dir+partialSuffix)); err != nil {
			return i, err
		}
	}
	return len(dirs), nil
}

func checkAlone() error {
	if _, err := Sweep(); err != nil {
		return err
	}
	live, _ := fs.Glob(os.DirFS(storeDir()), leasesDir+"/lab-??????????")
	for _, name := range live {
		// An ordinary user's Enter holds one lease for this very process.
		if filepath.Join(storeDir(), name) != filepath.Dir(os.Getenv("ROOTLESSKIT_STATE_DIR")) {
			return errors.New("another lab is running, and uses the cache")
		}
	}
	return nil
}

// Purge removes all images and installs. It refuses while a process uses them.
func Purge() error {
	if err := checkAlone(); err != nil {
		return err
	}
	kinds, _ := os.ReadDir(storeDir())
	for _, kind := range kinds {
		if kind.Name() == leasesDir {
			continue
		}
		// Renamed first, so that an interrupted purge leaves no half of an entry.
		doomed := filepath.Join(storeDir(), leasesDir, kind.Name()+partialSuffix)
		if err := errors.Join(os.Rename(filepath.Join(storeDir(), kind.Name()), doomed), os.RemoveAll(doomed)); err != nil {
			return err
		}
	}
	return nil
}
