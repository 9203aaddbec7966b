//go:build linux

package sandbox

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"lab/internal/home"
)

const (
	rootStore     = "root"
	partialSuffix = ".partial"
	lockSuffix    = ".lock"
)

// storeDir holds what jails are made of. Root and an ordinary user map file
// owners differently, so each has a store of their own.
func storeDir() string {
	if os.Geteuid() != 0 || home.Rootless() {
		return filepath.Join(home.Cache(), "rootless")
	}
	return filepath.Join(home.Cache(), rootStore)
}

// storeSubdir makes a folder in the store, which is closed to other users
// because images hold set-id programs.
func storeSubdir(name string) (string, error) {
	dir := filepath.Join(storeDir(), name)
	if err := home.MkdirAll(home.Cache()); err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o700)
}

var readableStart = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.@-]{0,39}`)

func entryDir(kind, key string) string {
	sum := sha256.Sum256([]byte(key))
	return filepath.Join(storeDir(), kind, fmt.Sprintf("%s_%x", readableStart.FindString(key), sum[:8]))
}

// Lookup finds what [Sandbox.Cached] has built. It needs no [Enter].
func Lookup(kind, key string) (dir string, ok bool) {
	dir = entryDir(kind, key)
	_, err := os.Stat(dir)
	return dir, err == nil
}

// Cached returns the folder that build filled for this kind and key, calling it
// first if need be. Processes take turns, and a build that fails or is killed
// leaves no entry. The folder is renamed after build, and must not change later.
func (s *Sandbox) Cached(ctx context.Context, kind, key string, build func(dir string) error) (string, error) {
	dir, ok := Lookup(kind, key)
	s.used.Store(dir, true)
	if ok {
		return dir, nil
	}
	if _, err := storeSubdir(kind); err != nil {
		return "", err
	}
	lock := flock.New(dir + lockSuffix)
	if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return "", err
	}
	defer lock.Close()
	if _, ok := Lookup(kind, key); ok {
		return dir, nil
	}
	partial := dir + partialSuffix
	if err := errors.Join(os.RemoveAll(partial), os.Mkdir(partial, 0o755), os.Chmod(partial, 0o755)); err != nil {
		return "", err
	}
	err := build(partial)
	if err == nil {
		err = errors.Join(ctx.Err(), syncFilesystem(partial))
	}
	if err != nil {
		return "", errors.Join(err, os.RemoveAll(partial))
	}
	return dir, os.Rename(partial, dir)
}

func syncFilesystem(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}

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
	if err := CheckAlone(); err != nil {
		return 0, err
	}
	for i, dir := range dirs { // renamed first, so that an interruption leaves no half of an entry
		if err := errors.Join(os.Rename(dir, dir+partialSuffix), os.RemoveAll(dir+partialSuffix)); err != nil {
			return i, err
		}
	}
	return len(dirs), nil
}

// CheckAlone returns an error if another lab has jails open on this cache.
func CheckAlone() error {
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
	if err := CheckAlone(); err != nil {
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

// Trace returns the cache's entries that work uses, and those that every jail
// does. Each folder is under the path that it must have in the cache of root on
// another machine. What builds an entry counts as used, so do the work once
// beforehand. Nothing else may use s meanwhile.
func (s *Sandbox) Trace(ctx context.Context, work func() error) (map[string]string, error) {
	if _, err := s.runtimeMounts(ctx); err != nil {
		return nil, err
	}
	s.used.Clear()
	s.used.Store(entryDir("tools", nodePackage), true)
	err := work()
	entries := map[string]string{}
	for key := range s.used.Range {
		dir := key.(string)
		if _, err := os.Stat(dir); err == nil { // else its build failed
			entries[filepath.Join(rootStore, filepath.Base(filepath.Dir(dir)), filepath.Base(dir))] = dir
		}
	}
	return entries, err
}
