//go:build full && linux

package model

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"lab/netwatch/exchange"
)

// TestOllama needs ollama on PATH. It runs again inside namespaces that have only loopback, with a scratch home.
func TestOllama(t *testing.T) {
	const inside = "LAB_TEST_INSIDE"
	if os.Getenv(inside) == "" {
		again := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestOllama$", "-test.v")
		again.Env = []string{inside + "=1", "PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}
		again.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
			Pdeathsig:   syscall.SIGKILL,
		}
		out, err := again.CombinedOutput()
		if t.Logf("%s", out); err != nil {
			t.Fatal(err)
		}
		return
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err != nil {
		t.Fatal(err)
	}
	server := exec.CommandContext(t.Context(), "ollama", "serve")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	recipe := filepath.Join(t.TempDir(), "Modelfile")
	if err := os.WriteFile(recipe, fmt.Appendf(nil, "FROM %s\nPARAMETER num_thread 1\n", modelFile(t, t.TempDir(), "toy.gguf")), 0o644); err != nil {
		t.Fatal(err)
	}
	var said []byte
	err := poll(t.Context(), 100*time.Millisecond, time.Minute, "ollama create", func() (done bool, err error) {
		said, err = exec.Command("ollama", "create", "toy", "-f", recipe).CombinedOutput()
		return err == nil, nil
	})
	if err != nil {
		t.Fatalf("%v: %s", err, said)
	}

	var log strings.Builder
	s := openServer(t, Spec{Server: "127.0.0.1:11434/v1", Source: "toy"}, Options{Log: &log})
	t.Log(log.String())
	f := s.Facts()
	if f.Server != exchange.Ollama || f.Loaded != "toy:latest" || !f.ColdCache || f.Build == "" || f.Digest == "" || f.Context == 0 || f.PromptPerSecond == nil {
		t.Errorf("facts: %+v", f)
	}

	// An agent may load the model with a context of its own, which the next must not inherit.
	if _, err := s.client.post(t.Context(), "/api/generate", object{"prompt": "hi\n", "stream": false, "options": object{"num_ctx": 2048}}); err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{s.Healthy(t.Context()), s.Reset(t.Context())} {
		if err != nil {
			t.Error(err)
		}
	}
	if now, err := s.driver.describe(t.Context()); err != nil || now.Context != f.Context {
		t.Errorf("after the reset the context is %d, not %d (%v)", now.Context, f.Context, err)
	}
}
