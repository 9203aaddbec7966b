//go:build full

package model

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"lab/internal/hint"
	"lab/netwatch/exchange"
	"lab/netwatch/meter"
)

func freePort(t *testing.T) int {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port
}

// startSwap starts the llama-swap on PATH. Its peer fails the test on any POST.
func startSwap(t *testing.T) *client {
	t.Helper()
	dir := t.TempDir()
	config := fmt.Sprintf(`
startPort: %d
apiKeys: [sesame]
performance: {disabled: true}
macros:
  serve: %s --host 127.0.0.1 --port ${PORT} -m %s -t 1 --device none --metrics
models:
  org/plain:
    cmd: ${serve} -c 8192
    aliases: [nick]
    useModelName: other
    filters: {setParams: {cache_prompt: false}}
  brief: {cmd: "${serve} -c 4096 --cache-ram 0", ttl: 2, unlisted: true}
  broken: {cmd: "${serve} --no-such-flag"}
  relay: {cmd: sleep 600, proxy: %q, checkEndpoint: none}
  named: {cmd: sleep 600, proxy: %q, checkEndpoint: none, useModelName: org/real}
peers:
  cloud: {proxy: %q, models: [dear]}
`, freePort(t), realBinary(t), modelFile(t, dir, "toy.gguf"),
		canned(t, map[string]string{"GET /v1/models": `{"data":[{"id":"relay","owned_by":"openai"}]}`}),
		canned(t, map[string]string{"GET /v1/models": `{"data":[{"id":"org/real","owned_by":"vllm","max_model_len":40000}]}`}),
		canned(t, nil))
	file := filepath.Join(dir, "swap.yaml")
	if err := os.WriteFile(file, []byte(config), 0o644); err != nil {
		t.Fatal(err)
	}
	address := fmt.Sprintf("127.0.0.1:%d", freePort(t))
	cmd := exec.Command("llama-swap", "-config", file, "-listen", address)
	cmd.Env, cmd.Dir = []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH")}, dir
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Signal(os.Interrupt)
		_ = cmd.Wait()
	})
	t.Setenv(KeyVariable, "sesame")
	c := newClient(&url.URL{Scheme: "http", Host: address}, "sesame")
	if err := poll(t.Context(), 10*time.Millisecond, time.Minute, "llama-swap", func() (bool, error) {
		_, err := c.get(t.Context(), "/health")
		return err == nil, nil
	}); err != nil {
		t.Fatal(err)
	}
	return c
}

func agentGets(s *Server, path string) (int, string) {
	m := meter.New(meter.Config{Upstream: s.Upstream()})
	reply := httptest.NewRecorder()
	m.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	meter.Close(time.Now(), m).Close()
	return reply.Code, reply.Body.String()
}

func TestLlamaSwap(t *testing.T) {
	front := startSwap(t)
	root := front.URL.String()
	loaded := func() string {
		list, err := front.get(t.Context(), "/running")
		if err != nil {
			t.Fatal(err)
		}
		return list.Get("running.#.model").Raw
	}
	confined := func(t *testing.T, s *Server) {
		t.Helper()
		for _, path := range []string{"/running", "/unload", "/upstream/broken/health", "/v1/models/../../../../running"} {
			if status, body := agentGets(s, path); status != http.StatusNotFound {
				t.Errorf("%s answered %d: %s", path, status, body)
			}
		}
		if status, body := agentGets(s, "/v1/models"); status != http.StatusOK || strings.Contains(body, "broken") {
			t.Errorf("the list answered %d: %s", status, body)
		}
	}

	t.Run("checks load nothing", func(t *testing.T) {
		for name, spec := range map[string]Spec{
			"nick":      {Server: root, Source: "nick"},
			"brief":     {Server: root + "/v1", Source: "brief"},
			"org/plain": {Server: root + "/upstream/org/plain/v1"},
			Rehearsal:   {Server: root + "/upstream/brief", Source: Rehearsal},
		} {
			if got, err := Check(t.Context(), spec); err != nil || got.Name != name {
				t.Errorf("%s: %+v, %v", name, got, err)
			}
		}
		_, err := Check(t.Context(), Spec{Server: root, Source: "brokn"})
		wantError(t, err, hint.StatusUsage, "broken")
		if now := loaded(); now != "[]" {
			t.Errorf("loaded: %s", now)
		}
	})
	t.Run("a peer or a cloud gets no prompt", func(t *testing.T) {
		for _, name := range []string{"cloud/dear", "dear", "relay"} {
			s := openServer(t, Spec{Server: root, Source: name}, Options{})
			wantText(t, warnings(s), "may charge")
			if err := s.Reset(t.Context()); err != nil {
				t.Error(err)
			}
			confined(t, s)
		}
	})
	t.Run("default flags and filters", func(t *testing.T) {
		s := openServer(t, Spec{Server: root, Source: "nick"}, Options{})
		_, counted := s.Counters(t.Context())
		if f := s.Facts(); f.Server != exchange.LlamaServer || f.Context != 8192 || f.PromptPerSecond == nil || !counted {
			t.Errorf("counted: %v; facts: %+v", counted, f)
		}
		wantText(t, warnings(s), "alias of org/plain")
		checkTrialsStartCold(t, s)
		confined(t, s)
	})
	t.Run("a ttl and another user", func(t *testing.T) {
		s := openServer(t, Spec{Server: root + "/upstream/brief", Source: Rehearsal}, Options{})
		time.Sleep(4 * time.Second)
		if err := s.Healthy(t.Context()); err != nil || !s.Facts().Rehearsal {
			t.Fatalf("%v; facts: %+v", err, s.Facts())
		}
		if _, err := front.get(t.Context(), "/unload"); err != nil {
			t.Fatal(err)
		}
		wantError(t, s.Healthy(t.Context()), hint.StatusBroken, "has unloaded brief")
		checkTrialsStartCold(t, s)
	})
	t.Run("another kind of server", func(t *testing.T) {
		s := openServer(t, Spec{Server: root, Source: "named", Price: &Price{Input: 1}}, Options{})
		if f := s.Facts(); f.Server != exchange.VLLM || f.Context != 40000 || s.Upstream().Model != "org/real" {
			t.Errorf("upstream %+v, facts %+v", s.Upstream(), f)
		}
	})
	t.Run("a model that cannot load", func(t *testing.T) {
		_, err := Open(t.Context(), Spec{Server: root, Source: "broken"}, Options{})
		wantError(t, err, hint.StatusBroken, "could not load broken")
	})
}
