package model

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"lab/internal/hint"
	"lab/lab/model/install"
	"lab/lab/model/internal/rehearsal"
)

// openServer opens spec until the test ends.
func openServer(t *testing.T, spec Spec, o Options) *Server {
	t.Helper()
	s, err := Open(t.Context(), spec, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// realBinary is the llama-server that scripts/test installs, or the one on PATH.
func realBinary(t *testing.T) string {
	t.Helper()
	binary, err := install.Server(t.Context(), install.Need{}, install.Sources{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// modelFile writes the rehearsal model under another name.
func modelFile(t *testing.T, dir, name string) string {
	t.Helper()
	file := filepath.Join(dir, name)
	if err := os.WriteFile(file, rehearsal.GGUF(), 0o644); err != nil {
		t.Fatal(err)
	}
	return file
}

// foreign is a real llama-server that a user started, with none of lab's flags.
type foreign struct {
	*process
	url string
}

// startForeign starts one at address, or on a free port.
func startForeign(t *testing.T, address string, args ...string) foreign {
	t.Helper()
	p := &process{binary: realBinary(t), env: serverEnv(), address: address}
	host, port, err := p.reserve()
	if err != nil {
		t.Fatal(err)
	}
	if err := p.launch(append([]string{"--host", host, "--port", port, "-t", "1", "-c", "8192", "--device", "none"}, args...)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.stop)
	f := foreign{p, "http://" + p.address}
	err = poll(t.Context(), 5*time.Millisecond, time.Minute, "llama-server", func() (bool, error) {
		if !p.running() {
			return false, p.death()
		}
		resp, err := http.Get(f.url + valueOf(args, "--api-prefix") + "/health")
		if err == nil {
			resp.Body.Close()
		}
		return err == nil && resp.StatusCode != http.StatusServiceUnavailable, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// reused sends an agent's prompt, and returns how much of it came from the cache.
func reused(t *testing.T, s *Server, prompt string) int64 {
	t.Helper()
	request := object{"messages": []object{{"role": "user", "content": prompt}}}
	s.remember(request)
	reply, err := s.client.post(t.Context(), "/v1/chat/completions", request)
	cached := count(reply.Get("usage.prompt_tokens_details.cached_tokens"))
	if err != nil || cached == nil {
		t.Fatalf("chat: %v %s", err, reply.Raw)
	}
	return *cached
}

// checkTrialsStartCold plays two trials of more conversations than the server has slots.
func checkTrialsStartCold(t *testing.T, s *Server) {
	t.Helper()
	if f := s.Facts(); !f.ColdCache {
		t.Fatalf("the reset was not proved: %q", f.Warnings)
	}
	const header = int64(len("<user\n")) // all conversations start so, the first character being one token
	for trial := range 2 {
		if err := s.Reset(t.Context()); err != nil {
			t.Fatal(err)
		}
		for i, letter := range "uvwxyz" {
			prompt := strings.Repeat(string(letter), 200)
			if n := reused(t, s, prompt); n > header || i == 0 && n > 0 {
				t.Errorf("trial %d: conversation %d began with %d cached tokens", trial, i, n)
			}
			if n := reused(t, s, prompt); n < 200 {
				t.Errorf("trial %d: conversation %d reused only %d tokens of its own", trial, i, n)
			}
		}
		if err := s.Healthy(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

// wantError checks an error's exit status, and that its text and hint hold each of parts.
func wantError(t *testing.T, err error, status int, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", parts)
	}
	text := err.Error() + "\nhint: " + hint.Of(err)
	if hint.Status(err) != status {
		t.Errorf("status %d, want %d: %s", hint.Status(err), status, text)
	}
	wantText(t, text, parts...)
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func warnings(s *Server) string { return strings.Join(s.Facts().Warnings, "\n") }

// canned serves fixed replies by "METHOD /path". Any other POST fails the test.
func canned(t *testing.T, replies map[string]string) string {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, ok := replies[r.Method+" "+r.URL.Path]
		if !ok {
			if r.Method == http.MethodPost {
				t.Errorf("lab sent %s %s", r.Method, r.URL.Path)
			}
			http.NotFound(w, r)
			return
		}
		_, _ = io.WriteString(w, reply)
	}))
	t.Cleanup(server.Close)
	return server.URL
}
