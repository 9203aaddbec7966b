//go:build linux

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"lab/lab/model/modeltest"
	"lab/sandbox"
)

// The benchmarks here each do a fixed amount of work: run them with -benchtime 1x.

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// idle is an agent that does nothing, on an attached server.
func (b bench) idle(repeats int, progress func(Progress)) setup {
	return setup{
		Agents:  []string{b.write("idle/profile.toml", "name = 'idle'\ncommand = ['true']")},
		Servers: []string{modeltest.Start(b).Upstream().URL.String()}, Repeats: repeats, Progress: progress,
	}
}

// ctrRun is the mean time of "ctr run --rm" for the program true in lab's image,
// on a containerd of the benchmark's own. Like lab's, its state is in memory.
func ctrRun(b *testing.B, runs int) time.Duration {
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	sb, err := sandbox.Open(b.Context(), sandbox.Options{})
	must(err)
	defer sb.Close()
	image, err := sb.DefaultImage(b.Context())
	must(err)
	sockets, _ := filepath.Glob("/run/containerd/lab-*/containerd.sock")
	began := time.Now()
	for i := range runs {
		out, err := exec.Command("ctr", "--address", sockets[0], "run", "--rm", "--read-only", "--rootfs", image.Dir, fmt.Sprint("baseline", i), "/bin/true").CombinedOutput()
		if err != nil {
			b.Fatalf("ctr: %v\n%s", err, out)
		}
	}
	return time.Since(began) / time.Duration(runs)
}

// BenchmarkWholeTrial sets 50 trials, grading and recording included, beside ctr.
func BenchmarkWholeTrial(b *testing.B) {
	const trials = 50
	bench := newBench(b)
	var ends []time.Time
	opts := bench.idle(trials+1, func(p Progress) {
		if p.Finished != nil {
			ends = append(ends, time.Now())
		}
	})
	before := ctrRun(b, trials/2)
	bench.run(opts)
	baseline, each := (before+ctrRun(b, trials/2))/2, ends[trials].Sub(ends[0])/trials
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(each), "ms/trial")
	b.ReportMetric(milliseconds(baseline), "ms/ctr-run")
	b.ReportMetric(float64(each)/float64(baseline), "ratio")
}

// BenchmarkClock is how far the time reported for "sleep 1" is from a second,
// beside the same for a plain child process.
func BenchmarkClock(b *testing.B) {
	bench := newBench(b)
	opts := bench.idle(15, nil)
	opts.Agents = []string{bench.write("sleeper/profile.toml", "name = 'sleeper'\ncommand = ['sleep', '1']")}
	_, trials := bench.run(opts)
	var excess []float64
	for _, t := range trials {
		excess = append(excess, (*t.WallSeconds-1)*1000)
	}
	slices.Sort(excess)
	began := time.Now()
	if err := exec.Command("sleep", "1").Run(); err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(time.Since(began)-time.Second), "ms-over/unjailed")
	b.ReportMetric(excess[len(excess)/2], "ms-over/median")
	b.ReportMetric(excess[len(excess)-1], "ms-over/worst")
}

// BenchmarkThousandTrials compares the controller at trial 100 and at trial 1,000,
// each time as an agent starts. The agent calls the model and tries to go online.
func BenchmarkThousandTrials(b *testing.B) {
	bench := newBench(b)
	resident := func(field string) float64 {
		kilobytes, _ := strconv.ParseFloat(setting("/proc/self/status", field+`:\s*(\d+)`), 64)
		return kilobytes * 1024 / 1e6
	}
	opts := bench.idle(1000, func(p Progress) {
		if n := p.Done + 1; p.Finished == nil && (n == 100 || n == 1000) {
			descriptors, _ := os.ReadDir("/proc/self/fd")
			b.ReportMetric(resident("VmRSS"), fmt.Sprint("MB@", n))
			b.ReportMetric(float64(len(descriptors)), fmt.Sprint("descriptors@", n))
			b.ReportMetric(float64(runtime.NumGoroutine()), fmt.Sprint("goroutines@", n))
		}
	})
	opts.Agents = []string{bench.agent("caller", askModel+"; curl -s https://home.test/")}
	if _, err := start(b.Context(), bench.options(opts)); err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(resident("VmHWM"), "MB-peak")
}
