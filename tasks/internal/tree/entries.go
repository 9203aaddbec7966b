//go:build linux

package tree

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// entries yields dir's files, folders, links and overlay whiteouts in lexical
// order, with each file's contents. Sockets and devices are left out.
//
// A server that an agent left running may change dir meanwhile. So each name is
// opened from its folder's descriptor, where no new link can redirect it, and an
// entry that has vanished or changed its kind is passed over.
func entries(dir string, limit Limit, yield func(*tar.Header, io.Reader) error) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	r := reader{tally: Tally{Limit: limit}, yield: yield, linked: map[uint64]string{}}
	return r.folder(f, "")
}

type reader struct {
	tally  Tally
	yield  func(*tar.Header, io.Reader) error
	linked map[uint64]string // the first name of each file that has several, by inode
}

func (r *reader) folder(dir *os.File, prefix string) error {
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return unlessChanged(err)
	}
	slices.Sort(names)
	for _, name := range names {
		if err := r.entry(int(dir.Fd()), path.Join(prefix, name)); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) entry(parent int, name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, path.Base(name), &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return unlessChanged(err)
	}
	h := &tar.Header{
		Name: name, Mode: int64(stat.Mode &^ unix.S_IFMT), ModTime: time.Unix(stat.Mtim.Unix()),
		Uid: int(stat.Uid), Gid: int(stat.Gid), Format: tar.FormatPAX,
	}
	kind := stat.Mode & unix.S_IFMT
	if kind == unix.S_IFREG {
		h.Size = stat.Size
	}
	if err := r.tally.Add(name, h.Size); err != nil {
		return err
	}
	switch {
	case kind == unix.S_IFREG && r.linked[stat.Ino] != "":
		h.Typeflag, h.Linkname, h.Size = tar.TypeLink, r.linked[stat.Ino], 0
	case kind == unix.S_IFREG, kind == unix.S_IFDIR:
		return r.open(parent, h, &stat)
	case kind == unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(parent, path.Base(name), target)
		if err != nil {
			return unlessChanged(err)
		}
		h.Typeflag, h.Linkname = tar.TypeSymlink, string(target[:n])
	case kind == unix.S_IFCHR && stat.Rdev == 0:
		h.Typeflag = tar.TypeChar
	case kind == unix.S_IFIFO && r.tally.Layer:
		h.Typeflag = tar.TypeFifo
	default:
		return nil
	}
	return r.yield(h, nil)
}

// open yields a file, or a folder and all that it holds.
func (r *reader) open(parent int, h *tar.Header, seen *unix.Stat_t) error {
	fd, err := unix.Openat(parent, path.Base(h.Name), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return unlessChanged(err)
	}
	f := os.NewFile(uintptr(fd), h.Name)
	defer f.Close()
	var now unix.Stat_t
	if err := unix.Fstat(fd, &now); err != nil || now.Mode&unix.S_IFMT != seen.Mode&unix.S_IFMT {
		return err
	}
	h.PAXRecords = readAttributes(fd)
	if now.Mode&unix.S_IFMT == unix.S_IFDIR {
		h.Typeflag = tar.TypeDir
		if err := r.yield(h, nil); err != nil {
			return err
		}
		return r.folder(f, h.Name)
	}
	if now.Nlink > 1 {
		r.linked[now.Ino] = h.Name
	}
	h.Typeflag = tar.TypeReg
	r.tally.restrict(h)
	return r.yield(h, io.LimitReader(io.MultiReader(f, zeros{}), h.Size))
}

// unlessChanged drops the errors that say that an entry is no longer what it was.
func unlessChanged(err error) error {
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.ENOENT, unix.ELOOP, unix.EINVAL, unix.ENXIO, unix.EWOULDBLOCK:
		return nil
	}
	return err
}

// zeros fills up a file that shrank while it was read.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

const (
	attributeRecord  = "SCHILY.xattr." // tar's prefix for an extended attribute
	defaultACLRecord = attributeRecord + "system.posix_acl_default"
	attributesSize   = 4 << 10 // the most that is kept of one entry's names, and of their values
)

// keptAttribute admits ACLs and users' own attributes, but none that directs overlayfs or grants a capability.
func keptAttribute(name string) bool {
	own := strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.")
	return (own || strings.HasPrefix(name, "system.posix_acl_")) && !strings.Contains(name, "=")
}

// readAttributes returns an entry's extended attributes as tar records.
func readAttributes(fd int) map[string]string {
	var names, value [attributesSize]byte
	size, err := unix.Flistxattr(fd, names[:])
	if err != nil || size == 0 {
		return nil
	}
	records, room := map[string]string{}, attributesSize
	for name := range strings.SplitSeq(string(names[:size]), "\x00") {
		n, err := unix.Fgetxattr(fd, name, value[:])
		switch {
		case err != nil:
		case (name == trustedOpaque || name == userOpaque) && string(value[:n]) == "y":
			records[opaqueRecord] = "y"
		case keptAttribute(name) && n <= room:
			records[attributeRecord+name] = string(value[:n])
			room -= n
		}
	}
	return records
}

// setAttributes passes over those that the file system cannot hold, as tar does.
func setAttributes(f *os.File, records map[string]string) {
	for record, value := range records {
		if name, ok := strings.CutPrefix(record, attributeRecord); ok && keptAttribute(name) {
			_ = unix.Fsetxattr(int(f.Fd()), name, []byte(value), 0)
		}
	}
}

// defaultACL returns the one record that create leaves for later, if the folder has it.
func defaultACL(h *tar.Header) map[string]string {
	if acl := h.PAXRecords[defaultACLRecord]; len(acl) > 0 && len(acl) <= attributesSize {
		return map[string]string{defaultACLRecord: acl}
	}
	return nil
}
