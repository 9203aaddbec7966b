package model

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"lab/internal/hint"
	"lab/internal/home"
)

const (
	program = "llama-server"
	// condaVersion is the llama.cpp that lab takes from conda-forge when it cannot have Debian's.
	condaVersion = "9222"
	// condaBuild starts the build_info of that server, which does not know its own number.
	condaBuild = "b1-"
)

// build is a llama-server that lab can install. One without CUDA drives GPUs through Vulkan.
type build struct {
	conda bool   // from conda-forge, which uses no AVX, and not from Debian
	cuda  string // the newest version of CUDA that the machine can run, or ""
}

func (b build) variant() string {
	if b.cuda != "" {
		return "cuda"
	}
	return "cpu"
}

func (b build) String() string {
	maker := "Debian's"
	if b.conda {
		maker = "conda-forge's"
	}
	if b.cuda != "" {
		return maker + " CUDA build"
	}
	return maker + " build for CPUs and Vulkan"
}

func (b build) prefix() string {
	name := "debian"
	if b.conda {
		name = condaVersion
	}
	return filepath.Join(home.Cache(), program, name+"-"+b.variant())
}

func (b build) binary() string { return filepath.Join(b.prefix(), "bin", program) }

func (b build) installed() bool {
	_, err := os.Stat(b.binary())
	return err == nil
}

// Packages are the conda-forge specs of llama-server: for a driver that
// supports that version of CUDA, or for CPUs and Vulkan if it is "".
func Packages(cuda string) []string {
	specs := []string{fmt.Sprintf("llama.cpp ==%s %s*", condaVersion, build{cuda: cuda}.variant())}
	if cuda != "" {
		specs = append(specs, "__cuda="+cuda)
	}
	return specs
}

// installer returns the function that fills a folder with this build, or nil if o has none.
func (b build) installer(o Options) func(ctx context.Context, dir string) error {
	switch {
	case b.conda && o.Conda != nil:
		return func(ctx context.Context, dir string) error { return o.Conda(ctx, dir, b.prefix(), Packages(b.cuda)...) }
	case !b.conda && o.Debian != nil:
		return func(ctx context.Context, dir string) error { return o.Debian(ctx, dir, b.prefix(), b.cuda != "") }
	}
	return nil
}

// install builds beside the final folder and renames, so that the folder is whole or absent.
func (b build) install(ctx context.Context, fill func(ctx context.Context, dir string) error) error {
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
	if err := fill(ctx, unfinished); err != nil {
		return err
	}
	if err := errors.Join(home.Give(unfinished), home.Give(lock.Path())); err != nil {
		return err
	}
	return os.Rename(unfinished, b.prefix())
}

// buildsFor lists the builds that could run spec on this machine, the best first.
func buildsFor(ctx context.Context, spec Spec) []build {
	var builds []build
	if spec.Source != Rehearsal && spec.Source != "" { // the rehearsal model is not worth CUDA's download
		builds = findNVIDIA(ctx).builds()
	}
	return append(builds, build{}, build{conda: true})
}

// usersOwn returns the llama-server that the entry names, or else the one on the user's PATH.
func usersOwn(spec Spec) (binary string, ok bool) {
	if spec.Binary != "" {
		return spec.Binary, true
	}
	binary, err := home.LookPath(program)
	return binary, err == nil
}

// Installed returns the llama-server that would run a checked spec, if there is one
// already: the entry's own, the one on the user's PATH, or the one in lab's cache.
func Installed(ctx context.Context, spec Spec) (binary string, ok bool) {
	if binary, ok := usersOwn(spec); ok {
		return binary, true
	}
	best := buildsFor(ctx, spec)[0]
	return best.binary(), best.installed()
}

// Install returns the llama-server for a checked spec. If there is none, it installs Debian's
// with o.Debian, or else conda-forge's with o.Conda. The zero Spec stands for rehearsal.
func Install(ctx context.Context, spec Spec, o Options) (binary string, err error) {
	if binary, ok := usersOwn(spec); ok {
		return binary, nil
	}
	builds := buildsFor(ctx, spec)
	if strings.HasPrefix(o.Earlier.Build, condaBuild) {
		// A faster server would make the rest of a run unlike its first trials.
		earlier := slices.DeleteFunc(slices.Clone(builds), func(b build) bool { return !b.conda })
		builds = append(earlier, build{})
	}
	var failures []error
	for _, b := range builds {
		if fill := b.installer(o); fill != nil && !b.installed() {
			if err := b.install(ctx, fill); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", b, err))
			}
		}
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		if !b.installed() {
			continue
		}
		if len(failures) > 0 {
			o.logf("warning: for llama-server lab uses %s, which may be slower, because it could not install %v", b, errors.Join(failures...))
		}
		return b.binary(), nil
	}
	if len(failures) > 0 {
		return "", hint.With(fmt.Errorf("installing llama-server: %w", errors.Join(failures...)), "or put your own llama-server on PATH")
	}
	next := "put llama.cpp's llama-server on PATH, or let `lab run` install it"
	if runtime.GOOS == "darwin" {
		next = "brew install llama.cpp"
	}
	return "", hint.With(errors.New("llama-server is not installed"), "%s", next)
}

// findBinary resolves a path or a command that the user gave.
func findBinary(typed string) (binary string, err error) {
	if !strings.Contains(typed, "/") {
		binary, err = home.LookPath(typed)
	} else if binary, err = absolute(typed); err == nil {
		binary, err = exec.LookPath(binary)
	}
	if errors.Is(err, os.ErrPermission) {
		err = hint.With(err, "chmod +x %s", hint.Quote(typed))
	}
	if err != nil {
		return "", hint.Usagef("finding the server's binary: %w", err)
	}
	return binary, nil
}
