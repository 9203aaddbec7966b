//go:build linux

package sandbox

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Warm reads into the page cache the files that a jail like spec starts from, so
// that its first run is no slower than later ones: its read-only mounts, Node,
// its layers, and its image's programs and libraries. Each folder is read once.
func (s *Sandbox) Warm(ctx context.Context, spec Spec) error {
	mounts, err := s.runtimeMounts(ctx)
	if err != nil {
		return err
	}
	dirs := slices.Clone(spec.Layers)
	for _, m := range append(mounts, spec.Mounts...) {
		if !m.Writable {
			dirs = append(dirs, m.Source)
		}
	}
	for _, layer := range spec.Image.Layers() {
		dirs = append(dirs, filepath.Join(layer, "usr/bin"), filepath.Join(layer, "usr/lib"), filepath.Join(layer, "usr/local"))
	}
	var group errgroup.Group
	for _, dir := range dirs {
		if _, done := s.warmed.LoadOrStore(dir, true); !done {
			group.Go(func() error { return warm(ctx, dir) })
		}
	}
	return group.Wait()
}

// warm passes over what it cannot read, which the jail could not read either.
func warm(ctx context.Context, dir string) error {
	null, err := unix.Open("/dev/null", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(null)
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry == nil || !entry.Type().IsRegular() {
			return nil
		}
		if file, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			_, _ = unix.Sendfile(null, file, nil, 1<<30) // waits for the disk, and copies nothing
			_ = unix.Close(file)
		}
		return ctx.Err()
	})
}
