package meter

import (
	"flag"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"lab/netwatch/exchange"
	"lab/netwatch/internal/wire"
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

func TestUseIsBounded(t *testing.T) {
	for want, use := range map[string]func(*Meter) error{
		"more than 256 model requests at once": func(m *Meter) error { return m.admit(&call{Call: &exchange.Call{}}) },
		"more than 10000 model requests": func(m *Meter) error {
			c := &call{Call: &exchange.Call{API: wire.Chat}}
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
		if m.exceeded != want {
			t.Errorf("stopped by %q, want %q", m.exceeded, want)
		}
	}
}
