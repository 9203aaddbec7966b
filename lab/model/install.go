package model

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"lab/internal/hint"
	"lab/internal/home"
)

const (
	program = "llama-server"
	// pinnedBuild is the llama.cpp that lab installs for users who have none.
	pinnedBuild = "9222"
)

// build is one of conda-forge's variants of llama.cpp. The one for CPUs also drives GPUs through Vulkan.
type build struct {
	cuda string // the CUDA version that the driver supports, or ""
}

func (b build) variant() string {
	if b.cuda != "" {
		return "cuda"
	}
	return "cpu"
}

func (b build) prefix() string {
	return filepath.Join(home.Cache(), program, pinnedBuild+"-"+b.variant())
}

func (b build) binary() string { return filepath.Join(b.prefix(), "bin", program) }

func (b build) installed() bool {
	_, err := os.Stat(b.binary())
	return err == nil
}

// Packages are the conda-forge specs of the llama-server that lab installs: for
// a driver that supports that version of CUDA, or for CPUs and Vulkan if it is "".
func Packages(cuda string) []string {
	specs := []string{fmt.Sprintf("llama.cpp ==%s %s*", pinnedBuild, build{cuda}.variant())}
	if cuda != "" {
		specs = append(specs, "__cuda="+cuda)
	}
	return specs
}

// install builds beside the final folder and renames, so that the folder is whole or absent.
func (b build) install(ctx context.Context, o Options) error {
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
	if err := o.Conda(ctx, unfinished, b.prefix(), Packages(b.cuda)...); err != nil {
		return err
	}
	if err := errors.Join(home.Give(unfinished), home.Give(lock.Path())); err != nil {
		return err
	}
	return os.Rename(unfinished, b.prefix())
}

var cudaVersion = regexp.MustCompile(`CUDA (?:UMD )?Version: *(\d+\.\d+)`)

// buildFor chooses the CUDA build where there is an NVIDIA driver, and the model is worth its size.
func buildFor(ctx context.Context, spec Spec) build {
	if spec.Source == Rehearsal || spec.Source == "" {
		return build{}
	}
	out, _ := exec.CommandContext(ctx, "nvidia-smi").Output() // no driver, no output
	if m := cudaVersion.FindSubmatch(out); m != nil {
		return build{cuda: string(m[1])}
	}
	return build{}
}

// Installed returns the llama-server that would run a checked spec, if there is one
// already: the entry's own, the one on the user's PATH, or the one in lab's cache.
func Installed(ctx context.Context, spec Spec) (binary string, ok bool) {
	if spec.Binary != "" {
		return spec.Binary, true
	}
	if binary, err := home.LookPath(program); err == nil {
		return binary, true
	}
	b := buildFor(ctx, spec)
	return b.binary(), b.installed()
}

// Install returns the llama-server for a checked spec. If there is none, it
// installs conda-forge's with o.Conda. The zero Spec stands for rehearsal.
func Install(ctx context.Context, spec Spec, o Options) (binary string, err error) {
	if binary, ok := Installed(ctx, spec); ok {
		return binary, nil
	}
	if o.Conda == nil {
		next := "put llama.cpp's llama-server on PATH, or let `lab run` install it"
		if runtime.GOOS == "darwin" {
			next = "brew install llama.cpp"
		}
		return "", hint.With(errors.New("llama-server is not installed"), "%s", next)
	}
	b := buildFor(ctx, spec)
	err = b.install(ctx, o)
	if err != nil && b.cuda != "" && ctx.Err() == nil {
		o.logf("warning: the CUDA build of llama.cpp could not be installed, so lab uses the one for CPUs and Vulkan: %v", err)
		b = build{}
		err = b.install(ctx, o)
	}
	if err != nil {
		return "", hint.With(fmt.Errorf("installing llama-server: %w", err), "or put your own llama-server on PATH")
	}
	return b.binary(), nil
}

// findBinary resolves a path or a command that the user gave.
func findBinary(typed string) (binary string, err error) {
	if !strings.Contains(typed, "/") {
		binary, err = home.LookPath(typed)
	} else if binary, err = absolute(typed); err == nil {
		binary, err = exec.LookPath(binary)
	}
	if errors.Is(err, os.ErrPermission) {
		err = hint.With(err, "chmod +x %s", typed)
	}
	if err != nil {
		return "", hint.Usagef("finding the server's binary: %w", err)
	}
	return binary, nil
}
