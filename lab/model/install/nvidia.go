package install

import (
	"context"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
)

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
