package model

import (
	"context"
	"os"
	"slices"
	"strings"

	"lab/lab/model/install"
)

const cpuBackend = "CPU"

// smallCache halves the memory of the KV cache, which changes a model's output very little.
var smallCache = []string{"--cache-type-k", "q8_0", "--cache-type-v", "q8_0"}

// adjustable reports whether lab may choose the settings of a checked spec. That is so
// only for a built-in name given by itself, since a sweep depends on the settings of its entries.
func adjustable(spec Spec) bool {
	return spec.Dir == "" && len(spec.Flags) == 0 && catalogue[spec.Name] == spec.Source
}

// startFitted starts our own server. llama-server works out how many layers fit on the GPU.
// If some do not, and lab may choose the settings, it asks again with a smaller KV cache.
func (s *Server) startFitted(ctx context.Context, p *process) error {
	if !adjustable(s.spec) {
		return p.start(ctx, s.options)
	}
	usual := p.flags
	smaller := slices.Concat(usual, smallCache)
	if s.options.resumes() {
		if slices.Contains(s.options.Earlier.Flags, smallCache[0]) {
			p.flags = smaller
		}
		return p.start(ctx, s.options)
	}
	if err := p.start(ctx, s.options); err != nil || p.loaded.cpuLayers() == 0 {
		return err
	}
	before := p.loaded
	s.options.logf("%s: %d of %d layers do not fit on the GPU; loading it again with an 8-bit KV cache",
		s.spec.Name, before.cpuLayers(), before.weights.layers)
	p.flags = smaller
	if p.start(ctx, s.options) == nil && p.loaded.cpuLayers() < before.cpuLayers() {
		s.warn("lab chose an 8-bit KV cache (%s), because without it %d of the model's %d layers did not fit on the GPU",
			strings.Join(smallCache, " "), before.cpuLayers(), before.weights.layers)
		return nil
	}
	s.options.logf("%s: an 8-bit KV cache does not help here; loading it again without", s.spec.Name)
	p.flags = usual
	return p.start(ctx, s.options)
}

// notePlacement records where our own server put the model, and warns if that makes it slow.
func (s *Server) notePlacement(ctx context.Context) {
	log, f := &s.process.loaded, &s.facts
	f.Backend, f.Memory = log.backend(), log.memory()
	if valueOf(f.Flags, deviceFlag) == "none" || valueOf(f.Flags, layersFlag) == "0" {
		f.Backend = cpuBackend
		return // as the flags ask
	}
	switch {
	case log.cpuLayers() > 0:
		f.CPULayers = log.cpuLayers()
		f.Layers = log.weights.layers
		next := "try a smaller context or quantisation"
		if find(f.Flags, "--cache-type-k -ctk") < 0 {
			next += `, or flags = ["-ctk q8_0", "-ctv q8_0"] in the model's entry`
		}
		s.warn("%d of the model's %d layers run on the CPU and not on the GPU, which makes it much slower; to make them fit, %s",
			f.CPULayers, f.Layers, next)
	case f.Backend == "":
		s.warn("llama-server's log does not say where it loaded the model, so lab cannot tell whether some layers run on the CPU")
	case f.Backend == cpuBackend:
		gpu := findGPU(os.DirFS("/"))
		if install.HasNVIDIA(ctx) { // also where the system lists no devices, as in WSL
			gpu = "an NVIDIA GPU"
		}
		if gpu != "" {
			s.warn("this machine has %s, but llama-server runs the model on the CPU; install the GPU's driver, or put a llama-server that can use it on PATH", gpu)
		}
	}
}
