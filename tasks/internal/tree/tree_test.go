//go:build linux

package tree

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var roomy = Limit{Bytes: 1 << 20, Entries: 100}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// build makes a folder of files. Contents that start with "->" make a link.
func build(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, contents := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, ok := strings.CutPrefix(contents, "->"); ok {
			must(t, os.Symlink(target, path))
		} else {
			must(t, os.WriteFile(path, []byte(contents), 0o644|os.FileMode(len(contents)%2)<<6))
		}
	}
	return dir
}

func scan(t *testing.T, dir string) Index {
	x, err := Scan(dir)
	must(t, err)
	return x
}

func TestPackingLosesNothing(t *testing.T) {
	must(t, flag.Set("rapid.seed", "1"))
	part := rapid.SampledFrom([]string{"a", "b c", "é", "\xff", "-\n", strings.Repeat("long", 40)})
	name := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(part, 1, 3).Draw(t, "parts"), "/") + ".txt"
	})
	contents := rapid.OneOf(rapid.StringMatching(`[a-z\x00\n]*`), rapid.SampledFrom([]string{"->/etc/passwd", "->../..", "->\xff"}))
	rapid.Check(t, func(r *rapid.T) {
		files := rapid.MapOfN(name, contents, 0, 8).Draw(r, "files")
		dir, out := build(t, files), t.TempDir()
		must(r, Pack(filepath.Join(out, "a.tar.gz"), dir, roomy))
		must(r, Unpack(filepath.Join(out, "copy"), filepath.Join(out, "a.tar.gz"), roomy))
		restored := scan(t, filepath.Join(out, "copy"))
		if changed := Changed(scan(t, dir), restored); len(changed) > 0 || len(restored) != len(files) {
			r.Fatalf("%q changed, and %d of %d are there", changed, len(restored), len(files))
		}
	})
}

func archiveOf(headers ...*tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, h := range headers {
		h.Uid, h.Gid, h.Mode = os.Getuid(), os.Getgid(), 0o4755
		if err := w.WriteHeader(h); err != nil {
			panic(err)
		}
		_, _ = w.Write(make([]byte, h.Size))
	}
	w.Close()
	return out.Bytes()
}

func zipped(data []byte) *bytes.Buffer {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	w.Close()
	return &out
}

var hostile = map[string][]byte{
	"a path upwards":         archiveOf(&tar.Header{Name: "../escaped"}),
	"a path through a link":  archiveOf(&tar.Header{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, &tar.Header{Name: "up/escaped"}),
	"a file over a link":     archiveOf(&tar.Header{Name: "f", Typeflag: tar.TypeSymlink, Linkname: "../escaped"}, &tar.Header{Name: "f"}),
	"a whiteout upwards":     archiveOf(&tar.Header{Name: "../escaped", Typeflag: tar.TypeChar}),
	"a hard link":            archiveOf(&tar.Header{Name: "h", Typeflag: tar.TypeLink, Linkname: "../outside"}),
	"a pipe":                 archiveOf(&tar.Header{Name: "pipe", Typeflag: tar.TypeFifo}),
	"more than it may bring": archiveOf(&tar.Header{Name: "big", Size: 2000}),
}

// unpacked restores an archive, and fails the test if anything escapes or can change its user.
func unpacked(t *testing.T, archive *bytes.Buffer) error {
	outer := t.TempDir()
	root, err := newRoot(filepath.Join(outer, "in"))
	must(t, err)
	defer root.Close()
	err = unpack(root, archive, Limit{Bytes: 1000, Entries: 10})
	_ = walk(outer, nil, func(name string, info os.FileInfo) error { // a folder may be closed to us
		if name != "in" && !strings.HasPrefix(name, "in/") || info.Mode()&os.ModeSetuid != 0 {
			t.Errorf("the archive made %s with mode %v", name, info.Mode())
		}
		return nil
	})
	return err
}

func TestHostileArchivesAreRefused(t *testing.T) {
	for name, data := range hostile {
		if unpacked(t, zipped(data)) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	sound := zipped(archiveOf(&tar.Header{Name: "f", Size: 9}))
	must(t, unpacked(t, bytes.NewBuffer(slices.Clone(sound.Bytes()))))
	sound.Bytes()[sound.Len()-6]++
	if err := unpacked(t, sound); !errors.Is(err, gzip.ErrChecksum) {
		t.Errorf("a damaged archive gave %v", err)
	}
}

func FuzzUnpack(f *testing.F) {
	for _, data := range hostile {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) { _ = unpacked(t, zipped(data)) })
}

func TestUnderSeesWhatAnOverlayWould(t *testing.T) {
	lower := build(t, map[string]string{"srv/app/a": "1", "srv/app/d/b": "2", "srv/app/f": "3", "srv/apple/c": "4", "etc/x": "5"})
	before, err := Index{}.Under(lower, "srv/app", nil)
	must(t, err)
	for want, upper := range map[string]map[string]string{
		"[a d/b f]":     {"etc/y": "6", "srv/apple": "7"},
		"[a d/b d/n f]": {"srv/app/d/n": "6"},
		"[a d f/g]":     {"srv/app/d": "->/etc", "srv/app/f/g": "6"},
		"[]":            {"srv": "->/"},
	} {
		after, err := before.Under(build(t, upper), "srv/app", nil)
		must(t, err)
		if got := fmt.Sprint(slices.Sorted(maps.Keys(after))); got != want {
			t.Errorf("under %v: got %s, want %s", upper, got, want)
		}
	}
}

func TestALayerKeepsLinksModesAndTimes(t *testing.T) {
	dir, out := build(t, map[string]string{"d/first": "x", "tool": "y"}), t.TempDir()
	past := time.Unix(1e9, 0)
	must(t, errors.Join(
		os.Link(filepath.Join(dir, "d/first"), filepath.Join(dir, "second")),
		syscall.Mkfifo(filepath.Join(dir, "queue"), 0o640),
		syscall.Chmod(filepath.Join(dir, "tool"), 0o6711),
		syscall.Chmod(filepath.Join(dir, "d"), 0o3770),
		os.Chtimes(filepath.Join(dir, "d"), past, past)))
	layer := Limit{Bytes: 100, Entries: 10, Layer: true}
	must(t, Pack(filepath.Join(out, "a.tar.gz"), dir, layer))
	must(t, Unpack(filepath.Join(out, "copy"), filepath.Join(out, "a.tar.gz"), layer))
	stat := func(elem ...string) os.FileInfo {
		info, err := os.Lstat(filepath.Join(elem...))
		must(t, err)
		return info
	}
	for _, name := range []string{"d", "d/first", "second", "tool", "queue"} {
		if want, got := stat(dir, name), stat(out, "copy", name); got.Mode() != want.Mode() || !got.ModTime().Equal(want.ModTime()) {
			t.Errorf("%s is %v of %v, want %v of %v", name, got.Mode(), got.ModTime(), want.Mode(), want.ModTime())
		}
	}
	if !os.SameFile(stat(out, "copy/d/first"), stat(out, "copy/second")) {
		t.Error("the hard link became a copy")
	}
}

func TestEntriesOfAChangingTreeStayInsideIt(t *testing.T) {
	outside := build(t, map[string]string{"secret": "of the host"})
	dir := build(t, map[string]string{"a": "shrinks", "b": "vanishes", "c/secret": "own"})
	got := map[string]string{}
	must(t, entries(dir, roomy, func(h *tar.Header, contents io.Reader) error {
		switch h.Name {
		case "a":
			must(t, errors.Join(os.Truncate(filepath.Join(dir, "a"), 2), os.Remove(filepath.Join(dir, "b"))))
		case "c":
			must(t, errors.Join(os.Rename(filepath.Join(dir, "c"), filepath.Join(dir, "moved")), os.Symlink(outside, filepath.Join(dir, "c"))))
			return nil
		}
		data, err := io.ReadAll(contents)
		got[h.Name] = string(data)
		return err
	}))
	if want := map[string]string{"a": "sh\x00\x00\x00\x00\x00", "c/secret": "own"}; !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
