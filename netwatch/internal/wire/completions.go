package wire

import (
	"slices"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// Completions is OpenAI's plain text completions.
var Completions = register(&API{
	Name:  "completions",
	Paths: []string{"/v1/completions"},

	Temperature: "temperature",
	Sampling:    []string{"top_p", "presence_penalty", "frequency_penalty"},
	Seed:        "seed",

	MaxTokens: []string{"max_tokens", "n_predict"},
	Formats:   []string{"json_schema", "grammar", "stop"},
	Grammar:   true,

	Write: Writer{func(s Said) any { return completionsLast(s, s.Text) }, completionsStream},

	request: rawRequest,
	event: func(r *reading, v gjson.Result) {
		chatCounts(r, v)
		r.text.WriteString(firstChoice(r, v).Get("text").Str)
	},
})

// rawRequest reads a prompt that is text, token numbers, or a list of prompts.
func rawRequest(body gjson.Result) Request {
	prompt := first(body, "prompt.prompt_string", "prompt")
	r := Request{Raw: true, Several: several(body), Schema: body.Get("json_schema").Raw}
	content := prompt.String()
	if list := items(prompt); len(list) > 0 && !slices.ContainsFunc(list, isToken) {
		content = text(prompt)
		r.Several = r.Several || len(list) > 1
	}
	r.Messages = []event.Message{{Role: "user", Text: content}}
	return r
}

func isToken(v gjson.Result) bool { return v.Type == gjson.Number }

func completionsChunk(s Said, text string, finish any) object {
	return chatEnvelope(s, "text_completion", object{"index": 0, "text": text, "logprobs": nil, "finish_reason": finish})
}

func completionsLast(s Said, text string) object {
	return withChatUsage(s, completionsChunk(s, text, s.finishReason("stop", "stop", "length")))
}

func completionsStream(s Said) (events, closing []string) {
	events = each(pieces(s.Text), func(piece string) string { return dataEvent(completionsChunk(s, piece, nil)) })
	return events, []string{dataEvent(completionsLast(s, "")), chatDone}
}
