package model

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"lab/internal/hint"
	"lab/lab/model/internal/rehearsal"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/netwatch/meter"
)

// delegate plays an agent that asks for a title and starts two subagents, of which one shares
// its system prompt. It returns the tokens that each request reused.
func delegate(t *testing.T, s *Server, path string) (cached []int64) {
	t.Helper()
	done := make(chan struct{})
	m := meter.New(meter.Config{Upstream: s.Upstream(), OnPrompt: func(request string) {
		s.Remember(request)
		done <- struct{}{}
	}})
	defer meter.Close(time.Now(), m)
	system := strings.Repeat("rules ", 100)
	main := system + strings.Repeat("work ", 300)
	for _, prompt := range []string{
		main, system + strings.Repeat("search ", 100), main + "a", strings.Repeat("title ", 30), main + "ab",
		strings.Repeat("explore ", 200), main + "abc",
	} {
		list := "messages"
		if path == "/v1/responses" {
			list = "input"
		}
		body, _ := json.Marshal(object{list: []object{{"role": "user", "content": prompt}}, "max_tokens": 4, "max_output_tokens": 4, "temperature": 0})
		w := httptest.NewRecorder()
		m.ServeHTTP(w, httptest.NewRequest(http.MethodPost, path, strings.NewReader(string(body))))
		n := gjson.Get(w.Body.String(), "usage.[prompt_tokens_details.cached_tokens,input_tokens_details.cached_tokens,cache_read_input_tokens].0")
		if !n.Exists() {
			t.Fatalf("%s: %s", path, w.Body)
		}
		<-done
		cached = append(cached, n.Int())
	}
	return cached
}

func TestSubagentGetsTheDefaultReuseAndTrialsStartCold(t *testing.T) {
	for name, weights := range map[string][]byte{"plain": rehearsal.GGUF(), "hybrid": rehearsal.Hybrid()} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "toy.gguf")
			if err := os.WriteFile(file, weights, 0o644); err != nil {
				t.Fatal(err)
			}
			usual := openServer(t, Spec{Server: startForeign(t, "", "-m", file).url}, Options{})
			want := delegate(t, usual, "/v1/chat/completions")
			if want[2] < 1500 {
				t.Fatalf("with its defaults, llama-server reused %v", want)
			}
			own := openServer(t, Spec{Source: file, Context: 8192, Flags: []string{"-t 1 --device none"}}, Options{})
			pid := own.process.pid
			trial := func(s *Server, path string) {
				if err := s.Reset(t.Context()); err != nil {
					t.Fatal(err)
				}
				if got := delegate(t, s, path); got[0] != 0 || !slices.Equal(got, want) {
					t.Errorf("%s, attached %v: reused %v, want %v", path, s.Facts().Attached, got, want)
				}
			}
			for _, path := range []string{"/v1/messages", "/v1/responses", "/v1/chat/completions", "/v1/chat/completions"} {
				trial(own, path)
			}
			if err := own.Reset(t.Context()); err != nil {
				t.Fatal(err)
			}
			for range 2 { // as two runs on `lab serve`
				attached := openServer(t, Spec{Server: own.Upstream().URL.String()}, Options{})
				trial(attached, "/v1/chat/completions")
				trial(attached, "/v1/chat/completions")
				attached.leaveCold()
			}
			if own.process.pid != pid {
				t.Error("the model was loaded again")
			}
		})
	}
}

func TestPromptThatSurvivesAResetIsNoticed(t *testing.T) {
	s := openServer(t, Spec{Context: 8192}, Options{})
	delegate(t, s, "/v1/chat/completions")
	s.driver.(*llama).sent.take() // as if another program had sent these
	if err := s.Reset(t.Context()); err != nil {
		t.Fatal(err)
	}
	stale := delegate(t, s, "/v1/chat/completions")[0]
	title := event.Exchange{End: 1, PromptTokens: new(int64(200)), CachedTokens: new(int64(0)), OutputTokens: new(int64(4))}
	next := event.Exchange{Start: 2, End: 3, PromptTokens: new(int64(2200)), CachedTokens: new(int64(204)), OutputTokens: new(int64(4))}
	if err := s.CheckCold("", []event.Exchange{title, next}); err != nil {
		t.Error(err)
	}
	next.CachedTokens = &stale
	wantError(t, s.CheckCold("", []event.Exchange{next}), hint.StatusBroken, "empty prompt cache", "request 1")
	wantError(t, s.CheckCold("", []event.Exchange{title, next}), hint.StatusBroken, "request 2")
	s.driver.(*llama).sent.take()
	checkTrialsStartCold(t, s)
	if cached := delegate(t, s, "/v1/chat/completions"); cached[0] >= stale {
		t.Errorf("afterwards, a trial reused %v", cached)
	}
}

func TestConversationOverflowsAtItsContext(t *testing.T) {
	const context = 3000
	s := openServer(t, Spec{Context: context}, Options{})
	send := func(token, n int) (gjson.Result, error) {
		return s.client.post(t.Context(), "/completion", object{"prompt": slices.Repeat([]int{token}, n), "n_predict": 1})
	}
	for _, request := range [][2]int{{70, context - 2}, {71, context / 5}} { // the second is a side request
		if _, err := send(request[0], request[1]); err != nil {
			t.Fatal(err)
		}
	}
	if reply, err := send(70, context-1); err != nil || reply.Get("timings.cache_n").Int() != context-2 {
		t.Errorf("after a side request: %v, %s", err, reply.Get("timings"))
	}
	_, err := send(70, context)
	wantError(t, err, hint.StatusBroken, "400", "exceeds the available context size (3000 tokens)")
}

func TestReleasedRunKeepsItsFlags(t *testing.T) {
	flags := strings.Fields("--ctx-size 10240 --parallel 4 --kv-unified --cache-ram 0 --ctx-checkpoints 10 --metrics --jinja --no-mmproj " +
		"--reasoning off --device none --flash-attn on --threads 1 --poll 0")
	s := openServer(t, Spec{Context: 8192}, Options{Earlier: record.Model{Server: "llama-server", Flags: flags}})
	if f := s.Facts(); !slices.Equal(f.Flags, flags) || f.Context != 8192 || len(f.Warnings) > 0 || s.reset.reloads {
		t.Errorf("facts: %+v", f)
	}
	checkTrialsStartCold(t, s)
}

func TestMissingFlagIsNamed(t *testing.T) {
	older := filepath.Join(t.TempDir(), "llama-server")
	script := "#!/bin/sh\nserver=" + hint.Quote(realBinary(t)) + `
[ "$1" = --help ] || exec "$server" "$@"
"$server" --help | grep -v -e --kv-unified-per-slot -e --ctx-checkpoints
`
	if err := os.WriteFile(older, []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	s := openServer(t, Spec{Binary: older, Context: 4096}, Options{})
	wantText(t, warnings(s), "lacks --kv-unified-per-slot, --ctx-checkpoints,")
	if s.about.Context != 4096 {
		t.Errorf("a conversation can have %d tokens", s.about.Context)
	}
}
