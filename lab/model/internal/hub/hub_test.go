package hub

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	names := []string{
		"README.md", "mmproj-F16.gguf", "mtp-m-Q8_0.gguf", "m-BF16.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m-IQ4_XS.gguf",
		"Q8_0/m-Q8_0-00002-of-00002.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf", "m.q5_k_s.gguf",
	}
	for quant, want := range map[string]string{
		"Q4_K_M": "m-Q4_K_M.gguf", "ud-q4_k_m": "m-UD-Q4_K_M.gguf", "Q5_K_S": "m.q5_k_s.gguf", "Q8_0": "Q8_0/m-Q8_0-00001-of-00002.gguf",
		"F16": "", "Q4_K": "", "Q4_XS": "",
	} {
		if got := choose(names, quant); got != want {
			t.Errorf("%s: got %q, want %q", quant, got, want)
		}
	}
}

func TestSplitModel(t *testing.T) {
	const first, second = "m-Q4_K_M-00001-of-00002.gguf", "m-Q4_K_M-00002-of-00002.gguf"
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `[{"path":%q,"size":30},{"path":%q,"size":12},{"path":"m-Q8_0.gguf","size":99}]`, first, second)
	}))
	defer hub.Close()
	t.Setenv("MODEL_ENDPOINT", hub.URL)
	t.Setenv("HF_TOKEN", "")
	t.Setenv("LLAMA_CACHE", t.TempDir())
	ref := Ref{Repo: "a/b"}
	if name, bytes, err := ref.Find(t.Context()); err != nil || name != first || bytes != 42 {
		t.Errorf("Find = %s, %d, %v", name, bytes, err)
	}
	for i, file := range []string{"refs/main", "snapshots/abc/" + first, "snapshots/abc/" + second} {
		file = filepath.Join(ref.dir(), file)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte("abc\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, cached := ref.Cached(); cached != (i == 2) {
			t.Errorf("with %s, cached is %v", file, cached)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("hf:ggml-org/Qwen3.8-27B-GGUF:Q4_K_M")
	f.Add("hf:../x")
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := Parse(text)
		if err == nil && (strings.TrimSuffix(Prefix+ref.Repo+":"+ref.Quant, ":") != text || !filepath.IsLocal(ref.Repo) || filepath.Clean(ref.Repo) != ref.Repo) {
			t.Errorf("%q became %+v", text, ref)
		}
	})
}
