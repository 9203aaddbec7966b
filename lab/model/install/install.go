// Package install finds llama-server, or puts a build of it that suits the machine into lab's cache.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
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

// Need says which llama-server is wanted. The zero Need is met by one for CPUs.
type Need struct {
	Binary  string // the user's choice, if any
	GPU     bool   // the model is worth a build for the machine's NVIDIA cards
	Earlier string // the build_info of the server with which a resumed run began
}

// Sources fill the folder dir with a build, for use at the path prefix. The zero value installs nothing.
type Sources struct {
	debian func(ctx context.Context, dir, prefix string, cuda bool) error
	conda  func(ctx context.Context, dir, prefix string, specs ...string) (resolved map[string]string, err error)
}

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

// packages are the conda-forge specs of this build.
func (b build) packages() []string {
	specs := []string{fmt.Sprintf("llama.cpp ==%s %s*", condaVersion, b.variant())}
	if b.cuda != "" {
		specs = append(specs, "__cuda="+b.cuda)
	}
	return specs
}

// fill puts this build into dir, for use at the path prefix.
func (b build) fill(ctx context.Context, from Sources, dir, prefix string) error {
	if !b.conda {
		return from.debian(ctx, dir, prefix, b.cuda != "")
	}
	_, err := from.conda(ctx, dir, prefix, b.packages()...)
	return err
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
	if err := b.fill(ctx, from, unfinished, b.prefix()); err != nil {
		return err
	}
	if err := errors.Join(home.Give(unfinished), home.Give(lock.Path())); err != nil {
		return err
	}
	return os.Rename(unfinished, b.prefix())
}

// buildsFor lists the builds that could meet need on this machine, the best first.
func buildsFor(ctx context.Context, need Need) []build {
	var builds []build
	if need.GPU {
		builds = findNVIDIA(ctx).builds()
	}
	return append(builds, build{}, build{conda: true})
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
	best := buildsFor(ctx, need)[0]
	return best.binary(), best.installed()
}

// Server returns the llama-server for need. If there is none, it installs Debian's, or else conda-forge's.
func Server(ctx context.Context, need Need, from Sources, log io.Writer) (binary string, err error) {
	if binary, ok := usersOwn(need); ok {
		return binary, nil
	}
	builds := buildsFor(ctx, need)
	if strings.HasPrefix(need.Earlier, condaBuild) {
		// A faster server would make the rest of a run unlike its first trials.
		earlier := slices.DeleteFunc(slices.Clone(builds), func(b build) bool { return !b.conda })
		builds = append(earlier, build{})
	}
	var failures []error
	for _, b := range builds {
		if from.debian != nil && !b.installed() {
			if err := b.install(ctx, from); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", b, err))
			}
		}
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		if !b.installed() {
			continue
		}
		if len(failures) > 0 && log != nil {
			fmt.Fprintf(log, "warning: for llama-server lab uses %s, which may be slower, because it could not install %v\n", b, errors.Join(failures...))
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

// What the CUDA builds need. Each version has one digit after its point, so it compares as a number.
const (
	oldestCard   = 5.0 // the compute capability at which CUDA 12 starts
	oldestCard13 = 7.5 // and at which CUDA 13 starts, though a driver may report 13 beside an older card
	newestCUDA12 = 12.9
	oldestCUDA   = 12.0 // no build is made for an older driver

	oldestDebianCUDA = 12.4 // Debian's build is made with this version, and the driver compiles parts of it
)

// nvidia is what nvidia-smi says of this machine. A field is 0 if it does not say.
type nvidia struct {
	cuda       float64 // the newest version that the driver supports
	capability float64 // the compute capability of the oldest card
}

var cudaVersion = regexp.MustCompile(`CUDA (?:UMD )?Version: *(\d+\.\d+)`)

// HasNVIDIA reports whether this machine has NVIDIA's driver.
func HasNVIDIA(ctx context.Context) bool { return findNVIDIA(ctx).cuda > 0 }

func findNVIDIA(ctx context.Context) nvidia {
	var n nvidia
	summary, _ := exec.CommandContext(ctx, "nvidia-smi").Output() // no driver, no output
	match := cudaVersion.FindSubmatch(summary)
	if match == nil {
		return n
	}
	n.cuda, _ = strconv.ParseFloat(string(match[1]), 64) // the pattern admits only numbers
	cards, _ := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").Output()
	for line := range strings.Lines(string(cards)) {
		capability, err := strconv.ParseFloat(strings.TrimSpace(line), 64)
		if err == nil && (n.capability == 0 || capability < n.capability) {
			n.capability = capability
		}
	}
	return n
}

// builds lists the CUDA builds that can drive every card, the best first.
func (n nvidia) builds() []build {
	if n.cuda < oldestCUDA || n.capability != 0 && n.capability < oldestCard {
		return nil
	}
	usable := n.cuda
	if n.capability < oldestCard13 {
		usable = min(usable, newestCUDA12)
	}
	version := strconv.FormatFloat(usable, 'f', 1, 64)
	if n.cuda < oldestDebianCUDA {
		return []build{{conda: true, cuda: version}}
	}
	return []build{{cuda: version}, {conda: true, cuda: version}}
}
