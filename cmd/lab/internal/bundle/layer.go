//go:build linux

package bundle

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"lab/internal/hint"
)

// An image's layer marks with these what it deletes from those below.
const (
	whiteoutPrefix = ".wh."
	opaqueMark     = ".wh..wh..opq"
)

// epoch is the time of what lab makes up, so that the same files give the same bundle.
var epoch = time.Unix(0, 0)

// A layer is being written. Names are absolute paths in the image.
type layer struct {
	ctx   context.Context
	tar   *tar.Writer
	first map[inode]string // the name under which each file's contents went in
}

type inode struct{ device, number uint64 }

func newLayer(ctx context.Context, w io.Writer) *layer {
	return &layer{ctx: ctx, tar: tar.NewWriter(w), first: map[inode]string{}}
}

// addTree copies a folder as it is, owners and times included.
func (l *layer) addTree(dir, name string) error {
	return walk(dir, func(path, below string, info fs.FileInfo) error {
		if strings.HasPrefix(info.Name(), whiteoutPrefix) {
			return reservedName(path)
		}
		return l.add(path, filepath.Join(name, below), info, nil)
	})
}

func reservedName(path string) error {
	return hint.Usagef("%s cannot be packed: in an image, a name that starts with %q deletes a file", path, whiteoutPrefix)
}

// addRoot copies one of overlayfs's layers to the image's root.
func (l *layer) addRoot(dir string) error {
	return walk(dir, func(path, below string, info fs.FileInfo) error {
		name := filepath.Join("/", below)
		if info.Mode()&fs.ModeCharDevice != 0 && info.Sys().(*syscall.Stat_t).Rdev == 0 {
			return l.addMark(filepath.Join(filepath.Dir(name), whiteoutPrefix+info.Name()))
		}
		if err := l.add(path, name, info, nil); err != nil || !info.IsDir() || !opaque(path) {
			return err
		}
		return l.addMark(filepath.Join(name, opaqueMark))
	})
}

func opaque(dir string) bool {
	return slices.ContainsFunc([]string{"trusted.overlay.opaque", "user.overlay.opaque"}, func(attribute string) bool {
		var value [1]byte
		n, _ := unix.Lgetxattr(dir, attribute, value[:])
		return n == 1 && value[0] == 'y'
	})
}

func walk(dir string, visit func(path, below string, info fs.FileInfo) error) error {
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		return visit(path, strings.TrimPrefix(path, dir), info)
	})
}

// addUsers copies one of the user's files, or a folder without what it holds, to the same path.
func (l *layer) addUsers(path string, keepLink bool) error {
	stat := os.Stat
	if keepLink {
		stat = os.Lstat
	}
	info, err := stat(path)
	if err != nil {
		return err
	} else if strings.HasPrefix(filepath.Base(path), whiteoutPrefix) {
		return reservedName(path)
	}
	return l.add(path, path, info, func(h *tar.Header) {
		if h.Uid, h.Gid = 0, 0; info.IsDir() { // its time changes with the very bundle that is written into it
			h.ModTime = epoch
		}
	})
}

func (l *layer) addProgram(path, name string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return l.add(path, name, info, func(h *tar.Header) { h.Uid, h.Gid, h.Mode, h.ModTime = 0, 0, 0o755, epoch })
}

func (l *layer) addDir(name string, mode int64) error {
	return l.put(&tar.Header{Typeflag: tar.TypeDir, Mode: mode, ModTime: epoch}, name)
}

func (l *layer) addLink(name, target string) error {
	return l.put(&tar.Header{Typeflag: tar.TypeSymlink, Linkname: target, Mode: 0o777, ModTime: epoch}, name)
}

func (l *layer) addMark(name string) error {
	return l.put(&tar.Header{Typeflag: tar.TypeReg, ModTime: epoch}, name)
}

// add writes a file that is in the layer already as a hard link.
func (l *layer) add(path, name string, info fs.FileInfo, edit func(*tar.Header)) (err error) {
	if name == "/" || info.Mode()&fs.ModeSocket != 0 {
		return nil
	}
	var target string
	if info.Mode()&fs.ModeSymlink != 0 {
		if target, err = os.Readlink(path); err != nil {
			return err
		}
	}
	h, err := tar.FileInfoHeader(nameless{info}, target)
	if err != nil {
		return err
	}
	if edit != nil {
		edit(h)
	}
	if h.Typeflag != tar.TypeReg {
		return l.put(h, name)
	}
	stat := info.Sys().(*syscall.Stat_t)
	id := inode{stat.Dev, stat.Ino}
	if first, ok := l.first[id]; ok {
		h.Typeflag, h.Linkname, h.Size = tar.TypeLink, first, 0
		return l.put(h, name)
	}
	l.first[id] = name[1:]
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	defer context.AfterFunc(l.ctx, func() { f.Close() })()
	if err := l.put(h, name); err != nil {
		return err
	}
	if _, err := io.CopyN(l.tar, f, h.Size); err != nil {
		return fmt.Errorf("packing %s: %w", path, err)
	}
	return nil
}

func (l *layer) put(h *tar.Header, name string) error {
	if h.Name = name[1:]; h.Typeflag == tar.TypeDir {
		h.Name += "/"
	}
	// PAX keeps a time's nanoseconds, by which the cache knows an image archive again.
	h.Format, h.AccessTime, h.ChangeTime = tar.FormatPAX, time.Time{}, time.Time{}
	if err := l.ctx.Err(); err != nil {
		return err
	}
	return l.tar.WriteHeader(h)
}

// nameless keeps the host's names for users and groups out of a header.
type nameless struct{ fs.FileInfo }

func (nameless) Uname() (string, error) { return "", nil }
func (nameless) Gname() (string, error) { return "", nil }
