package model

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lab/lab/model/internal/rehearsal"
	"lab/lab/record"
)

// The logs in this file were not recorded on a GPU. They are written with the format strings of
// llama.cpp's source (src/llama*.cpp and common/fit.cpp), and their sizes are made up.

func logLine(format string, args ...any) string {
	return "0.00.104.398 I " + fmt.Sprintf(format, args...) + "\n"
}

func usingDevice(id, name string) string {
	return logLine("llama_prepare_model_devices: using device %s (%s) (%s) - %d MiB free", id, name, "0000:01:00.0", 23863)
}

func overflowing(id string, layers, partial int) string {
	return logLine("common_params_fit_impl:   - %s (%s): %2d layers (%2d overflowing), %6d MiB used, %6d MiB free", id, rtx, layers, partial, 22800, 1063)
}

func offloaded(layers, of int) string {
	return logLine("load_tensors: offloaded %d/%d layers to GPU", layers, of)
}

func weightsOn(name string, mib float64) string {
	return logLine("load_tensors: %12s model buffer size = %8.2f MiB", name, mib)
}

func bufferOn(name, use string, mib float64) string {
	function := map[string]string{"KV": "llama_kv_cache", "RS": "llama_memory_recurrent", "compute": "sched_reserve", " output": "llama_context"}[use]
	return logLine("%s: %10s %s buffer size = %8.2f MiB", function, name, use, mib)
}

const rtx = "NVIDIA GeForce RTX 3090"

var (
	fitTook    = logLine("common_fit_params: fitting params to free memory took %.2f seconds", 0.42)
	newContext = logLine("llama_context: constructing llama_context")
	loadEnds   = logLine("srv  llama_server: model loaded")
	firstCard  = usingDevice("CUDA0", rtx)
	bothCards  = firstCard + usingDevice("CUDA1", rtx)
)

// oneCard is the log of a hybrid model of 65 layers.
func oneCard(layers int) string {
	return fitTook + firstCard + offloaded(layers, 65) + weightsOn("CPU_Mapped", 682) + weightsOn("CUDA0", 17402) + newContext +
		bufferOn("CUDA_Host", " output", 4) + bufferOn("CUDA0", "KV", 2720) + bufferOn("CUDA0", "RS", 598) +
		bufferOn("CUDA0", "compute", 650) + bufferOn("CUDA_Host", "compute", 180)
}

func readLog(text string) loadLog {
	log := newTail()
	for piece := range slices.Chunk([]byte(text+loadEnds), 37) { // a pipe cuts lines anywhere
		_, _ = log.Write(piece)
	}
	return log.load
}

func TestPlacementFromLoadLogs(t *testing.T) {
	const one, two = rtx + " (CUDA0)", rtx + " (CUDA0), " + rtx + " (CUDA1)"
	type mib = map[string]int64
	split := offloaded(49, 49) + weightsOn("CPU_Mapped", 300) + weightsOn("CUDA0", 9000) + weightsOn("CUDA1", 8000) + newContext +
		bufferOn("CUDA0", "KV", 500) + bufferOn("CUDA1", "KV", 400)
	splitMemory := mib{"CPU": 300, "CUDA0": 9500, "CUDA1": 8400}
	for _, c := range []struct {
		name, log, backend string
		cpuLayers          int
		memory             mib
	}{
		{"one card", oneCard(65), one, 0, mib{"CPU": 866, "CUDA0": 21370}},
		{"a model that does not fit", oneCard(58), one, 7, mib{"CPU": 866, "CUDA0": 21370}},
		{"simulated loads come first", strings.TrimPrefix(oneCard(3), fitTook) + oneCard(65), one, 0, mib{"CPU": 866, "CUDA0": 21370}},
		{"the compute buffer is reserved again", oneCard(65) + bufferOn("CUDA0", "compute", 700), one, 0, mib{"CPU": 866, "CUDA0": 21420}},
		{
			"a draft model follows",
			oneCard(65) + fitTook + firstCard + offloaded(2, 25) + weightsOn("CUDA0", 100) + newContext + bufferOn("CUDA0", "compute", 30),
			one, 0, mib{"CPU": 866, "CUDA0": 21500},
		},
		{"two cards", fitTook + bothCards + split, two, 0, splitMemory},
		{"the second card stays empty", fitTook + bothCards + offloaded(9, 9) + weightsOn("CUDA0", 90), one, 0, mib{"CUDA0": 90}},
		{
			"experts on the CPU",
			overflowing("CUDA0", 49, 17) + fitTook + firstCard + offloaded(49, 49) + weightsOn("CUDA_Host", 6000) + weightsOn("CUDA0", 20000),
			one, 17, mib{"CPU": 6000, "CUDA0": 20000},
		},
		{"a layer of experts spans two cards", overflowing("CUDA0", 25, 1) + overflowing("CUDA1", 24, 0) + fitTook + bothCards + split, two, 0, splitMemory},
		{"experts overflow two cards", overflowing("CUDA0", 15, 1) + overflowing("CUDA1", 34, 20) + fitTook + bothCards + split, two, 20, splitMemory},
		{"no layer fits", fitTook + firstCard + offloaded(0, 65) + weightsOn("CPU_Mapped", 18000), "CPU", 65, mib{"CPU": 18000}},
		{
			"Vulkan",
			usingDevice("Vulkan0", "Radeon RX 7900 XTX (RADV NAVI31)") + offloaded(9, 9) + weightsOn("Vulkan0", 90) + weightsOn("Vulkan_Host", 5),
			"Radeon RX 7900 XTX (RADV NAVI31) (Vulkan0)", 0, mib{"CPU": 5, "Vulkan0": 90},
		},
		{
			"Metal", usingDevice("MTL0", "Apple M4") + offloaded(9, 9) + weightsOn("MTL0_Mapped", 90) + newContext + bufferOn("MTL0", "KV", 10),
			"Apple M4 (MTL0)", 0, mib{"MTL0": 100},
		},
		{"a silent log", "", "", 0, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := &Server{process: &process{loaded: readLog(c.log)}}
			s.notePlacement(t.Context())
			f := s.Facts()
			if f.Backend != c.backend || f.CPULayers != c.cpuLayers {
				t.Errorf("on %q with %d layers on the CPU; want %q and %d", f.Backend, f.CPULayers, c.backend, c.cpuLayers)
			}
			if !maps.EqualFunc(f.Memory, c.memory, func(bytes, mib int64) bool { return bytes == mib<<20 }) || (f.Memory == nil) != (c.memory == nil) {
				t.Errorf("bytes: %v; want in MiB: %v", f.Memory, c.memory)
			}
			if warns := c.cpuLayers > 0 || c.backend == ""; warns != (len(f.Warnings) > 0) {
				t.Errorf("warnings: %q", f.Warnings)
			}
		})
	}
}

func FuzzLoadLog(f *testing.F) {
	f.Add(overflowing("CUDA0", 49, 17) + oneCard(58))
	f.Fuzz(func(t *testing.T, text string) {
		log := readLog(text)
		if n := log.cpuLayers(); n < 0 || n > log.weights.layers {
			t.Errorf("%d of %d layers on the CPU", n, log.weights.layers)
		}
		if (log.backend() == "") != (log.memory() == nil) {
			t.Errorf("on %q with %v", log.backend(), log.memory())
		}
	})
}

func TestMemoryFromARealLog(t *testing.T) {
	// One layer keeps 16 keys and 16 values of two bytes for each token.
	s := openServer(t, Spec{}, Options{})
	log, cache := s.process.loaded, int64(0)
	for _, b := range log.buffers {
		if b.use == "KV" {
			cache += b.bytes
		}
	}
	if memory := s.Facts().Memory; cache < rehearsal.Context*64 || len(memory) != 1 || memory["CPU"] <= cache {
		t.Errorf("%v from %+v", memory, log.buffers)
	}
}

// The server is real, but a script prints a card's log in place of the server's own.
func TestRetryWithASmallerCache(t *testing.T) {
	builtIn := Spec{Name: "qwen-27b", Source: catalogue["qwen-27b"]}
	entry := builtIn
	entry.Dir = "."
	for _, c := range []struct {
		name         string
		spec         Spec
		earlier      record.Model
		usual, small int // the layers that fit; with 0 the server fails
		loads        string
	}{
		{"it fits", builtIn, record.Model{}, 65, 65, "usual"},
		{"it then fits", builtIn, record.Model{}, 58, 65, "usual small"},
		{"more of it fits", builtIn, record.Model{}, 30, 34, "usual small"},
		{"it does not help", builtIn, record.Model{}, 58, 58, "usual small usual"},
		{"the server fails with it", builtIn, record.Model{}, 58, 0, "usual small usual"},
		{"an entry is left alone", entry, record.Model{}, 58, 65, "usual"},
		{"a run that had it resumes", builtIn, record.Model{Server: "llama-server", Flags: smallCache}, 65, 65, "small"},
		{"a run without it resumes", builtIn, record.Model{Server: "llama-server"}, 58, 65, "usual"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			files := map[string]string{
				"model.gguf": string(rehearsal.GGUF(smallCache...)), "usual": oneCard(c.usual) + loadEnds,
				"server": fmt.Sprintf(`#!/bin/sh
cd %q
case "$*" in *q8_0*) log=small;; *) log=usual;; esac
echo $log >>loads
cat $log && exec %q "$@" --device none -t 1 -c 512 >/dev/null 2>&1
`, dir, realBinary(t)),
			}
			if c.small > 0 {
				files["small"] = oneCard(c.small) + loadEnds
			}
			for name, text := range files {
				if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755); err != nil {
					t.Fatal(err)
				}
			}
			p := &process{binary: filepath.Join(dir, "server"), model: []string{"--model", "model.gguf"}, env: serverEnv(), client: newClient(nil, "")}
			t.Cleanup(p.stop)
			s := &Server{spec: c.spec, options: Options{Earlier: c.earlier}}
			if err := s.startFitted(t.Context(), p); err != nil {
				t.Fatal(err)
			}
			loads, _ := os.ReadFile(filepath.Join(dir, "loads"))
			small := strings.HasSuffix(c.loads, "small")
			if got := strings.Join(strings.Fields(string(loads)), " "); got != c.loads || small != slices.Equal(p.flags, smallCache) {
				t.Errorf("loaded %q, and kept the flags %q; want %q", got, p.flags, c.loads)
			}
			if said := strings.Contains(warnings(s), "lab chose an 8-bit KV cache"); said != (c.loads == "usual small") {
				t.Errorf("warnings: %q", warnings(s))
			}
		})
	}
}
