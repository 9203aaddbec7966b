package meter

import (
	"testing"

	"lab/netwatch/exchange"
	"lab/netwatch/internal/wire"
)

func TestASamplingValueGoesOnlyWhereItsServerTakesIt(t *testing.T) {
	for _, c := range []struct{ kind, path, name, want string }{
		{exchange.LlamaServer, "/v1/chat/completions", "min_p", "min_p"},
		{exchange.LlamaServer, "/v1/responses", "repeat_penalty", "repeat_penalty"},
		{exchange.LlamaServer, "/v1/messages", "top_k", "top_k"},
		{exchange.LlamaServer, "/v1/messages", "min_p", ""},
		{exchange.VLLM, "/v1/chat/completions", "repeat_penalty", "repetition_penalty"},
		{exchange.Ollama, "/api/chat", "min_p", "options.min_p"},
		{exchange.Ollama, "/v1/chat/completions", "top_k", ""},
		{"api", "/v1/responses", "presence_penalty", ""},
	} {
		api, _ := wire.Route("POST", c.path)
		if got := samplingPath(c.kind, api, c.name); got != c.want {
			t.Errorf("%s on %s of %s goes to %q, want %q", c.name, c.path, c.kind, got, c.want)
		}
	}
}
