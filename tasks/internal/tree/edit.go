//go:build linux

package tree

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Layer edits an overlay's upper folder. It follows none of the links in it.
type Layer struct {
	root  *os.Root
	owner int
}

// OpenLayer opens dir. What is put in it will belong to the user and group id.
func OpenLayer(dir string, id int) (*Layer, error) {
	root, err := os.OpenRoot(dir)
	return &Layer{root, id}, err
}

// Close releases the folder.
func (l *Layer) Close() error { return l.root.Close() }

// Put makes name a file with these contents, whatever stood there or in place of its folders.
func (l *Layer) Put(name string, contents []byte, executable bool) error {
	if err := l.clear(name); err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if executable {
		mode = 0o755
	}
	return errors.Join(l.root.WriteFile(name, contents, mode), l.root.Lchown(name, l.owner, l.owner))
}

// PutEntry makes name a copy of a file or a link.
func (l *Layer) PutEntry(name string, e Entry) error {
	if !e.Link {
		contents, err := os.ReadFile(e.path)
		if err != nil {
			return err
		}
		return l.Put(name, contents, e.Executable)
	}
	target, err := os.Readlink(e.path)
	if err = errors.Join(err, l.clear(name)); err != nil {
		return err
	}
	return l.root.Symlink(target, name)
}

// Delete makes the overlay show nothing at name.
func (l *Layer) Delete(name string) error {
	if err := l.clear(name); err != nil {
		return err
	}
	return whiteout(l.root, name)
}

// Forget removes what the layer itself has at name, which must lie under real folders.
func (l *Layer) Forget(name string) error { return l.root.RemoveAll(name) }

// Cover makes the folder name hide the folder of that name in the layers below.
func (l *Layer) Cover(name string) error {
	dir, err := l.root.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return setOpaque(dir)
}

// clear leaves nothing at name, and real folders above it.
func (l *Layer) clear(name string) error {
	var dir string
	for part := range strings.SplitSeq(filepath.Dir(name), "/") {
		dir = filepath.Join(dir, part)
		info, err := l.root.Lstat(dir)
		if err == nil && info.IsDir() {
			continue
		}
		replaced := err == nil // it hid the folder below, so the new folder must do that too
		if err := errors.Join(l.root.RemoveAll(dir), l.root.Mkdir(dir, 0o755), l.root.Lchown(dir, l.owner, l.owner)); err != nil {
			return err
		}
		if replaced {
			if err := l.Cover(dir); err != nil {
				return err
			}
		}
	}
	return l.root.RemoveAll(name)
}

// Select lists the topmost entries below dir that picks is true of.
func Select(dir string, picks Filter) ([]string, error) {
	var picked []string
	err := walk(dir, nil, func(name string, info fs.FileInfo) error {
		pick := picks(name, info.IsDir())
		if pick {
			picked = append(picked, name)
		}
		if info.IsDir() && (pick || len(name) > maxPath) {
			return fs.SkipDir
		}
		return nil
	})
	return picked, err
}

// Measure returns a LimitError if dir is past the limit, without the entries that skip is true of.
func Measure(dir string, limit Limit, skip Filter) error {
	tally := Tally{Limit: limit}
	return walk(dir, skip, func(name string, info fs.FileInfo) error {
		if info.Mode().IsRegular() {
			return tally.Add(name, info.Size())
		}
		return tally.Add(name, 0)
	})
}

// Give hands dir and all in it to the user and group id.
func Give(dir string, id int) error {
	err := walk(dir, nil, func(name string, _ fs.FileInfo) error { return os.Lchown(filepath.Join(dir, name), id, id) })
	return errors.Join(err, os.Lchown(dir, id, id))
}

// IsByProduct reports whether a folder of that name is one that tools write by themselves, and no Index holds.
func IsByProduct(name string) bool { return slices.Contains(byProducts, filepath.Base(name)) }

// Digest identifies the files of an index by their names and contents.
func (x Index) Digest() string {
	sum := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(x)) {
		fmt.Fprintf(sum, "%q %x\n", name, x[name].Sum)
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
}

// An overlay's upper folder marks a folder that hides the one below it with an
// extended attribute: a trusted one when root mounted it, and a user one
// otherwise. Both are restored, so that either kind of lab can grade again.
const (
	trustedOpaque = "trusted.overlay.opaque"
	userOpaque    = "user.overlay.opaque"
	opaqueRecord  = "LAB.opaque" // in an archive
)

func isOpaque(dir string) bool {
	return slices.ContainsFunc([]string{trustedOpaque, userOpaque}, func(name string) bool {
		var value [1]byte
		_, err := unix.Lgetxattr(dir, name, value[:])
		return err == nil && value[0] == 'y'
	})
}

func setOpaque(dir *os.File) error {
	trusted := unix.Fsetxattr(int(dir.Fd()), trustedOpaque, []byte("y"), 0)
	user := unix.Fsetxattr(int(dir.Fd()), userOpaque, []byte("y"), 0)
	if trusted != nil && user != nil {
		return fmt.Errorf("marking %s for overlayfs: %w", dir.Name(), user)
	}
	return nil
}

// whiteout marks name as deleted from the layers below.
func whiteout(root *os.Root, name string) error { return makeNode(root, name, unix.S_IFCHR) }

func makeNode(root *os.Root, name string, kind uint32) error {
	parent, err := root.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer parent.Close()
	return unix.Mknodat(int(parent.Fd()), filepath.Base(name), kind, 0)
}
