package model

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"lab/internal/hint"
	"lab/netwatch/exchange"
)

func TestResetIsProvedOnlyWhereItWorks(t *testing.T) {
	dir := t.TempDir()
	file := modelFile(t, dir, "toy.gguf")
	for flags, works := range map[string]bool{
		"":                               false,
		"--slot-save-path DIR":           true,
		"--slot-save-path DIR -np 1":     true,
		"--slot-save-path DIR -np 3":     true,
		"-np 3":                          false, // two probes alone would find slots to spare, and never reach the cache in RAM
		"--cache-ram 0":                  true,
		"--cache-ram 0 -np 1 --no-slots": true,
		"--cache-ram 0 --slot-save-path DIR --no-slots --metrics": true,
	} {
		t.Run(flags, func(t *testing.T) {
			server := startForeign(t, "", append(strings.Fields(strings.ReplaceAll(flags, "DIR", dir)), "-m", file)...)
			s := openServer(t, Spec{Server: server.url}, Options{})
			if _, known := s.Counters(t.Context()); known != strings.Contains(flags, "--metrics") || known == strings.Contains(warnings(s), "--metrics") {
				t.Errorf("counters known: %v; warnings: %s", known, warnings(s))
			}
			if works {
				checkTrialsStartCold(t, s)
				return
			}
			if s.Facts().ColdCache {
				t.Error("the cache is said to be cold")
			}
			wantText(t, warnings(s), "survives a reset", "--cache-ram 0")
			if err := s.Reset(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestAttachedServerNamesItsModel(t *testing.T) {
	server := startForeign(t, "", "-m", modelFile(t, t.TempDir(), "toy.gguf"), "--alias", "gpt-4", "--chat-template", "chatml", "--cache-ram", "0")
	spec, err := Check(t.Context(), Spec{Server: server.url + "/v1/", Source: "qwen-27b"})
	if again, _ := Check(t.Context(), spec); err != nil || spec.Name != "toy" || spec.Server != server.url || !reflect.DeepEqual(spec, again) {
		t.Fatalf("%+v, then %+v: %v", spec, again, err)
	}
	s := openServer(t, spec, Options{})
	if f := s.Facts(); f.Loaded != "toy.gguf" || !f.Attached || f.Rehearsal || f.Context != 8192 || f.Digest != "" || f.Backend != "" {
		t.Errorf("facts: %+v", f)
	}
	wantText(t, warnings(s), "ignores the name qwen-27b: it has toy.gguf", "no place for tools", "-c 65536")

	_, err = Check(t.Context(), Spec{Server: server.url, Source: Rehearsal})
	wantError(t, err, hint.StatusUsage, "runs toy.gguf, not the rehearsal model")
	_, err = Open(t.Context(), Spec{Server: server.url, Context: 16384}, Options{})
	wantError(t, err, hint.StatusUsage, "has 8192", "-c 16384")
}

func TestKeyPrefixAndHTTPS(t *testing.T) {
	server := startForeign(t, "", "-m", modelFile(t, t.TempDir(), "toy.gguf"), "--cache-ram", "0", "--api-key", "sesame", "--api-prefix", "/llm")
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server.address}))
	front.Config.ErrorLog = log.New(io.Discard, "", 0) // of the handshake that is meant to fail
	front.StartTLS()
	defer front.Close()
	spec := Spec{Server: front.URL + "/llm/v1", KeyEnv: "TOY_KEY"}

	_, err := Check(t.Context(), spec)
	wantError(t, err, hint.StatusUsage, "TOY_KEY is not set")
	t.Setenv("TOY_KEY", "barley")
	_, err = Check(t.Context(), spec)
	wantError(t, err, hint.StatusBroken, "certificate", "SSL_CERT_FILE")

	trusting := http.DefaultTransport
	http.DefaultTransport = front.Client().Transport
	defer func() { http.DefaultTransport = trusting }()
	_, err = Check(t.Context(), spec)
	wantError(t, err, hint.StatusBroken, "401", "check the API key in TOY_KEY")
	t.Setenv("TOY_KEY", "sesame\n")
	_, err = Check(t.Context(), Spec{Server: front.URL, KeyEnv: "TOY_KEY"})
	wantError(t, err, hint.StatusBroken, "404", "path prefix")

	s := openServer(t, spec, Options{})
	if u := s.Upstream(); u.URL.String() != front.URL+"/llm" || u.Key != "sesame" || !s.Facts().Rehearsal {
		t.Errorf("upstream %+v, facts %+v", u, s.Facts())
	}
	checkTrialsStartCold(t, s)
}

func TestRouter(t *testing.T) {
	models := t.TempDir()
	modelFile(t, models, "alpha.gguf")
	modelFile(t, models, "rehearsal.gguf")
	t.Setenv("LLAMA_CACHE", t.TempDir())

	t.Run("with slots to erase", func(t *testing.T) {
		router := startForeign(t, "", "--models-dir", models, "--cache-ram", "0", "--metrics", "--slot-save-path", models)
		_, err := Check(t.Context(), Spec{Server: router.url})
		wantError(t, err, hint.StatusUsage, "choose with --model from: alpha")
		_, err = Check(t.Context(), Spec{Server: router.url, Source: "alhpa"})
		wantError(t, err, hint.StatusUsage, `did you mean "alpha"`)

		s := openServer(t, Spec{Server: router.url, Source: "alpha"}, Options{})
		if _, known := s.Counters(t.Context()); !known || !s.Upstream().Router || s.Upstream().Model != "alpha" || s.reset.reloads {
			t.Errorf("counters known: %v, upstream %+v, reset %+v", known, s.Upstream(), s.reset)
		}
		wantText(t, strings.Join(s.Facts().Flags, " "), "--cache-ram 0")
		checkTrialsStartCold(t, s)
	})
	t.Run("with default flags", func(t *testing.T) {
		s := openServer(t, Spec{Server: startForeign(t, "", "--models-dir", models).url, Source: Rehearsal}, Options{})
		checkTrialsStartCold(t, s)
	})
}

// Drills share one server. The race detector is what can fail this test.
func TestHealthCanBeAskedSideBySide(t *testing.T) {
	s := openServer(t, Spec{Source: Rehearsal}, Options{})
	var askers sync.WaitGroup
	for range 16 {
		askers.Go(func() {
			for range 20 {
				if err := s.Healthy(t.Context()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	askers.Wait()
}

func TestAttachedServerGoesAway(t *testing.T) {
	dir := t.TempDir()
	fair := []string{"-m", modelFile(t, dir, "toy.gguf"), "--cache-ram", "0"}
	server := startForeign(t, "", fair...)
	s := openServer(t, Spec{Server: server.url}, Options{Patience: 100 * time.Millisecond})
	replace := func(args ...string) {
		server.stop()
		s.client.close()
		server = startForeign(t, server.address, args...)
	}

	server.stop()
	wantError(t, s.Healthy(t.Context()), hint.StatusBroken, "does not answer")
	wantError(t, s.Recover(t.Context()), hint.StatusBroken, "waited 100ms for the server", "resume")
	_, err := Check(t.Context(), Spec{Server: server.url})
	wantError(t, err, hint.StatusBroken, "connection refused", "that the server is running")

	replace(fair...)
	wantError(t, s.Healthy(t.Context()), hint.StatusBroken, "was restarted")
	if err := s.Recover(t.Context()); err != nil {
		t.Fatal(err)
	}
	checkTrialsStartCold(t, s)

	replace(fair[:2]...)
	wantError(t, s.Reset(t.Context()), hint.StatusBroken, "was restarted", "--cache-ram 0")
	replace("-m", modelFile(t, dir, "other.gguf"), "--cache-ram", "0")
	wantError(t, s.Recover(t.Context()), hint.StatusBroken, "had toy.gguf loaded, and now has other.gguf")
}

// canned fails the test on any POST that it does not list, so none of these can have cost money.
func TestNothingIsSentToAServerThatMayCharge(t *testing.T) {
	t.Setenv("CLOUD_KEY", "sesame")
	for name, c := range map[string]struct {
		replies map[string]string
		spec    Spec
	}{
		"a cloud":                {map[string]string{"GET /v1/models": `{"data":[{"id":"big"},{"id":"small"}]}`}, Spec{Source: "big"}},
		"an alias":               {map[string]string{"GET /v1/models": `{"data":[{"id":"big-2026"}]}`}, Spec{Source: "big"}},
		"a cloud without a list": {nil, Spec{Source: "big", KeyEnv: "CLOUD_KEY"}},
		"vLLM with a price":      {map[string]string{"GET /v1/models": `{"data":[{"id":"big","owned_by":"vllm"}]}`}, Spec{Price: &Price{Input: 1}}},
		"Ollama's cloud": {map[string]string{
			"GET /v1/models": `{"data":[{"id":"big"}]}`, "GET /api/version": `{"version":"0.24.0"}`, "GET /api/ps": `{"models":[]}`,
			"GET /api/tags": `{"models":[{"name":"big","remote_host":"https://cloud.test"}]}`,
		}, Spec{}},
	} {
		t.Run(name, func(t *testing.T) {
			c.spec.Server = canned(t, c.replies)
			s := openServer(t, c.spec, Options{})
			for _, err := range []error{s.Reset(t.Context()), s.Healthy(t.Context()), s.Recover(t.Context())} {
				if err != nil {
					t.Error(err)
				}
			}
			_, known := s.Counters(t.Context())
			if f := s.Facts(); f.ColdCache || f.PromptPerSecond != nil || f.Context != 0 || known || s.Upstream().Model != "big" {
				t.Errorf("facts %+v, upstream %+v", f, s.Upstream())
			}
			wantText(t, warnings(s), "may charge")
		})
	}
}

// These replies follow each server's documentation. The servers themselves do not run here.
func TestOtherServers(t *testing.T) {
	const chat, reply = "POST /v1/chat/completions", `{"usage":{"prompt_tokens":9}}`
	for _, c := range []struct {
		kind    string
		context int
		warm    bool
		warning string
		replies map[string]string
	}{
		{lmStudio, 4096, false, "no way to empty", map[string]string{
			"GET /v1/models": `{"data":[{"id":"m"}]}`, "GET /props": `{"error":"Unexpected endpoint"}`, chat: reply,
			"GET /api/v1/models": `{"models":[{"key":"x","loaded_instances":[]},{"key":"m","loaded_instances":[{"id":"m","config":{"context_length":4096}}]}]}`,
		}},
		{mlxServe, 40960, false, "no way to empty", map[string]string{
			"GET /v1/models":   `{"data":[{"id":"m","owned_by":"mlx-serve","max_model_len":40960}]}`,
			"GET /api/version": `{"version":"1"}`, "GET /api/ps": `{"models":[]}`, chat: reply,
		}},
		{exchange.VLLM, 32768, false, "--enable-prompt-tokens-details", map[string]string{
			"GET /v1/models": `{"data":[{"id":"m","owned_by":"vllm","max_model_len":32768}]}`, "POST /v1/completions": reply, chat: reply,
		}},
		{otherAPI, 0, true, "no way to empty", map[string]string{"GET /v1/models": `{"data":[{"id":"m"}]}`, chat: reply}},
	} {
		t.Run(c.kind, func(t *testing.T) {
			s := openServer(t, Spec{Server: canned(t, c.replies), Warm: c.warm}, Options{})
			if f := s.Facts(); f.Server != c.kind || f.Name != "m" || f.Context != c.context || f.ColdCache || f.PromptPerSecond != nil {
				t.Errorf("facts: %+v", f)
			}
			wantText(t, warnings(s), c.warning)
		})
	}
}

// A real llama-server stands behind vLLM's routes, so that there is a real cache to empty.
func TestVLLMReset(t *testing.T) {
	behind := openServer(t, Spec{Flags: []string{"--cache-ram 0"}}, Options{})
	for _, devMode := range []bool{true, false} {
		var refusals atomic.Int32
		routes := http.NewServeMux()
		routes.Handle("POST /v1/completions", httputil.NewSingleHostReverseProxy(behind.Upstream().URL))
		routes.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"data":[{"id":"m","owned_by":"vllm","max_model_len":2048}]}`)
		})
		if devMode {
			routes.HandleFunc("POST /reset_prefix_cache", func(w http.ResponseWriter, r *http.Request) {
				if refusals.Add(-1) >= 0 {
					fmt.Fprint(w, `{"success":false}`)
					return
				}
				if err := behind.Reset(r.Context()); err != nil {
					t.Error(err)
				}
				fmt.Fprint(w, `{"success":true}`)
			})
		}
		front := httptest.NewServer(routes)
		defer front.Close()
		s := openServer(t, Spec{Server: front.URL}, Options{Patience: 200 * time.Millisecond})
		if s.Facts().ColdCache != devMode || strings.Contains(warnings(s), "VLLM_SERVER_DEV_MODE=1") == devMode {
			t.Errorf("dev mode %v: %+v", devMode, s.Facts())
		}
		wantText(t, warnings(s), "refused a request with a tool", "--tool-call-parser")
		if !devMode {
			continue
		}
		refusals.Store(1)
		if err := s.Reset(t.Context()); err != nil || refusals.Load() != -1 {
			t.Errorf("after one refusal: %v, and %d more resets", err, -refusals.Load())
		}
		refusals.Store(1000)
		wantError(t, s.Reset(t.Context()), hint.StatusBroken, "prompt cache is in use")
	}
}

func TestKeyStaysWithItsServer(t *testing.T) {
	t.Setenv(KeyVariable, "sesame")
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("lab followed a redirect") }))
	defer elsewhere.Close()
	for want, handler := range map[string]http.HandlerFunc{
		"moved to": http.RedirectHandler(elsewhere.URL, http.StatusFound).ServeHTTP,
		"bad key [key]": func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, `{"error":{"message":"bad key `+r.Header.Get("X-Api-Key")+`"}}`, http.StatusUnauthorized)
		},
		"did not answer with a list of models": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
	} {
		server := httptest.NewServer(handler)
		defer server.Close()
		_, err := Check(t.Context(), Spec{Server: server.URL})
		wantError(t, err, hint.StatusBroken, want)
	}
}

func TestMain(m *testing.M) {
	os.Unsetenv(KeyVariable) // the developer's own is not for these servers
	m.Run()
}
