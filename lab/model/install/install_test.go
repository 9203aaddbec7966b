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

// installers stands in for the download, on a machine that has no llama-server.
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
	before := wslSMI
	wslSMI = filepath.Join(i.path, "absent")
	t.Cleanup(func() { wslSMI = before })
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

func (i *installers) want(t *testing.T, from Sources, folder string) {
	t.Helper()
	if binary, err := Server(t.Context(), Need{}, from, &i.log); err != nil || !strings.Contains(binary, "/"+folder+"/") {
		t.Errorf("got %s, %v; want the one in %s", binary, err, folder)
	}
}

func TestInstallHappensOnceAndWhole(t *testing.T) {
	i := newInstallers(t)
	_, err := Server(t.Context(), Need{}, i.sources("debian"), nil)
	wantText(t, fmt.Sprint(err, hint.Of(err)), "broke off", "PATH")
	_, err = Server(t.Context(), Need{}, Sources{}, nil)
	wantText(t, fmt.Sprint(err, hint.Of(err)), "not installed")

	i.asked = nil
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() { i.want(t, i.sources(), "debian-cpu") })
	}
	all.Wait()
	if !slices.Equal(i.asked, []string{"debian cuda=false"}) {
		t.Errorf("installs: %q", i.asked)
	}
}

func TestAMachineHasOneBuild(t *testing.T) {
	for _, c := range []struct {
		cuda  string
		cards []string
		want  string
	}{
		{"13.0", []string{"8.6"}, "debian-cuda"},
		{"12.10", []string{"8.9", "6.1"}, "debian-cuda"},
		{"12.4", []string{"N/A"}, "debian-cuda"},
		{"12.2", []string{"7.5"}, "debian-cpu"},
		{"12.4", []string{"8.6", "3.7"}, "debian-cpu"},
		{"11.4", []string{"6.1"}, "debian-cpu"},
	} {
		t.Run(fmt.Sprint(c.cuda, c.cards), func(t *testing.T) {
			i := newInstallers(t)
			i.driver(t, c.cuda, c.cards...)
			i.want(t, i.sources(), c.want)
			if warned := strings.Contains(i.log.String(), "CUDA 12.4"); warned != (c.want == "debian-cpu") {
				t.Errorf("log: %q", i.log.String())
			}
		})
	}
}

func TestAFailedInstallTriesNoOtherBuild(t *testing.T) {
	i := newInstallers(t)
	i.driver(t, "13.0", "8.6")
	_, err := Server(t.Context(), Need{}, i.sources("cuda=true"), nil)
	wantText(t, fmt.Sprint(err, hint.Of(err)), "CUDA build", "broke off", "--llama-server")
	if len(i.asked) != 1 {
		t.Errorf("tried %q", i.asked)
	}
}

func TestDriverIsFoundOnWSL(t *testing.T) {
	i := newInstallers(t)
	i.driver(t, "13.0", "8.6")
	t.Setenv("PATH", t.TempDir())
	wslSMI = filepath.Join(i.path, "nvidia-smi")
	i.want(t, i.sources(), "debian-cuda")
}

func TestABuildKnowsItsPackagesUntilItIsRemoved(t *testing.T) {
	i := newInstallers(t)
	i.want(t, i.sources(), "debian-cpu")
	binary, _ := Find(t.Context(), Need{})
	if got := Packages(binary); got != nil || !Ours(binary) || Ours("/usr/bin/llama-server") {
		t.Errorf("without a list: %v, ours %t", got, Ours(binary))
	}
	if err := os.WriteFile(filepath.Join(build{}.prefix(), PackagesFile), []byte("libggml0 0.27.0-1\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	if got := Packages(binary); got["libggml0"] != "0.27.0-1" {
		t.Errorf("packages: %v", got)
	}
	err := errors.Join(Remove(), Remove())
	if _, found := Find(t.Context(), Need{}); found || err != nil {
		t.Errorf("after Remove: found %t, %v", found, err)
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
