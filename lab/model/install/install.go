// Package install finds llama-server, or puts a build of it that suits the machine into lab's cache.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"lab/internal/hint"
	"lab/internal/home"
)

const (
	program = "llama-server"
	// PackagesFile is in a build's folder, and has a line with the name and version of each of its packages.
	PackagesFile = "debian-packages.txt"
	// Newer tells the user how to replace the build that lab installed.
	Newer = "run `lab clean --server`, and the next run installs Debian's newest"

	bringYourOwn = "put your own llama-server on PATH, or name it with --llama-server"
)

// Need says which llama-server is wanted. The zero Need is met by the machine's.
type Need struct {
	Binary string // the user's choice, if any
}

// Sources fill the folder dir with a build, for use at the path prefix. The zero value installs nothing.
type Sources struct {
	debian func(ctx context.Context, dir, prefix string, cuda bool) error
}

// build is a llama-server that lab can install. One without CUDA drives GPUs through Vulkan.
type build struct{ cuda bool }

// machineBuild is the one build that lab installs here.
func machineBuild(ctx context.Context) build { return build{cuda: findNVIDIA(ctx).runsCUDABuild()} }

func (b build) String() string {
	if b.cuda {
		return "Debian's CUDA build"
	}
	return "Debian's build for CPUs and Vulkan"
}

func buildsDir() string { return filepath.Join(home.Cache(), program) }

func (b build) prefix() string {
	if b.cuda {
		return filepath.Join(buildsDir(), "debian-cuda")
	}
	return filepath.Join(buildsDir(), "debian-cpu")
}

func (b build) binary() string { return filepath.Join(b.prefix(), "bin", program) }

func (b build) installed() bool {
	_, err := os.Stat(b.binary())
	return err == nil
}

// install builds beside the final folder and renames, so that the folder is whole or absent.
func (b build) install(ctx context.Context, from Sources) error {
	if err := home.MkdirAll(filepath.Dir(b.prefix())); err != nil {
		return err
	}
	lock := flock.New(b.prefix() + ".lock")
	if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	if b.installed() {
		return nil
	}
	unfinished := b.prefix() + ".unfinished"
	defer os.RemoveAll(unfinished)
	if err := errors.Join(os.RemoveAll(unfinished), os.RemoveAll(b.prefix()), os.Mkdir(unfinished, 0o755)); err != nil {
		return err
	}
	if err := from.debian(ctx, unfinished, b.prefix(), b.cuda); err != nil {
		return err
	}
	if err := errors.Join(home.Give(unfinished), home.Give(lock.Path())); err != nil {
		return err
	}
	return os.Rename(unfinished, b.prefix())
}

// usersOwn returns the llama-server that the entry names, or else the one on the user's PATH.
func usersOwn(need Need) (binary string, ok bool) {
	if need.Binary != "" {
		return need.Binary, true
	}
	binary, err := home.LookPath(program)
	return binary, err == nil
}

// Find returns the llama-server for need, if there is one
// already: the entry's own, the one on the user's PATH, or the one in lab's cache.
func Find(ctx context.Context, need Need) (binary string, ok bool) {
	if binary, ok := usersOwn(need); ok {
		return binary, true
	}
	b := machineBuild(ctx)
	return b.binary(), b.installed()
}

// Server returns the llama-server for need. If there is none, it installs Debian's.
func Server(ctx context.Context, need Need, from Sources, log io.Writer) (binary string, err error) {
	if binary, ok := usersOwn(need); ok {
		return binary, nil
	}
	b := machineBuild(ctx)
	switch {
	case b.installed():
		return b.binary(), nil
	case from.debian == nil && runtime.GOOS == "darwin":
		return "", hint.With(errors.New("llama-server is not installed"), "brew install llama.cpp")
	case from.debian == nil:
		return "", hint.With(errors.New("llama-server is not installed"), "let `lab run` install it, or %s", bringYourOwn)
	}
	if !b.cuda && log != nil && HasNVIDIA(ctx) {
		fmt.Fprintf(log, "warning: lab installs %s, because the CUDA build needs a driver for CUDA %s and cards of compute capability %.1f, or later\n",
			b, OldestCUDA, oldestCard)
	}
	if err := b.install(ctx, from); err != nil {
		return "", hint.With(fmt.Errorf("installing llama-server (%s): %w", b, err), "try again, or %s", bringYourOwn)
	}
	return b.binary(), nil
}

// Ours reports whether lab installed binary into its cache.
func Ours(binary string) bool { return filepath.Dir(filepath.Dir(filepath.Dir(binary))) == buildsDir() }

// Packages returns the version of each Debian package that lab unpacked for binary, or nil if they are unknown.
func Packages(binary string) map[string]string {
	binary, err := filepath.EvalSymlinks(binary)
	if err != nil {
		return nil
	}
	list, err := os.ReadFile(filepath.Join(filepath.Dir(filepath.Dir(binary)), PackagesFile))
	if err != nil {
		return nil
	}
	versions := map[string]string{}
	for line := range strings.Lines(string(list)) {
		if name, version, ok := strings.Cut(strings.TrimSpace(line), " "); ok {
			versions[name] = version
		}
	}
	return versions
}

// Remove deletes the builds in lab's cache.
func Remove() error {
	doomed := buildsDir() + ".removed" // renamed first, so that an interruption leaves no half of a build
	if err := os.RemoveAll(doomed); err != nil {
		return err
	}
	if err := os.Rename(buildsDir(), doomed); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return os.RemoveAll(doomed)
}
