package model

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lab/internal/hint"
)

func TestCheckSettlesNames(t *testing.T) {
	dir := t.TempDir()
	file := modelFile(t, dir, "toy-00001-of-00002.gguf")
	modelFile(t, dir, "toy-00002-of-00002.gguf")
	t.Chdir(dir)
	for _, c := range []struct{ typed, want Spec }{
		{Spec{}, Spec{Name: Rehearsal, Source: Rehearsal}},
		{Spec{Source: " Rehearsal "}, Spec{Name: Rehearsal, Source: Rehearsal}},
		{Spec{Source: "Qwen-27B"}, Spec{Name: "qwen-27b", Source: "hf:ggml-org/Qwen3.8-27B-GGUF:Q4_K_M"}},
		{Spec{Name: "qwen-2b"}, Spec{Name: "qwen-2b", Source: catalogue["qwen-2b"]}},
		{Spec{Source: "HF:a/B-GGUF"}, Spec{Name: "B", Source: "hf:a/B-GGUF"}},
		{Spec{Source: "toy-00001-of-00002.gguf"}, Spec{Name: "toy", Source: file}},
		{
			Spec{Name: "kv8", Source: Rehearsal, Flags: []string{" -ctk q8_0 ", "--cache-type-v=q8_0", "", "--chat-template-kwargs", `{"a": "b=c"}`}},
			Spec{Name: "kv8", Source: Rehearsal, Flags: []string{"-ctk", "q8_0", "--cache-type-v", "q8_0", "--chat-template-kwargs", `{"a": "b=c"}`}},
		},
	} {
		for _, spec := range []Spec{c.typed, c.want} {
			if got, err := Check(t.Context(), spec); err != nil || !reflect.DeepEqual(got, c.want) {
				t.Errorf("Check(%+v) = %+v, %v", spec, got, err)
			}
		}
	}
}

func TestCheckRefuses(t *testing.T) {
	t.Chdir(t.TempDir())
	modelFile(t, ".", "half-00001-of-00002.gguf")
	if err := errors.Join(os.WriteFile("pointer.gguf", []byte("version 1"), 0o644), os.Mkdir("dir.gguf", 0o755)); err != nil {
		t.Fatal(err)
	}
	const nowhere = "http://127.0.0.1:1"
	for want, spec := range map[string]Spec{
		`did you mean "qwen-27b"`:       {Source: "qwen27b"},
		"no such file":                  {Source: "missing.gguf"},
		"half-00002-of-00002.gguf":      {Source: "half-00001-of-00002.gguf"},
		"Git LFS pointer":               {Source: "pointer.gguf"},
		"dir.gguf is not a GGUF file":   {Source: "dir.gguf"},
		"write hf:maker/toy:Q8_0":       {Source: "maker/toy:Q8_0"},
		"write hf:OWNER/REPO:QUANT":     {Source: "hf:../../etc"},
		"a URL is not a model":          {Source: nowhere},
		"context of -1":                 {Context: -1},
		"NaN is not a price":            {Price: &Price{Cached: new(math.NaN())}},
		"-1 is not a price":             {Price: &Price{Output: -1}},
		"take llama-server's --port":    {Flags: []string{"--port=1"}},
		"invalid argument: --no-such":   {Flags: []string{"--no-such"}},
		"Unsupported cache type: q9":    {Flags: []string{"-ctk q9"}},
		"chmod +x ./pointer.gguf":       {Binary: "./pointer.gguf"},
		"finding the server's binary":   {Binary: "no-such-server"},
		"no flags or binary":            {Server: nowhere, Flags: []string{"-t 1"}},
		"key_env is set, but no server": {KeyEnv: "KEY"},
		"would cost money":              {Server: nowhere, Warm: true, Price: &Price{}},
		"not the key":                   {Server: nowhere, KeyEnv: "sk-secret"},
		"has a password":                {Server: "http://me:sk-secret@127.0.0.1:1"},
		"not an http or https URL":      {Server: "ftp://me:sk-secret@127.0.0.1"},
	} {
		t.Run(want, func(t *testing.T) {
			_, err := Check(t.Context(), spec)
			wantError(t, err, hint.StatusUsage, want)
			if strings.Contains(err.Error()+hint.Of(err), "sk-secret") {
				t.Errorf("the message repeats a secret: %v", err)
			}
		})
	}
}

var serverAddresses = map[string]string{
	"localhost:8080":                         "http://localhost:8080",
	"HTTP://[::1]:8080/":                     "http://[::1]:8080",
	"https://gpu.test/v1":                    "https://gpu.test",
	"https://gpu.test/llm//V1/":              "https://gpu.test/llm",
	"https://gpu.test/v1/chat/completions#x": "https://gpu.test",
	"https://gpu.test/v1/team/v1":            "https://gpu.test/v1/team",
	"https://gpu.test/av1":                   "https://gpu.test/av1",
}

func TestParseServer(t *testing.T) {
	for typed, want := range serverAddresses {
		if got, err := parseServer(typed); err != nil || got.String() != want {
			t.Errorf("parseServer(%q) = %v, %v; want %s", typed, got, err, want)
		}
	}
}

func FuzzParseServer(f *testing.F) {
	for typed := range serverAddresses {
		f.Add(typed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		u, err := parseServer(typed)
		if err != nil {
			return
		}
		if again, err := parseServer(u.String()); err != nil || again.String() != u.String() {
			t.Errorf("%q became %v, and then %v (%v)", typed, u, again, err)
		}
	})
}

func FuzzCheckFlags(f *testing.F) {
	f.Add("-ctk q8_0 --a=b=c", `{"a": 1}`)
	f.Fuzz(func(t *testing.T, a, b string) {
		flags, err := checkFlags([]string{a, b})
		if err == nil && (slices.Contains(flags, "--port") || len(strings.Join(flags, "")) > len(a+b)) {
			t.Errorf("%q and %q became %q", a, b, flags)
		}
	})
}

func TestServerFlags(t *testing.T) {
	const help = "-c, --ctx-size N\n-np, --parallel N\n--metrics\n-rea, --reasoning [on|off]\n--reasoning-budget N"
	for want, spec := range map[string]Spec{
		"--ctx-size 65536 --parallel 4 --metrics --reasoning off": {},
		"--ctx-size 4096 --metrics --reasoning off -np 1":         {Context: 4096, Flags: []string{"-np", "1"}},
		"--parallel 4 --metrics --ctx_size 99 -rea on":            {Flags: []string{"--ctx_size", "99", "-rea", "on"}},
	} {
		if got := strings.Join(serverFlags(spec, Options{}, help), " "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

const someMetrics = "# HELP a_total x\na_total 1.00326e+06\na_total_more 7\nb{model=\"x} 9\",engine=\"0\"} 2.0\nb{engine=\"1\"} 3 1700000000\nc NaN\n"

func TestMetric(t *testing.T) {
	for name, want := range map[string]int64{"a_total": 1003260, "b": 5, "a": 0, "c": 0} {
		if got, found := metric(someMetrics, name); got != want || found != (want > 0) {
			t.Errorf("%s = %d, %v", name, got, found)
		}
	}
}

func FuzzMetric(f *testing.F) {
	f.Add(someMetrics)
	f.Fuzz(func(t *testing.T, text string) {
		if n, found := metric(text, "b"); n < 0 || n > 0 && !found {
			t.Errorf("%d, %v", n, found)
		}
	})
}

func TestDigestIsRememberedUntilTheFileChanges(t *testing.T) {
	t.Setenv("LAB_CACHE", t.TempDir())
	file := filepath.Join(t.TempDir(), "big.gguf")
	read := func() (sum string, computed bool) {
		var log strings.Builder
		sum, err := digest(t.Context(), file, Options{Log: &log})
		if err != nil {
			t.Fatal(err)
		}
		return sum, log.Len() > 0
	}
	data := make([]byte, rememberAbove)
	if err := os.WriteFile(file, data, 0o644); err != nil {
		t.Fatal(err)
	}
	const zeros = "sha256:080acf35a507ac9849cfcba47dc2ad83e01b75663a516279c8b9d243b719643e" // head -c 16M /dev/zero | sha256sum
	for _, first := range []bool{true, false} {
		if sum, computed := read(); sum != zeros || computed != first {
			t.Errorf("first: %v, computed: %v, %s", first, computed, sum)
		}
	}

	info, err := os.Stat(file)
	if err != nil {
		t.Fatal(err)
	}
	data[0] = 1
	if err := errors.Join(os.WriteFile(file, data, 0o644), os.Chtimes(file, info.ModTime(), info.ModTime())); err != nil {
		t.Fatal(err)
	}
	if sum, _ := read(); sum == zeros {
		t.Error("a file that was replaced, keeping its size and time, kept its digest")
	}
}
