package model

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"lab/internal/hint"
	"lab/lab/model/internal/rehearsal"
)

func TestOwnServer(t *testing.T) {
	t.Setenv("LLAMA_ARG_API_PREFIX", "/unrecorded")
	var log strings.Builder
	s := openServer(t, Spec{}, Options{Log: &log})

	f := s.Facts()
	if f.Name != Rehearsal || !f.Rehearsal || f.Attached || f.Context != 131072 || f.Backend != "CPU" || f.Build == "" ||
		f.Digest != fmt.Sprintf("sha256:%x", sha256.Sum256(rehearsal.GGUF())) || !rehearsal.Speaks(f.Template) ||
		f.PromptPerSecond == nil || f.OutputPerSecond == nil || len(f.Warnings) > 0 {
		t.Errorf("facts: %+v", f)
	}
	wantText(t, log.String(), "on CPU", "reads", "writes", "tokens/s")
	checkTrialsStartCold(t, s)

	t.Run("counters follow a reply", func(t *testing.T) {
		before, _ := s.Counters(t.Context())
		reply, err := s.client.post(t.Context(), "/completion", object{"prompt": "é is two bytes\n"})
		after, known := s.Counters(t.Context())
		if err != nil || reply.Get("content").Str != "Done." || !known || after.Processed-before.Processed != 16 || after.Output-before.Output != 2 {
			t.Errorf("%v: %s; counters %+v, then %+v", err, reply.Get("content"), before, after)
		}
	})
	t.Run("a side request does not evict the conversation", func(t *testing.T) {
		conversation := strings.Repeat("work ", 200)
		reused(t, s, conversation)
		reused(t, s, strings.Repeat("title ", 40))
		if n := reused(t, s, conversation); n < 1000 {
			t.Errorf("%d tokens reused", n)
		}
	})
	t.Run("a forced tool call is exact", func(t *testing.T) {
		const arguments = `{"command":"echo \"é\"\n"}`
		reply, err := s.client.post(t.Context(), "/v1/chat/completions", object{
			"messages": []object{{"role": "user", "content": "go"}}, "temperature": 0, "tool_choice": "required",
			"tools": []object{{"type": "function", "function": object{"name": "bash", "parameters": object{"const": object{"command": "echo \"é\"\n"}}}}},
		})
		if got := reply.Get("choices.0.message.tool_calls.0.function.arguments").Str; err != nil || got != arguments {
			t.Errorf("%v: called with %s", err, got)
		}
	})
	t.Run("a late system message is refused", func(t *testing.T) {
		_, err := s.client.post(t.Context(), "/v1/chat/completions", object{
			"messages": []object{{"role": "user", "content": "go"}, {"role": "system", "content": "late"}},
		})
		wantError(t, err, hint.StatusBroken, "must come first")
	})
}

func TestResetWaitsForOtherRequests(t *testing.T) {
	s := openServer(t, Spec{Context: 100_000}, Options{Patience: time.Millisecond})
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.Upstream().URL.String()+"/completion",
		strings.NewReader(`{"prompt":"on and on","ignore_eos":true,"temperature":0,"stream":true}`))
	if err != nil {
		t.Fatal(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	wantError(t, s.Reset(t.Context()), hint.StatusBroken, "is something else using it?")

	time.AfterFunc(50*time.Millisecond, hangUp)
	s.Counters(t.Context())
	if ctx.Err() == nil {
		t.Error("the counters were read while the server was generating")
	}
	s.options.Patience = time.Minute
	if err := s.Reset(t.Context()); err != nil {
		t.Fatal(err)
	}
	if again, err := s.driver.probe(t.Context(), "on and on", leastOutput); err != nil || *again.cached != 0 {
		t.Errorf("after the reset: %+v, %v", again, err)
	}
}

func TestOwnServerIsStartedAgain(t *testing.T) {
	s := openServer(t, Spec{}, Options{})
	if err := syscall.Kill(s.process.pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	wantError(t, s.Wait(t.Context()), hint.StatusBroken, "llama-server stopped", "killed")
	wantError(t, s.Healthy(t.Context()), hint.StatusBroken, "llama-server stopped")
	squatter, err := net.Listen("tcp", s.process.address)
	if err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()

	if err := s.Recover(t.Context()); err != nil {
		t.Fatal(err)
	}
	checkTrialsStartCold(t, s)
	pid := s.process.pid
	s.Close()
	if err := syscall.Kill(pid, 0); err == nil {
		t.Error("the server outlived Close")
	}
}

func TestModelFile(t *testing.T) {
	file := modelFile(t, t.TempDir(), "My Model.GGUF")
	spec := Spec{Source: file, Binary: realBinary(t), Context: 4096, Flags: []string{"-t 1 --device none", "-ctk", "f32"}}
	s := openServer(t, spec, Options{Timeout: time.Nanosecond, Thinking: true})
	f := s.Facts()
	if f.Name != "My Model" || f.Rehearsal || f.Context != 4096 || s.about.Context != 4096 || find(f.Flags, "--reasoning") >= 0 {
		t.Errorf("facts: %+v", f)
	}
	wantText(t, strings.Join(f.Flags, " "), "-ctk f32")
	wantText(t, warnings(s), "typical first prompt", "--timeout")

	spec.Context = 200_000
	_, err := Open(t.Context(), spec, Options{})
	wantError(t, err, hint.StatusUsage, "200000", "131072")

	if err := os.Truncate(file, 20_000); err != nil {
		t.Fatal(err)
	}
	_, err = Open(t.Context(), Spec{Source: file}, Options{})
	wantError(t, err, hint.StatusBroken, "llama-server stopped", "corrupted or incomplete")
}

func TestBinaryThatIsNoServer(t *testing.T) {
	_, err := Open(t.Context(), Spec{Binary: "false"}, Options{})
	wantError(t, err, hint.StatusBroken, "is not a working llama-server")
}

func TestListenWithKey(t *testing.T) {
	s := openServer(t, Spec{}, Options{Listen: "127.0.0.1:0", Key: "sesame"})
	address := s.Upstream().URL.Host
	_, err := Check(t.Context(), Spec{Server: address})
	wantError(t, err, hint.StatusBroken, "401", KeyVariable)
	_, err = Open(t.Context(), Spec{}, Options{Listen: address})
	wantError(t, err, hint.StatusBroken, "address already in use")
	if strings.Contains(fmt.Sprint(s.Facts()), "sesame") {
		t.Error("the key is in the record")
	}
}

// The hub is a stand-in, since the real one is not ours to depend on. llama-server and its cache are real.
func TestHubModelIsDownloadedOnce(t *testing.T) {
	weights := rehearsal.GGUF()
	commit, sum := strings.Repeat("c", 40), fmt.Sprintf("%x", sha256.Sum256(weights))
	tree := fmt.Sprintf(`[{"type":"file","path":"toy-Q8_0.gguf","size":%d,"lfs":{"oid":%q}},{"type":"file","path":"toy-F16.gguf","size":9}]`, len(weights), sum)
	file := "/maker/toy-GGUF/resolve/" + commit + "/toy-Q8_0.gguf"
	t.Setenv("MODEL_ENDPOINT", canned(t, map[string]string{
		"GET /api/models/maker/toy-GGUF/revision/main":  `{"sha":"` + commit + `"}`,
		"GET /api/models/maker/toy-GGUF/tree/main":      tree,
		"GET /api/models/maker/toy-GGUF/tree/" + commit: tree,
		"HEAD " + file: string(weights),
		"GET " + file:  string(weights),
	}))
	t.Setenv("HF_TOKEN", "")
	t.Setenv("LLAMA_CACHE", filepath.Join(t.TempDir(), "hub"))
	spec := Spec{Source: "hf:maker/toy-GGUF:q8_0", Context: 4096, Flags: []string{"-t 1 --device none"}}

	if bytes, err := Download(t.Context(), spec); err != nil || bytes != int64(len(weights)) {
		t.Errorf("before: %d bytes, %v", bytes, err)
	}
	_, err := Download(t.Context(), Spec{Source: "hf:maker/toy-GGUF:Q4_0"})
	wantError(t, err, hint.StatusUsage, "no Q4_0 model", "toy-F16.gguf, toy-Q8_0.gguf")
	_, err = Download(t.Context(), Spec{Source: "hf:maker/other"})
	wantError(t, err, hint.StatusUsage, "404", "HF_TOKEN")

	var log strings.Builder
	first := openServer(t, spec, Options{Log: &log})
	wantText(t, log.String(), "downloading 4", "kB from maker/toy-GGUF")

	t.Setenv("MODEL_ENDPOINT", canned(t, nil))
	if bytes, err := Download(t.Context(), spec); err != nil || bytes != 0 {
		t.Errorf("after: %d bytes, %v", bytes, err)
	}
	for _, s := range []*Server{first, openServer(t, spec, Options{})} {
		if f := s.Facts(); f.Digest != "sha256:"+sum || f.Loaded != "toy-Q8_0.gguf" || f.Name != "toy-q8_0" {
			t.Errorf("facts: %+v", f)
		}
	}
}

func BenchmarkReset(b *testing.B) {
	s, err := Open(b.Context(), Spec{}, Options{})
	if err != nil {
		b.Fatal(err)
	}
	defer s.Close()
	for b.Loop() {
		if err := s.Reset(b.Context()); err != nil {
			b.Fatal(err)
		}
	}
}
