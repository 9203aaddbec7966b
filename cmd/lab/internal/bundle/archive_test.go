//go:build linux

package bundle

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"lab/internal/hint"
	"lab/lab/model"
	"lab/lab/model/install"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// folder makes one with those files.
func folder(t testing.TB, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755), os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

// pack writes a bundle of those layers.
func pack(t testing.TB, layers ...func(*layer) error) *Bundle {
	file := filepath.Join(t.TempDir(), DefaultFile)
	out, err := createArchive(file)
	must(t, err)
	defer out.discard()
	for _, fill := range layers {
		must(t, out.addLayer(t.Context(), "files", fill))
	}
	must(t, out.finish((&packer{}).config(Contents{Dir: "/project"}), filepath.Join(folder(t, map[string]string{"lab": "program"}), "lab")))
	b, err := Open(file)
	must(t, err)
	return b
}

func small(t testing.TB) *Bundle {
	dir := folder(t, map[string]string{"a": "one", "b/c": "two"})
	return pack(t, func(l *layer) error { return l.addRoot(dir) }, func(l *layer) error { return l.addTree(dir, "/opt/x") })
}

func TestOtherToolsReadTheArchive(t *testing.T) {
	b, dir := small(t), t.TempDir()
	if out, err := exec.Command("tar", "-C", dir, "-xf", b.file).CombinedOutput(); err != nil || len(out) > 0 {
		t.Fatalf("tar: %v: %s", err, out)
	}
	index, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	must(t, validate.Index(index, validate.Fast)) // its full check knows only gzip
	manifest, err := index.IndexManifest()
	must(t, err)
	if want := "localhost/lab:" + manifest.Manifests[0].Digest.Hex[:12]; b.Image != want || b.Arch != runtime.GOARCH {
		t.Errorf("the image is %s for %s, want %s", b.Image, b.Arch, want)
	}
	docker, err := tarball.ImageFromPath(b.file, nil)
	must(t, err)
	config, err := docker.ConfigFile()
	must(t, err)
	for i, l := range b.layers {
		other, err := tarball.LayerFromFile(filepath.Join(dir, blobPath(l.Digest)))
		must(t, err)
		if got, err := other.DiffID(); err != nil || got != config.RootFS.DiffIDs[i] {
			t.Errorf("layer %d unpacks to %v (%v), and the image says %v", i, got, err, config.RootFS.DiffIDs[i])
		}
	}
	if info, err := os.Stat(filepath.Join(dir, "lab")); err != nil || info.Mode()&0o100 == 0 {
		t.Errorf("tar gave no lab to run: %v", err)
	}
}

func TestTheSameFilesGiveTheSameImage(t *testing.T) {
	dir := folder(t, map[string]string{"a": "one"})
	fill := func(l *layer) error { return l.addRoot(dir) }
	first, second := pack(t, fill), pack(t, fill)
	must(t, os.WriteFile(filepath.Join(dir, "a"), []byte("two"), 0))
	if third := pack(t, fill); first.Image != second.Image || first.Image == third.Image {
		t.Errorf("the same files gave %s and %s, and others %s", first.Image, second.Image, third.Image)
	}
}

func TestUnpackKeepsWhatTheCacheDependsOn(t *testing.T) {
	base := folder(t, map[string]string{"bin/su": "su", "bin/sh": "sh", "etc/old": "old", "lists/old": "old", "tmp/x": ""})
	above := folder(t, map[string]string{"lists/new": "new", "etc/new": "new"})
	made := time.Unix(1700000000, 123456789)
	must(t,
		os.Chmod(filepath.Join(base, "bin/su"), 0o755|fs.ModeSetuid), os.Chmod(filepath.Join(base, "tmp"), 0o777),
		os.Chown(filepath.Join(base, "bin/sh"), 1000, 42), os.Chtimes(filepath.Join(base, "bin/sh"), made, made),
		os.Symlink("/etc/passwd", filepath.Join(base, "link")),
		syscall.Mknod(filepath.Join(above, "etc/old"), syscall.S_IFCHR, 0),
		syscall.Setxattr(filepath.Join(above, "lists"), "trusted.overlay.opaque", []byte("y"), 0))
	p := &packer{entries: map[string]string{"root/images/debian": base}}
	b := pack(t,
		func(l *layer) error { return errors.Join(p.addEntries(l, "root/images/debian"), l.addRoot(base)) },
		func(l *layer) error { return l.addRoot(above) })
	dir := filepath.Join(t.TempDir(), "new", "it's $here")
	program, workDir, err := b.Unpack(t.Context(), dir)
	must(t, err)
	if program != dir+"/lab" || workDir != dir+"/root/project" {
		t.Errorf("Unpack = %s, %s", program, workDir)
	}

	stat := func(name string) fs.FileInfo {
		info, _ := os.Lstat(filepath.Join(dir, "root", name))
		return info
	}
	const entry = cacheDir + "/root/images/debian/"
	sh := stat(entry + "bin/sh")
	owner := sh.Sys().(*syscall.Stat_t)
	for what, holds := range map[string]bool{
		"times are exact":                  sh.ModTime().Equal(made),
		"owners are kept":                  owner.Uid == 1000 && owner.Gid == 42,
		"the root shares the cache's file": os.SameFile(sh, stat("bin/sh")),
		"a link stays one":                 stat(entry+"link").Mode()&fs.ModeSymlink != 0,
		"the cache's image is whole":       stat(entry+"bin/su").Mode()&fs.ModeSetuid != 0 && stat(entry+"etc/old") != nil,
		"the store is closed":              stat(cacheDir+"/root").Mode().Perm() == 0o700,
		"nothing outside it is set-id":     stat("bin/su") == nil,
		"or open to all":                   stat("tmp").Mode().Perm() == 0o755,
		"a whiteout deletes":               stat("etc/old") == nil && stat("etc/new") != nil,
		"an opaque folder hides":           stat("lists/old") == nil && stat("lists/new") != nil,
	} {
		if !holds {
			t.Errorf("not true: %s", what)
		}
	}

	must(t, os.MkdirAll(filepath.Dir(dir+"/root"+Program), 0o755), os.WriteFile(dir+"/root"+Program, []byte("#!/bin/sh\necho \"$LAB_CACHE|$1\""), 0o755))
	if out, err := exec.Command(program, "two words").Output(); string(out) != dir+"/root"+cacheDir+"|two words\n" {
		t.Errorf("the launcher printed %q (%v)", out, err)
	}
	if _, _, err := b.Unpack(t.Context(), dir); err == nil || hint.Status(err) != hint.StatusUsage {
		t.Errorf("unpacking over it: %v", err)
	}
}

func TestAnUnpackedServerRunsFromItsNewPlace(t *testing.T) {
	installed, ok := install.Find(t.Context(), install.Need{})
	if !ok {
		t.Fatal("llama-server is not installed: run lab serve --model rehearsal --install-only")
	}
	// In a bundle, the program names a loader that exists only in the image. The copy gets such a name too.
	prefix, moved := filepath.Dir(filepath.Dir(installed)), filepath.Join(t.TempDir(), "llama.cpp")
	must(t, exec.Command("cp", "-a", prefix, moved).Run())
	program, err := os.ReadFile(installed)
	must(t, err)
	if !bytes.Contains(program, []byte(prefix+"/lib/ld-linux")) {
		t.Fatalf("%s is not the build that lab installs", installed)
	}
	must(t, os.WriteFile(moved+"/bin/llama-server", bytes.ReplaceAll(program, []byte("/lib/ld-linux"), []byte("/not/ld-linux")), 0))

	dir := filepath.Join(t.TempDir(), "it's [here]")
	_, _, err = pack(t, func(l *layer) error { return l.addTree(moved, llamaPrefix) }).Unpack(t.Context(), dir)
	must(t, err)
	server, err := model.Open(t.Context(), model.Spec{Source: model.Rehearsal, Binary: dir + "/bin/llama-server"}, model.Options{})
	must(t, err)
	server.Close()
}

func TestDamageIsFound(t *testing.T) {
	b := small(t)
	whole, err := os.ReadFile(b.file)
	must(t, err)

	must(t, os.WriteFile(b.file, whole[:len(whole)/2], 0))
	if _, err := Open(b.file); err == nil || hint.Status(err) != hint.StatusUsage {
		t.Errorf("opening half a bundle: %v", err)
	}
	if _, err := createArchive(b.file); err == nil {
		t.Error("a file that is no bundle would be replaced")
	}

	whole[b.members[blobPath(b.layers[1].Digest)].offset+20]++
	must(t, os.WriteFile(b.file, whole, 0))
	parent := t.TempDir()
	if _, _, err := b.Unpack(t.Context(), filepath.Join(parent, "x")); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("unpacking a changed layer: %v", err)
	}
	if left, _ := os.ReadDir(parent); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestAFileThatWouldDeleteAnotherIsRefused(t *testing.T) {
	dir := folder(t, map[string]string{".wh.notes": ""})
	l := newLayer(t.Context(), io.Discard)
	for _, err := range []error{l.addTree(dir, "/x"), l.addUsers(filepath.Join(dir, ".wh.notes"), false)} {
		if err == nil || hint.Status(err) != hint.StatusUsage {
			t.Errorf("got %v", err)
		}
	}
}

func TestTheImageTakesNoVariableOfThePackers(t *testing.T) {
	for _, name := range []string{"NPM_TOKEN", "PIP_INDEX_URL", "HTTPS_PROXY", "LAB_API_KEY", "LAB_DEBIAN_MIRROR", "PATH"} {
		t.Setenv(name, "made-up-secret")
	}
	image := (&packer{Options: Options{CUDA: "12.8"}}).config(Contents{})
	if data, _ := json.Marshal(image); bytes.Contains(data, []byte("made-up-secret")) || !bytes.Contains(data, []byte("NVIDIA_DRIVER_CAPABILITIES")) {
		t.Errorf("the configuration is %s", data)
	}
}

func FuzzRead(f *testing.F) {
	whole, err := os.ReadFile(small(f).file)
	must(f, err)
	f.Add(whole)
	f.Fuzz(func(t *testing.T, data []byte) {
		var b Bundle
		if b.read(bytes.NewReader(data)) != nil {
			return
		}
		for _, l := range b.layers {
			if m := b.members[blobPath(l.Digest)]; m.offset+l.Size > int64(len(data)) {
				t.Errorf("the layer %s ends past the file", l.Digest)
			}
		}
	})
}
