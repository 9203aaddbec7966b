package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"lab/internal/hint"
)

// installers stands in for the two downloads, on a machine that has no llama-server.
type installers struct {
	path  string // the only folder on PATH
	mu    sync.Mutex
	asked []string
	log   strings.Builder
}

func newInstallers(t *testing.T) *installers {
	i := &installers{path: t.TempDir()}
	t.Setenv("PATH", i.path)
	t.Setenv("SUDO_UID", "")
	t.Setenv("LAB_CACHE", t.TempDir())
	return i
}

// sources returns installers of which those fail whose request holds one of the words.
func (i *installers) sources(failing ...string) Sources {
	fill := func(dir, request string) error {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.asked = append(i.asked, request)
		err := errors.Join(os.Mkdir(filepath.Join(dir, "bin"), 0o755), os.WriteFile(filepath.Join(dir, "bin", program), nil, 0o755))
		if slices.ContainsFunc(failing, func(word string) bool { return strings.Contains(request, word) }) {
			return errors.New("the download broke off")
		}
		return err
	}
	return Sources{
		debian: func(_ context.Context, dir, _ string, cuda bool) error {
			return fill(dir, fmt.Sprint("debian cuda=", cuda))
		},
		conda: func(_ context.Context, dir, _ string, specs ...string) (map[string]string, error) {
			return nil, fill(dir, "conda "+strings.Join(specs, " "))
		},
	}
}

// driver puts an nvidia-smi on PATH that reports a version of CUDA, and the cards' compute capabilities.
func (i *installers) driver(t *testing.T, cuda string, cards ...string) {
	t.Helper()
	script := fmt.Sprintf("#!/bin/sh\n[ $# = 0 ] && echo '| NVIDIA-SMI 580.65   Driver Version: 580.65   CUDA Version: %s |' || printf '%%s\\n' %s\n",
		cuda, strings.Join(cards, " "))
	if err := os.WriteFile(filepath.Join(i.path, "nvidia-smi"), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
}

func (i *installers) want(t *testing.T, need Need, from Sources, folder string) {
	t.Helper()
	if binary, err := Server(t.Context(), need, from, &i.log); err != nil || !strings.Contains(binary, "/"+folder+"/") {
		t.Errorf("got %s, %v; want the one in %s", binary, err, folder)
	}
}

func TestInstallHappensOnceAndWhole(t *testing.T) {
	i := newInstallers(t)
	_, err := Server(t.Context(), Need{}, i.sources("debian", "conda"), nil)
	wantText(t, fmt.Sprint(err, hint.Of(err)), "broke off", "PATH")
	_, err = Server(t.Context(), Need{}, Sources{}, nil)
	wantText(t, fmt.Sprint(err, hint.Of(err)), "not installed")

	i.asked = nil
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() { i.want(t, Need{}, i.sources(), "debian-cpu") })
	}
	all.Wait()
	if !slices.Equal(i.asked, []string{"debian cuda=false"}) {
		t.Errorf("installs: %q", i.asked)
	}
}

func TestSlowerBuildIsNamed(t *testing.T) {
	i := newInstallers(t)
	i.want(t, Need{}, i.sources("debian"), "9222-cpu")
	wantText(t, i.log.String(), "warning: for llama-server lab uses conda-forge's", "slower", "broke off")
	i.want(t, Need{}, i.sources(), "debian-cpu")
}

func TestResumedRunKeepsItsBuild(t *testing.T) {
	i := newInstallers(t)
	need := Need{Earlier: "b1-abcdef0"}
	i.want(t, need, i.sources("conda"), "debian-cpu") // rather than no run at all
	i.want(t, need, i.sources(), "9222-cpu")
}

func TestCUDABuildSuitsTheCard(t *testing.T) {
	const debian, vulkan = "debian cuda=true", "debian cuda=false"
	conda := func(version string) string { return "conda llama.cpp ==9222 cuda* __cuda=" + version }
	for _, c := range []struct {
		cuda  string
		cards []string
		tried []string
	}{
		{"13.0", []string{"8.6"}, []string{debian, conda("13.0"), vulkan}},
		{"13.0", []string{"8.9", "6.1"}, []string{debian, conda("12.9"), vulkan}},
		{"13.0", []string{"N/A"}, []string{debian, conda("12.9"), vulkan}},
		{"12.2", []string{"7.5"}, []string{conda("12.2"), vulkan}},
		{"12.4", []string{"3.7"}, []string{vulkan}},
		{"11.4", []string{"6.1"}, []string{vulkan}},
	} {
		t.Run(fmt.Sprint(c.cuda, c.cards), func(t *testing.T) {
			i := newInstallers(t)
			i.driver(t, c.cuda, c.cards...)
			i.want(t, Need{GPU: true}, i.sources("cuda=true", "cuda*"), "debian-cpu")
			if !slices.Equal(i.asked, c.tried) {
				t.Errorf("tried %q, want %q", i.asked, c.tried)
			}
		})
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
