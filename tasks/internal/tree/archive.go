//go:build linux

// Package tree stores, restores and compares folders that an agent has written to.
//
// Nothing in such a folder is trusted: links are never followed, only regular
// files are opened, and all work is bounded by a Limit.
package tree

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"github.com/dustin/go-humanize"
)

// maxPath keeps every path well inside what the kernel accepts, wherever the tree is restored.
const maxPath = 1024

// Limit bounds a tree. Bytes counts sparse files and hard links in full.
type Limit struct {
	Bytes   int64
	Entries int
	// Layer marks a container's writable layer, whose named pipes and set-id files
	// are kept. Restore one only on a file system that is mounted nosuid.
	Layer bool
}

// restrict takes from an entry what only a layer may have, and reports whether the entry may exist at all.
func (l Limit) restrict(h *tar.Header) bool {
	if !l.Layer && h.Typeflag != tar.TypeDir {
		h.Mode &^= syscall.S_ISUID | syscall.S_ISGID
	}
	return l.Layer || h.Typeflag != tar.TypeFifo
}

// LimitError says which limit a tree is past.
type LimitError string

func (e LimitError) Error() string { return string(e) }

// Tally counts entries against a Limit.
type Tally struct {
	Limit
	bytes   int64
	entries int
}

// Add counts one entry, and returns a LimitError if it is one too many.
func (t *Tally) Add(name string, size int64) error {
	t.entries++
	switch {
	case size > t.Bytes-t.bytes:
		return LimitError("is larger than the limit of " + humanize.IBytes(uint64(t.Bytes)))
	case t.entries > t.Entries:
		return LimitError(fmt.Sprintf("has more than the limit of %s files and folders", humanize.Comma(int64(t.Entries))))
	case len(name) > maxPath:
		return LimitError(fmt.Sprintf("has a path longer than the limit of %d bytes", maxPath))
	}
	t.bytes += size
	return nil
}

// A Filter picks entries by their path from a tree's root.
type Filter func(name string, isDir bool) bool

// walk visits everything below dir in lexical order, by its path from dir, but for what skip picks, unless that is nil.
func walk(dir string, skip Filter, visit func(name string, info fs.FileInfo) error) error {
	return filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		name, _ := filepath.Rel(dir, path) // path starts with dir
		if skip == nil || !skip(name, d.IsDir()) {
			return visit(name, info)
		} else if d.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
}

// Pack writes dir to the file archive, as a tar.gz. A dir past the limit is a
// LimitError, and nothing is written. Processes may still be changing dir.
func Pack(archive, dir string, limit Limit) error {
	// The first pass reads no contents, so that too large a tree is refused quickly.
	if err := entries(dir, limit, func(*tar.Header, io.Reader) error { return nil }); err != nil {
		return err
	}
	f, err := os.Create(archive)
	if err != nil {
		return err
	}
	zip, _ := gzip.NewWriterLevel(f, gzip.BestSpeed) // only a wrong level is an error
	w := tar.NewWriter(zip)
	buffer := make([]byte, 64<<10)
	err = entries(dir, limit, func(h *tar.Header, contents io.Reader) error {
		if err := w.WriteHeader(h); err != nil || contents == nil {
			return err
		}
		_, err := io.CopyBuffer(w, contents, buffer)
		return err
	})
	if err = errors.Join(err, w.Close(), zip.Close(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(archive))
	}
	return nil
}

// Unpack restores an archive into the new folder dir. Owners are restored too,
// so the caller must be root. The archive may come from a stranger's run: it
// cannot write outside dir, or past the limit.
func Unpack(dir, archive string, limit Limit) error {
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	root, err := newRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := unpack(root, f, limit); err != nil {
		return fmt.Errorf("%s: %w", archive, err)
	}
	return nil
}

func unpack(root *os.Root, archive io.Reader, limit Limit) error {
	zip, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	tally := Tally{Limit: limit}
	var folders []*tar.Header
	for r := tar.NewReader(zip); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, io.LimitReader(zip, 1<<20)) // reaches the checksum
			return errors.Join(err, finishFolders(root, folders))
		} else if err != nil {
			return err
		}
		if !limit.restrict(h) {
			return fmt.Errorf("%q is not a file, a folder or a link", h.Name)
		}
		size := max(h.Size, 0)
		if h.Typeflag == tar.TypeLink {
			info, err := root.Lstat(h.Linkname)
			if err != nil || !info.Mode().IsRegular() {
				return fmt.Errorf("%q is a hard link to %q, which is not a file of the archive", h.Name, h.Linkname)
			}
			size = info.Size()
		}
		if err := tally.Add(h.Name, size); err != nil {
			return err
		}
		if err := create(root, h, r); err != nil {
			return err
		}
		if h.Typeflag == tar.TypeDir {
			folders = append(folders, &tar.Header{Name: h.Name, ModTime: h.ModTime, PAXRecords: defaultACL(h)})
		}
	}
}

// finishFolders sets what must wait until the folders are full: their times, which
// each new entry changes, and their default ACLs, which each would inherit.
func finishFolders(root *os.Root, folders []*tar.Header) error {
	for _, h := range folders {
		f, err := root.Open(h.Name)
		if err != nil {
			return err
		}
		setAttributes(f, h.PAXRecords)
		if err := errors.Join(root.Chtimes(h.Name, h.ModTime, h.ModTime), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// Copy copies src to the new folder dir, and gives the copy to the user and group id.
func Copy(dir, src string, id int) error {
	root, err := newRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	err = entries(src, Limit{Bytes: math.MaxInt64, Entries: math.MaxInt}, func(h *tar.Header, contents io.Reader) error {
		h.Uid, h.Gid = id, id
		return create(root, h, contents)
	})
	return errors.Join(err, os.Chown(dir, id, id))
}

func newRoot(dir string) (*os.Root, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return nil, err
	}
	return os.OpenRoot(dir)
}

func create(root *os.Root, h *tar.Header, contents io.Reader) error {
	var f *os.File
	var err error
	switch h.Typeflag {
	case tar.TypeSymlink:
		if err := root.Symlink(h.Linkname, h.Name); err != nil {
			return err
		}
		return root.Lchown(h.Name, h.Uid, h.Gid)
	case tar.TypeLink:
		return root.Link(h.Linkname, h.Name)
	case tar.TypeChar:
		return whiteout(root, h.Name)
	case tar.TypeFifo:
		if err = makeNode(root, h.Name, syscall.S_IFIFO); err == nil {
			f, err = root.OpenFile(h.Name, os.O_RDWR, 0)
		}
	case tar.TypeDir:
		if err = root.Mkdir(h.Name, 0o700); err == nil {
			f, err = root.Open(h.Name)
		}
	case tar.TypeReg:
		f, err = root.OpenFile(h.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	default:
		return fmt.Errorf("%q is not a file, a folder or a link", h.Name)
	}
	if err != nil {
		return err
	}
	if h.Typeflag == tar.TypeReg {
		_, err = io.Copy(f, contents)
	} else if h.PAXRecords[opaqueRecord] != "" {
		err = setOpaque(f)
	}
	attributes := maps.Clone(h.PAXRecords)
	delete(attributes, defaultACLRecord)
	setAttributes(f, attributes)
	return errors.Join(err,
		f.Chown(h.Uid, h.Gid), // first, since it clears the set-id bits
		f.Chmod(h.FileInfo().Mode()&^fs.ModeType),
		root.Chtimes(h.Name, h.ModTime, h.ModTime),
		f.Close())
}

// Confined is a folder that no link in it can lead out of.
type Confined string

// Open implements [fs.FS].
func (dir Confined) Open(name string) (fs.File, error) {
	root, err := os.OpenRoot(string(dir))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return root.FS().Open(name)
}
