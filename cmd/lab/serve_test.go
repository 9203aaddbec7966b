package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"lab/lab/model"
)

func TestServePrintsACommandThatAttaches(t *testing.T) {
	t.Setenv(model.KeyVariable, "sesame")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	printed, stdout := io.Pipe()
	status := make(chan int)
	go func() {
		s := execute(ctx, []string{"serve", "--model", "rehearsal", "--listen", "0", "--context", "8192"}, stdout, t.Output())
		stdout.Close()
		status <- s
	}()
	var command string
	for lines := bufio.NewScanner(printed); !strings.Contains(command, "lab run") && lines.Scan(); {
		command = lines.Text()
	}
	go func() { _, _ = io.Copy(io.Discard, printed) }()

	_, url, _ := strings.Cut(command, "--context 8192 --server ")
	server, err := model.Open(ctx, model.Spec{Server: url, Context: 8192}, model.Options{})
	if err != nil {
		t.Fatalf("attaching as in %q: %v", command, err)
	}
	defer server.Close()
	if facts := server.Facts(); !facts.ColdCache || !facts.Rehearsal || len(facts.Warnings) > 0 || strings.Contains(command, "sesame") {
		t.Errorf("after %q: %+v", command, facts)
	}

	interrupt()
	if s := <-status; s != 0 {
		t.Errorf("exit status %d", s)
	}
	if resp, err := http.Get(url + "/health"); err == nil {
		resp.Body.Close()
		t.Error("the server is still running")
	}
}

func TestWaysIn(t *testing.T) {
	for _, c := range []struct {
		ip, system string
		hosts      []string
	}{
		{"127.0.0.1", "darwin", []string{"host.lima.internal", "127.0.0.1"}},
		{"::1", "linux", []string{"::1", "127.0.0.1"}},
		{"192.0.2.7", "darwin", []string{"192.0.2.7"}},
	} {
		var hosts []string
		for _, way := range waysIn(net.ParseIP(c.ip), "8080", c.system) {
			hosts = append(hosts, way.host)
		}
		if !slices.Equal(hosts, c.hosts) {
			t.Errorf("%s on %s: %q", c.ip, c.system, hosts)
		}
	}
}
