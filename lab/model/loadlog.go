package model

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// loadLog is what llama-server logs while it loads a model. It is the only place
// where the server says which devices it really uses.
type loadLog struct {
	configFiles []string
	overflowing int // layers that --fit left partly on the CPU, as it does with a mixture of experts
	weights     placement
	finished    bool
}

// placement is where the server put a model's weights.
type placement struct {
	devices   []device
	buffers   []string // their names, such as CUDA0 or CPU_Mapped
	offloaded int
	layers    int
	complete  bool // what follows in the log is about another model, such as a draft model
}

type device struct{ id, name string }

var (
	configLine   = regexp.MustCompile(`using config file: (.+)`)
	overflowLine = regexp.MustCompile(`layers \( *(\d{1,6}) overflowing\)`)
	deviceLine   = regexp.MustCompile(`: using device (\S+) \((.+?)\)(?: \((?:unknown id|\S+)\))? - \d+ MiB free`)
	offloadLine  = regexp.MustCompile(`offloaded (\d{1,6})/(\d{1,6}) layers to GPU`)
	bufferLine   = regexp.MustCompile(`(\S+) model buffer size =`)
	finishedLine = regexp.MustCompile(`: model loaded\s*$`)
)

// read takes in one line of the log.
func (l *loadLog) read(line string) {
	w := &l.weights
	if m := configLine.FindStringSubmatch(line); m != nil && !slices.Contains(l.configFiles, m[1]) {
		l.configFiles = append(l.configFiles, m[1])
	}
	if m := overflowLine.FindStringSubmatch(line); m != nil {
		l.overflowing += number(m[1])
	}
	switch {
	case finishedLine.MatchString(line):
		l.finished = true
	case strings.Contains(line, "fitting params to free memory took"):
		*w = placement{} // at the highest verbosity, --fit has logged loads that it only simulated
	case strings.Contains(line, "constructing llama_context"):
		w.complete = true
	}
	if w.complete {
		return
	}
	if m := deviceLine.FindStringSubmatch(line); m != nil {
		w.devices = append(w.devices, device{id: m[1], name: m[2]})
	}
	if m := offloadLine.FindStringSubmatch(line); m != nil {
		w.offloaded = number(m[1])
		w.layers = number(m[2])
	}
	if m := bufferLine.FindStringSubmatch(line); m != nil {
		w.buffers = append(w.buffers, m[1])
	}
}

func number(digits string) int {
	n, _ := strconv.Atoi(digits) // the patterns admit only short numbers
	return n
}

// gpus returns the devices that hold a part of the model.
func (l *loadLog) gpus() []device {
	w := l.weights
	if w.offloaded == 0 {
		return nil
	}
	holding := slices.DeleteFunc(slices.Clone(w.devices), func(d device) bool {
		return !slices.ContainsFunc(w.buffers, func(buffer string) bool { return strings.HasPrefix(buffer+"_", d.id+"_") })
	})
	if len(holding) == 0 {
		return w.devices // this back end names its buffers in another way
	}
	return holding
}

// backend names the GPUs in use, or the CPU. It is "" if the log does not tell.
func (l *loadLog) backend() string {
	if len(l.weights.buffers) == 0 {
		return ""
	}
	var names []string
	for _, d := range l.gpus() {
		names = append(names, fmt.Sprintf("%s (%s)", d.name, d.id))
	}
	if len(names) == 0 {
		return cpuBackend
	}
	return strings.Join(names, ", ")
}

// cpuLayers counts the layers that are wholly or partly on the CPU although the server has a GPU.
func (l *loadLog) cpuLayers() int {
	w := l.weights
	if len(w.devices) == 0 {
		return 0
	}
	return min(max(w.layers-w.offloaded, 0)+l.overflowing, w.layers)
}
