//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Disk is scratch space in memory, whose size the kernel enforces.
type Disk struct {
	Dir string
}

// NewDisk makes a Disk that holds at most that many bytes, and one file for every 4 KiB.
func NewDisk(bytes int64) (*Disk, error) {
	if !entered {
		return nil, errors.New("sandbox.NewDisk was called before sandbox.Enter")
	}
	dir, err := os.MkdirTemp(runDir, "disk-")
	if err != nil {
		return nil, err
	}
	options := fmt.Sprintf("mode=755,size=%d,nr_inodes=%d", bytes, max(bytes>>12, 1024))
	if err := unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return nil, errors.Join(fmt.Errorf("mounting scratch space: %w", err), os.Remove(dir))
	}
	return &Disk{Dir: dir}, nil
}

// Close discards the Disk and all on it.
func (d *Disk) Close() error {
	return errors.Join(unix.Unmount(d.Dir, unix.MNT_DETACH), os.Remove(d.Dir))
}

// diskFull reports whether dir is on a Disk with no room for another byte or file.
func diskFull(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil && fs.Type == unix.TMPFS_MAGIC && (fs.Bavail == 0 || fs.Ffree == 0)
}
