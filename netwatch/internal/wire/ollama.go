package wire

import (
	"slices"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// Ollama is Ollama's own /api/chat and /api/generate.
var Ollama = register(&API{
	Name:       "ollama",
	Paths:      []string{"/api/chat", "/api/generate"},
	OtherPosts: []string{"/api/show"},
	OtherGets:  []string{"/api/tags", "/api/version"},

	Temperature:       "options.temperature",
	Sampling:          []string{"top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repeat_penalty"},
	Seed:              "options.seed",
	OllamaThinkingOff: []Edit{{"think", "false"}},

	MaxTokens: []string{"options.num_predict"},

	streams: true,
	request: ollamaRequest,
	event:   ollamaEvent,
})

func ollamaRequest(body gjson.Result) Request {
	if body.Get("messages").Exists() {
		return chatRequest(body)
	}
	r := rawRequest(body)
	if system := body.Get("system").Str; system != "" {
		r.Raw, r.Messages = false, slices.Insert(r.Messages, 0, event.Message{Role: "system", Text: system})
	}
	return r
}

func ollamaEvent(r *reading, v gjson.Result) {
	r.add(chatMessage(v.Get("message")))
	r.add(event.Message{Text: v.Get("response").Str, Reasoning: v.Get("thinking").Str})
	done := v.Get("done")
	if done.Exists() {
		r.Complete = done.Bool() // a stream cut after one line is still one JSON value
	}
	if done.Bool() {
		r.stop(v.Get("done_reason").Str)
		count(&r.Prompt, v.Get("prompt_eval_count"))
		count(&r.Cached, v.Get("prompt_eval_cached_count"))
		count(&r.Output, v.Get("eval_count"))
		seconds(&r.PromptSeconds, v.Get("prompt_eval_duration"), 1e9)
		seconds(&r.OutputSeconds, v.Get("eval_duration"), 1e9)
	}
}
