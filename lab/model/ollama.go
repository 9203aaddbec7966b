package model

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/tidwall/gjson"

	"lab/lab/record"
)

// ollama drives Ollama through its native API.
type ollama struct{ *client }

func (o ollama) load(ctx context.Context) error {
	if tag, err := o.entry(ctx, "/api/tags", "models", "name"); err != nil || hosted(tag) {
		return err
	}
	if running, err := o.entry(ctx, "/api/ps", "models", "name"); err != nil || running.Exists() {
		return err
	}
	_, err := o.post(ctx, "/api/generate", object{"stream": false}) // with no prompt, this only loads
	return err
}

// hosted reports whether Ollama passes a model's requests on to a cloud.
func hosted(tag gjson.Result) bool { return tag.Get("remote_host").Str != "" }

func (o ollama) describe(ctx context.Context) (description, error) {
	version, err1 := o.get(ctx, "/api/version")
	tag, err2 := o.entry(ctx, "/api/tags", "models", "name")
	running, err3 := o.entry(ctx, "/api/ps", "models", "name")
	d := description{
		Model: record.Model{Loaded: o.Model, Build: version.Get("version").Str, Context: int(running.Get("context_length").Int())},
		paid:  hosted(tag),
	}
	if digest := tag.Get("digest").Str; digest != "" {
		d.Digest = "sha256:" + digest
	}
	if size, onGPU := running.Get("size").Int(), running.Get("size_vram").Int(); onGPU > 0 {
		d.Backend = fmt.Sprintf("GPU (%d%% of the model)", 100*onGPU/max(size, onGPU))
	} else if size > 0 {
		d.Backend = "CPU"
	}
	if err := cmp.Or(err1, err2, err3); err != nil || d.paid {
		return d, err
	}
	shown, err := o.post(ctx, "/api/show", nil)
	d.Template = shown.Get("template").Str
	return d, err
}

// busy cannot tell. It need not: a model is unloaded only once its requests have ended.
func (o ollama) busy(context.Context) (bool, error) { return false, nil }

func (o ollama) probe(ctx context.Context, prompt string, tokens int) (sample, error) {
	reply, err := o.post(ctx, "/api/generate", object{
		"prompt": prompt, "raw": true, "stream": false, "options": object{"num_predict": tokens, "temperature": 0},
	})
	s := sample{promptPerSecond: rate(reply.Get("prompt_eval_count").Float(), reply.Get("prompt_eval_duration").Float()/1e9)}
	if n := reply.Get("eval_count").Float(); n >= leastOutput {
		s.outputPerSecond = rate(n, reply.Get("eval_duration").Float()/1e9)
	}
	return s, err
}

func (o ollama) resets() []reset { return []reset{{run: o.reload, reloads: true, certain: true}} }

// reload sees the model gone from memory, and its cache with it, before loading it again.
func (o ollama) reload(ctx context.Context) error {
	if _, err := o.post(ctx, "/api/generate", object{"keep_alive": 0, "stream": false}); err != nil {
		return err
	}
	err := poll(ctx, 10*time.Millisecond, workTimeout, "Ollama to unload "+o.Model, func() (bool, error) {
		running, err := o.entry(ctx, "/api/ps", "models", "name")
		return !running.Exists(), err
	})
	if err != nil {
		return err
	}
	return o.load(ctx)
}

func (o ollama) advice() advice {
	return advice{
		cache:   "let nothing else use the model during the run",
		tools:   "choose a model for which `ollama show` lists tools, or give it a TEMPLATE that has them",
		context: "start Ollama with OLLAMA_CONTEXT_LENGTH=%d, since it cuts longer prompts without a word",
	}
}
