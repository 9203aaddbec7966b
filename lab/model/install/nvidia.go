package install

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// What Debian's CUDA build needs.
const (
	// OldestCUDA is the version that it is made with. The driver compiles parts of it, so it must be as new.
	OldestCUDA = "12.4"
	oldestCard = 5.0 // the compute capability at which CUDA 12 starts
)

// wslSMI is where WSL2 keeps nvidia-smi. That folder is not on the PATH of sudo or ssh.
var wslSMI = "/usr/lib/wsl/lib/nvidia-smi"

// nvidia is what nvidia-smi says of this machine. A field is zero if it does not say.
type nvidia struct {
	cuda       string  // the newest version that the driver supports
	capability float64 // the compute capability of the oldest card
}

var cudaVersion = regexp.MustCompile(`CUDA (?:UMD )?Version: *(\d+\.\d+)`)

// HasNVIDIA reports whether this machine has NVIDIA's driver.
func HasNVIDIA(ctx context.Context) bool { return findNVIDIA(ctx).cuda != "" }

func findNVIDIA(ctx context.Context) nvidia {
	smi, err := exec.LookPath("nvidia-smi")
	if err != nil {
		smi = wslSMI
	}
	summary, _ := exec.CommandContext(ctx, smi).Output() // no driver, no output
	match := cudaVersion.FindSubmatch(summary)
	if match == nil {
		return nvidia{}
	}
	n := nvidia{cuda: string(match[1])}
	cards, _ := exec.CommandContext(ctx, smi, "--query-gpu=compute_cap", "--format=csv,noheader").Output()
	for line := range strings.Lines(string(cards)) {
		capability, err := strconv.ParseFloat(strings.TrimSpace(line), 64)
		if err == nil && (n.capability == 0 || capability < n.capability) {
			n.capability = capability
		}
	}
	return n
}

// runsCUDABuild reports whether the CUDA build can drive every card.
func (n nvidia) runsCUDABuild() bool {
	return DriverSuffices(n.cuda) && (n.capability == 0 || n.capability >= oldestCard)
}

// DriverSuffices reports whether a driver for that version of CUDA, such as "12.8", can run the CUDA build.
func DriverSuffices(cuda string) bool {
	numbers := func(version string) []int {
		var major, minor int
		_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor) // no version is 0.0
		return []int{major, minor}
	}
	return slices.Compare(numbers(cuda), numbers(OldestCUDA)) >= 0
}
