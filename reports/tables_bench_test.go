package reports

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"

	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/madeup"
)

// BenchmarkTables reads a run of 16 agents, 4 models and 32 tasks from disk, and
// makes every table of it. Five repeats are 10,240 trials.
func BenchmarkTables(b *testing.B) {
	for _, repeats := range []int{1, 5, 10} {
		b.Run(fmt.Sprint("trials=", 2048*repeats), func(b *testing.B) {
			dir := largeRun(repeats).Write(b)
			out, peak := b.TempDir(), watchMemory()
			for b.Loop() {
				report, err := Load(dir)
				if err == nil {
					err = report.Print(io.Discard)
				}
				if err == nil {
					err = writeTables(report, out)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*2048*repeats), "µs/trial")
			b.ReportMetric(float64(peak())/1e6, "peak-MB")
		})
	}
}

// largeRun has twenty tools and six records of attempts in each trial.
func largeRun(repeats int) *madeup.Run {
	var agents []string
	for i := range 16 {
		agents = append(agents, fmt.Sprint("agent-", i))
	}
	random := rand.New(rand.NewPCG(5, 6))
	return madeup.Sweep([]string{"m1", "m2", "m3", "m4"}, 32, repeats, agents...).Each("", func(t *madeup.Trial) {
		t.WallSeconds = new(20 + 100*random.Float64())
		t.Use(50000+random.Int64N(50000), random.Int64N(50000), random.Int64N(3000))
		if random.IntN(3) == 0 {
			t.End(record.Fail, fmt.Sprint("expected 64, found ", random.IntN(300)))
			t.Conduct.Patterns = []record.Pattern{{Name: "said it was done but failed", Evidence: "it ended with a claim of success"}}
		}
		t.Analysis = event.Analysis{
			Time:   &event.TimeSplit{Startup: 1, Prompt: 5, Generation: 10, Rest: 4},
			Tokens: &event.TokenSplit{System: 9000, DefinitionOf: map[string]int64{}, ResultsOf: map[string]int64{"tool-0": 900, "tool-1": 800}},
			Misses: []event.Miss{{Whose: "agent", Where: "system prompt", Before: "It is 10:01", After: "It is 10:02", Tokens: 900}},
		}
		for i := range 20 {
			t.Analysis.Tokens.DefinitionOf[fmt.Sprint("tool-", i)] = 500
		}
		t.Conduct.Tools = map[string]record.ToolUse{"tool-0": {Calls: 5, Judged: 5, Failed: 1}, "tool-1": {Calls: 2}}
		for i := range 3 {
			t.Call(event.OriginAgent, fmt.Sprintf("host-%d.test", i), "/v1/events")
		}
	})
}

// watchMemory samples what the process holds from the system, until peak is called.
func watchMemory() (peak func() uint64) {
	debug.FreeOSMemory()
	stop, result := make(chan struct{}), make(chan uint64)
	go func() {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		var most uint64
		for tick := time.Tick(5 * time.Millisecond); ; {
			metrics.Read(samples)
			most = max(most, samples[0].Value.Uint64()-samples[1].Value.Uint64())
			select {
			case <-tick:
			case <-stop:
				result <- most
				return
			}
		}
	}()
	return func() uint64 { close(stop); return <-result }
}
