//go:build linux

package tree

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// byProducts are folders that tools write by themselves. They are stored, but are not changes.
var byProducts = []string{".git", "__pycache__", ".pytest_cache"}

// Entry is a file or a link.
type Entry struct {
	Link       bool
	Executable bool
	Size       int64
	Sum        [sha256.Size]byte // of the contents, or of the link's target

	path string
}

// Index is a folder's files and links, by their path from it.
type Index map[string]Entry

// Scan indexes dir.
func Scan(dir string) (Index, error) { return Index{}.Under(dir, ".", nil) }

// Under returns what an overlay shows of folder when layer lies above x. folder
// is a clean path from the layer's root, and x indexes the same folder.
// It leaves out the layer's entries that skip picks, unless that is nil.
func (x Index) Under(layer, folder string, skip Filter) (Index, error) {
	top := Index{}
	hides := map[string]bool{} // the layer's entries, and whether each also hides what lay inside it
	err := walk(layer, skip, func(name string, info fs.FileInfo) error {
		rest, inside := strings.CutPrefix(name, folder+"/")
		inside = inside || folder == "."
		elsewhere := !inside && !strings.HasPrefix(folder+"/", name+"/")
		switch {
		case info.IsDir() && (elsewhere || IsByProduct(name)):
			return fs.SkipDir
		case elsewhere:
			return nil
		case !inside:
			rest = "."
		}
		path := filepath.Join(layer, name)
		hides[rest] = hides[rest] || !info.IsDir() || len(x) > 0 && isOpaque(path)
		if !inside {
			return nil
		}
		return top.add(rest, path, info)
	})
	for name, e := range x {
		_, hidden := hides[name]
		for dir := name; !hidden && dir != "."; hidden = hides[dir] {
			dir = filepath.Dir(dir)
		}
		if !hidden {
			top[name] = e
		}
	}
	return top, err
}

func (x Index) add(name, path string, info fs.FileInfo) error {
	e := Entry{Link: info.Mode()&fs.ModeSymlink != 0, Size: info.Size(), path: path}
	if !e.Link && !info.Mode().IsRegular() {
		return nil
	}
	e.Executable = !e.Link && info.Mode()&0o100 != 0
	sum := sha256.New()
	err := e.copy(sum)
	sum.Sum(e.Sum[:0])
	x[name] = e
	return err
}

func (e Entry) copy(w io.Writer) error {
	if e.Link {
		target, err := os.Readlink(e.path)
		if err == nil {
			_, err = fmt.Fprintf(w, "a link to %q\n", target)
		}
		return err
	}
	f, err := os.OpenFile(e.path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// Read returns an entry's contents, or nil if there is no such entry. A link reads as a line that names its target.
func (x Index) Read(name string) ([]byte, error) {
	e, ok := x[name]
	if !ok {
		return nil, nil
	}
	contents := bytes.NewBuffer([]byte{})
	err := e.copy(contents)
	return contents.Bytes(), err
}

// ReadBoth returns what name holds in each of two indexes, as [Index.Read] does.
func ReadBoth(a, b Index, name string) (inA, inB []byte, err error) {
	if inA, err = a.Read(name); err == nil {
		inB, err = b.Read(name)
	}
	return inA, inB, err
}

// SameContents reports whether name holds the same in both, whatever its run bit.
func SameContents(a, b Index, name string) bool {
	return a[name].Sum == b[name].Sum && a[name].Link == b[name].Link
}

// Changed lists, in order, the paths that were added, removed or altered.
func Changed(before, after Index) []string {
	names := map[string]bool{}
	for _, x := range []Index{before, after} {
		for name := range x {
			if !SameContents(before, after, name) || before[name].Executable != after[name].Executable {
				names[name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}
