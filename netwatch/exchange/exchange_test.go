package exchange

import (
	"flag"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"lab/netwatch/event"
	"lab/netwatch/internal/wire"
)

func init() { _ = flag.Set("rapid.seed", "1") }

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

func TestServersOwnMessages(t *testing.T) {
	text, err := os.ReadFile("testdata/server-messages.txt")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if line[0] == '#' {
			continue
		}
		fields := strings.SplitN(strings.TrimSpace(line), " | ", 4)
		status, _ := strconv.Atoi(fields[1])
		exchanges := []event.Exchange{{Status: status, Error: fields[3]}}
		for name, message := range map[string]string{"refusal": Refusal(exchanges), "overflow": Overflow(exchanges), "fault": Fault(exchanges)} {
			if (message != "") != (name == fields[0]) {
				t.Errorf("%q is %s, but its %s is %q", fields[3], fields[0], name, message)
			}
		}
	}
}
