package model

import (
	"context"
	"errors"
	"net/http"
	"time"

	"lab/lab/record"
	"lab/netwatch/exchange"
)

// compatible drives any other server through the OpenAI API, and the little that vLLM and LM Studio add to it.
type compatible struct {
	*client
	patience time.Duration
}

func (c compatible) load(context.Context) error { return nil } // the first probe does, where lab may send one

func (c compatible) describe(ctx context.Context) (description, error) {
	d := description{Model: record.Model{Loaded: c.Model}}
	path, entries, length := "/v1/models", "data", "max_model_len"
	switch c.Kind {
	case lmStudio:
		path, entries, length = "/api/v1/models", "models.#.loaded_instances|@flatten", "config.context_length"
	case exchange.VLLM:
		version, _ := c.get(ctx, "/version") // unknown if a gateway hides it
		d.Build = version.Get("version").Str
		d.probeWords = 2048 // it caches whole blocks, which for a hybrid model are hundreds of tokens
	}
	model, err := c.entry(ctx, path, entries, "id")
	if statusOf(err) == http.StatusNotFound {
		return d, nil
	}
	d.Context = int(model.Get(length).Int())
	return d, err
}

func (c compatible) busy(ctx context.Context) (bool, error) {
	if c.Kind != exchange.VLLM {
		return false, nil
	}
	return c.gaugesAboveZero(ctx, "vllm:num_requests_running", "vllm:num_requests_waiting")
}

// probe uses chat, which every such server has. The replies carry no times.
func (c compatible) probe(ctx context.Context, prompt string, tokens int) (sample, error) {
	path, fields := "/v1/chat/completions", object{"messages": []object{{"role": "user", "content": prompt}}}
	if c.Kind == exchange.VLLM { // a chat template would give all probes a common start
		path, fields = "/v1/completions", object{"prompt": prompt}
	}
	fields["max_tokens"] = tokens
	reply, err := c.post(ctx, path, fields)
	s := sample{cached: count(reply.Get("usage.prompt_tokens_details.cached_tokens"))}
	if s.cached == nil && c.Kind == exchange.VLLM && reply.Get("usage").Exists() {
		s.cached = new(int64) // vLLM leaves the count out when it is zero
	}
	return s, err
}

func (c compatible) resets() []reset {
	if c.Kind != exchange.VLLM {
		return nil
	}
	return []reset{{run: c.resetPrefixCache}}
}

// resetPrefixCache empties vLLM's cache. While a request that has just ended still holds blocks,
// vLLM answers 200 with success false. Older versions answer with no body.
func (c compatible) resetPrefixCache(ctx context.Context) error {
	err := poll(ctx, 50*time.Millisecond, min(c.patience, settleTime), "vLLM to empty its prompt cache", func() (bool, error) {
		reply, err := c.post(ctx, "/reset_prefix_cache", nil)
		return !reply.IsObject() || reply.Get("success").Bool(), err
	})
	if errors.Is(err, errOverdue) {
		return doubt("vLLM answers that its prompt cache is in use, and does not empty it")
	}
	return err
}

func (c compatible) advice() advice {
	if c.Kind == exchange.VLLM {
		return advice{
			cache:   "start vLLM with VLLM_SERVER_DEV_MODE=1 and --enable-prompt-tokens-details",
			tools:   "start vLLM with --enable-auto-tool-choice and the --tool-call-parser for this model",
			context: "start vLLM with --max-model-len %d",
		}
	}
	return advice{
		cache:   "for fair figures, serve the model with llama-server",
		tools:   "turn on tool calls in the server, or choose a model that has them",
		context: "load the model with a context of %d",
	}
}
