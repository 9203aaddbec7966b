package meter

import (
	"flag"
	"io"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"lab/netwatch/event"
	"lab/netwatch/meter/internal/wire"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func TestMaskHoweverTheReplyIsSplit(t *testing.T) {
	const key = "sk-sk-0123456789"
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.SampledFrom([]string{key, key[:3], key[3:], key[:9], key[9:], "\n\n", strings.Repeat("x", 4090)})).Draw(t, "pieces")
		var reads []io.Reader
		for _, piece := range pieces {
			reads = append(reads, strings.NewReader(piece))
		}
		got, err := io.ReadAll(newMask(key, false).reader(io.MultiReader(reads...)))
		if want := strings.ReplaceAll(strings.Join(pieces, ""), key, strings.Repeat("*", len(key))); err != nil || string(got) != want {
			t.Fatalf("got %q and %v, want %q", got, err, want)
		}
	})
}

func TestShortKeyIsMaskedOnlyInErrors(t *testing.T) {
	if reply, failure := newMask("test", false).all("pytest"), newMask("test", true).all("key test"); reply != "pytest" || failure != "key ****" {
		t.Errorf("got %q and %q", reply, failure)
	}
}

func TestPrefixTree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		prompts := rapid.SliceOf(rapid.SliceOfN(rapid.Int32Range(0, 2), 0, 8)).Draw(t, "prompts")
		var tree prefixTree
		for i, prompt := range prompts {
			want := len(prompt)
			for want > 0 && !slices.ContainsFunc(prompts[:i], func(p []int32) bool { return len(p) >= want && slices.Equal(p[:want], prompt[:want]) }) {
				want--
			}
			if got := tree.add(prompt); got != want {
				t.Fatalf("prompt %d shares %d, want %d", i, got, want)
			}
		}
	})
}

func TestTranscriptIsBounded(t *testing.T) {
	var tr transcriber
	large := strings.Repeat("x", maxTranscript/4)
	for i := range 8 {
		tr.add(i, wire.Request{}, event.Message{Role: "assistant", Calls: []event.ToolCall{{ID: "a", Arguments: large}}}, true)
	}
	messages, threads := tr.finish()
	if len(threads) != 8 || len(messages) != 4 || !strings.Contains(messages[3].Text, "the transcript stops here") {
		t.Errorf("%d exchanges and %d messages", len(threads), len(messages))
	}
}

func TestUseIsBounded(t *testing.T) {
	for want, use := range map[string]func(*Meter) error{
		"more than 256 model requests at once": func(m *Meter) error { return m.admit(&call{}) },
		"more than 10000 model requests": func(m *Meter) error {
			c := &call{api: wire.Chat}
			defer m.release(c)
			return m.admit(c)
		},
		"more than 128 MiB of model requests at once": func(m *Meter) error { return m.charge(&call{}, 1<<20) },
		"more than 1024 MiB of model requests and replies": func(m *Meter) error {
			c := &call{}
			defer m.release(c)
			return m.charge(c, 1<<20)
		},
	} {
		m := New(Config{})
		for i := 0; i <= maxExchanges && use(m) == nil; {
			i++
		}
		if m.use.exceeded != want {
			t.Errorf("stopped by %q, want %q", m.use.exceeded, want)
		}
	}
}
