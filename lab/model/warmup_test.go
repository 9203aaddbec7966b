package model

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"lab/lab/model/internal/rehearsal"
)

func TestStartShowsItsSteps(t *testing.T) {
	var log strings.Builder
	spec := Spec{Source: modelFile(t, t.TempDir(), "toy.gguf"), Context: 4096, Flags: []string{"-t 1 --device none"}}
	openServer(t, spec, Options{Log: &log, Timeout: time.Nanosecond})
	rest := log.String()
	for _, step := range []string{"loading toy", "warming up", "timing", "typical first prompt", "proving", "tool call", "reads"} {
		var found bool
		if _, rest, found = strings.Cut(rest, step); !found {
			t.Fatalf("%q is missing or too early in:\n%s", step, &log)
		}
	}
	if n := strings.Count(log.String(), "typical first prompt"); n != 1 {
		t.Errorf("warned %d times", n)
	}

	log.Reset()
	openServer(t, Spec{}, Options{Log: &log})
	if strings.Count(log.String(), "\n") != 1 {
		t.Errorf("the rehearsal model's start is more than a line:\n%s", &log)
	}
}

// paced stands in for hardware that tests do not have. It counts a word as a token, and keeps the time that it would take.
type paced struct {
	driver
	reads, writes float64
	compiles      float64 // seconds that the first request takes on top
	forgets       bool

	last    string
	batches []int
	seconds float64
}

func (p *paced) probe(_ context.Context, prompt string, tokens int) (sample, error) {
	words := func(text string) int { return strings.Count(text, " ") + strings.Count(text, "\n") }
	cached := 0
	if strings.HasPrefix(prompt, p.last) && !p.forgets {
		cached = words(p.last)
	}
	batch := words(prompt) - cached
	reading := float64(batch)/p.reads + p.compiles
	p.last, p.compiles, p.batches = prompt, 0, append(p.batches, batch)
	p.seconds += reading + float64(tokens)/p.writes
	return sample{cached: new(int64(cached)), promptPerSecond: rate(float64(batch), reading), outputPerSecond: &p.writes}, nil
}

func TestWarmUpFollowsTheHardware(t *testing.T) {
	trial := []int{longWords, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512}
	for _, c := range []struct {
		name, backend string
		hardware      paced
		most          float64 // seconds
		kernels       bool
	}{
		{"a card that compiles", "RTX 5090", paced{reads: 1000, writes: 50, compiles: 90}, 105, true},
		{"an attached card", "", paced{reads: 1000, writes: 50}, 15, true},
		{"a server that reuses nothing", "", paced{reads: 1000, writes: 50, forgets: true}, 25, false},
		{"a quick CPU", cpuBackend, paced{reads: 400, writes: 20}, 3, false},
		{"an attached CPU", "", paced{reads: 30, writes: 10}, 60, false},
		{"a very slow CPU", cpuBackend, paced{reads: 2.9, writes: 1}, 45, false},
	} {
		var about description
		var p proof
		about.Backend = c.backend
		d := &c.hardware
		if err := warm(t.Context(), d, about, &p); err != nil {
			t.Fatal(err)
		}
		if speed := *p.speed.promptPerSecond; d.seconds > c.most || speed < d.reads*0.99 || speed > d.reads*1.01 {
			t.Errorf("%s: took %.0f s, and measured %.1f tokens/s", c.name, d.seconds, speed)
		}
		if !c.kernels {
			continue
		}
		if !slices.Equal(d.batches[2:len(d.batches)-1], trial) {
			t.Errorf("%s: read batches of %v", c.name, d.batches)
		}
		reload := func(context.Context) error { d.batches = nil; return nil }
		if err := thenWarm(reload, d, about, p.speed)(t.Context()); err != nil || !slices.Equal(d.batches, trial) {
			t.Errorf("%s: after a restart, read batches of %v: %v", c.name, d.batches, err)
		}
	}
}

func TestRehearsalModelForEachCacheType(t *testing.T) {
	const released = "819a81a22c49ae2bd61ee4e600add1d90f6e0d70eb10682c6d3ce3abf4155441"
	if sum := fmt.Sprintf("%x", sha256.Sum256(rehearsal.GGUF("-ctk", "f16", "-fa", "on"))); sum != released {
		t.Errorf("the usual model's digest is now %s, so released runs would not resume", sum)
	}
	for _, text := range []string{"-ctk q8_0 -ctv q8_0", "--cache-type-v q4_0", "-ctk iq4_nl"} {
		flags, file := strings.Fields(text+" -fa on -t 1 --device none"), filepath.Join(t.TempDir(), "wide.gguf")
		if err := os.WriteFile(file, rehearsal.GGUF(flags...), 0o644); err != nil {
			t.Fatal(err)
		}
		s := openServer(t, Spec{Source: file, Context: 4096, Flags: flags}, Options{})
		reply, err := s.client.post(t.Context(), "/completion", object{"prompt": "go\n"})
		if err != nil || reply.Get("content").Str != "Done." || !s.Facts().ColdCache {
			t.Errorf("%s: %v: said %q, and warned of %q", text, err, reply.Get("content").Str, warnings(s))
		}
	}
}
