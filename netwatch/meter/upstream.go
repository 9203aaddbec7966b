package meter

import (
	"net/http"
	"net/url"

	"lab/netwatch/meter/internal/wire"
)

// The kinds of server whose differences matter on the route. Any other kind
// is sent nothing but the public OpenAI and Anthropic fields.
const (
	LlamaServer = "llama-server"
	Ollama      = "ollama"
	VLLM        = "vllm"
)

// Upstream is the server that a route leads to.
type Upstream struct {
	URL       *url.URL          // without /v1; it may have a path prefix
	Key       string            // added on the way out, and kept from the agent and the record
	Model     string            // if set, it replaces the model that the agent names
	Router    bool              // a llama-server in router mode, whose GET routes need Model too
	Kind      string            // LlamaServer, Ollama, VLLM or any other name
	Transport http.RoundTripper // nil: one that uses the host's proxy and CA settings
}

var defaultTransport = func() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.WriteBufferSize, t.ReadBufferSize = bufferSize, bufferSize
	return t
}()

func (u Upstream) transport() http.RoundTripper {
	if u.Transport != nil {
		return u.Transport
	}
	return defaultTransport
}

// authorize adds the key.
func (u Upstream) authorize(r *http.Request) {
	if u.Key == "" {
		return
	}
	r.Header.Set("Authorization", "Bearer "+u.Key)
	for _, api := range wire.All() {
		if api.Authorize != nil {
			api.Authorize(r, u.Key)
		}
	}
}
