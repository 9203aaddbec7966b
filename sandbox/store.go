//go:build linux

package sandbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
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
