package wire

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// Messages is Anthropic's Messages API.
var Messages = register(&API{
	Name:       "messages",
	Paths:      []string{"/v1/messages"},
	OtherPosts: []string{"/v1/messages/count_tokens"},
	Query:      map[string]string{"beta": "true"},
	Authorize:  messagesAuthorize,

	Temperature:       "temperature",
	Sampling:          []string{"top_p", "top_k"},
	Effort:            "output_config.effort",
	OllamaThinkingOff: []Edit{{"thinking", `{"type":"disabled"}`}},

	MaxTokens: []string{"max_tokens"},
	Formats:   []string{"stop_sequences"},
	MustCall:  `{"type":"any"}`,
	OneTool: func(name, schema string) string {
		return `[{"name":` + JSON(name) + `,"input_schema":` + schema + `}]`
	},

	Write: Writer{messagesWhole, messagesStream},

	model:   "message.model",
	request: messagesRequest,
	event:   messagesEvent,
	asChat:  messagesChat,
})

// messagesAuthorize adds Anthropic's header beside the bearer token, since servers of this API disagree on which they read.
func messagesAuthorize(r *http.Request, key string) {
	if r.Header.Get("Anthropic-Version") != "" || strings.Contains(r.URL.Path, "/v1/messages") {
		r.Header.Set("X-Api-Key", key)
	}
}

func messagesRequest(body gjson.Result) Request {
	var r Request
	if system := text(body.Get("system")); system != "" {
		r.Messages = append(r.Messages, event.Message{Role: "system", Text: unstamp(system)})
	}
	for _, m := range items(body.Get("messages")) {
		said, texts, results := blocks(m.Get("content"))
		for _, block := range results {
			output := result(block.Get("tool_use_id").Str, text(block.Get("content")))
			output.Failed = new(block.Get("is_error").Bool())
			r.Messages = append(r.Messages, output)
		}
		if said.Role = role(m.Get("role").Str); len(results) == 0 || len(texts) > 0 {
			r.Messages = append(r.Messages, said)
		}
	}
	r.Tools = each(items(body.Get("tools")), func(t gjson.Result) Tool { return newTool(t, "input_schema") })
	choice := body.Get("tool_choice")
	r.MustCall = required(r.Tools, choice.Get("name").Str, choice.Get("type").Str == "any")
	return r
}

var stamp = regexp.MustCompile(`\A(x-anthropic-billing-header:[^\n]*?cch=).{5};`)

// unstamp evens out a checksum that changes with each request, as servers do before they look in their cache.
func unstamp(system string) string { return stamp.ReplaceAllString(system, "${1}fffff;") }

// blocks sorts a message's content into what its author says, that text block by block, and tools' results.
func blocks(content gjson.Result) (said event.Message, texts []string, results []gjson.Result) {
	if content.Type == gjson.String {
		texts = append(texts, content.Str)
	}
	var reasoning strings.Builder
	for _, block := range items(content) {
		switch block.Get("type").Str {
		case "thinking", "redacted_thinking":
			reasoning.WriteString(block.Get("thinking").Str)
		case "tool_use":
			said.Calls = append(said.Calls, event.ToolCall{ID: block.Get("id").Str, Name: block.Get("name").Str, Arguments: cmp.Or(block.Get("input").Raw, "{}")})
		case "tool_result":
			results = append(results, block)
		default:
			texts = append(texts, partText(block))
		}
	}
	said.Text, said.Reasoning = strings.Join(texts, "\n"), reasoning.String()
	return said, texts, results
}

func messagesEvent(r *reading, v gjson.Result) {
	switch v.Get("type").Str {
	case "message":
		said, _, _ := blocks(v.Get("content"))
		r.add(said)
		r.stop(v.Get("stop_reason").Str)
		messagesCounts(r, v.Get("usage"))
	case "message_start":
		messagesCounts(r, v.Get("message.usage"))
		r.Output = nil // so far only the first token
	case "content_block_start":
		if block := v.Get("content_block"); block.Get("type").Str == "tool_use" {
			c := r.call(v.Get("index").Int())
			c.id, c.name = block.Get("id").Str, block.Get("name").Str
		} else {
			r.text.WriteString(block.Get("text").Str)
		}
	case "content_block_delta":
		delta := v.Get("delta")
		r.text.WriteString(delta.Get("text").Str)
		r.reasoning.WriteString(delta.Get("thinking").Str)
		if c := r.byIndex[v.Get("index").Int()]; c != nil {
			c.arguments.WriteString(delta.Get("partial_json").Str)
		}
	case "message_delta":
		r.Complete = r.Complete || v.Get("delta.stop_reason").Str != ""
		r.stop(v.Get("delta.stop_reason").Str)
		messagesCounts(r, v.Get("usage"))
	case "message_stop":
		r.Complete = true
	}
}

// messagesCounts adds up the prompt, since here input_tokens is only the part that met no cache.
func messagesCounts(r *reading, usage gjson.Result) {
	r.noteSteps(usage)
	count(&r.uncached, usage.Get("input_tokens"))
	count(&r.Cached, usage.Get("cache_read_input_tokens"))
	count(&r.CacheWrite, usage.Get("cache_creation_input_tokens"))
	count(&r.Output, usage.Get("output_tokens"))
	if r.uncached != nil {
		r.Prompt = new(*r.uncached + orZero(r.Cached) + orZero(r.CacheWrite))
	}
}

func messagesChat(body gjson.Result) (messages []object) {
	abutted := func(content gjson.Result) string {
		_, texts, _ := blocks(content)
		return strings.Join(texts, "")
	}
	if system := first(body, "system"); system.Exists() {
		messages = append(messages, object{"role": "system", "content": unstamp(abutted(system))})
	}
	for _, m := range items(body.Get("messages")) {
		said, texts, results := blocks(m.Get("content"))
		parts, calls := each(texts, textPart), each(said.Calls, chatCall)
		message := object{"role": m.Get("role").Str, "content": parts}
		if len(calls) > 0 {
			message["tool_calls"] = calls
		}
		if said.Reasoning != "" {
			message["reasoning_content"] = said.Reasoning
		}
		if len(parts)+len(calls)+len(said.Reasoning) > 0 {
			messages = append(messages, message)
		}
		for _, block := range results {
			messages = append(messages, object{"role": "tool", "tool_call_id": block.Get("tool_use_id").Str, "content": abutted(block.Get("content"))})
		}
	}
	return messages
}

func messagesEnvelope(s Said, content []object, stop any, output int) object {
	return object{
		"id": "chatcmpl-" + s.ID, "type": "message", "role": "assistant", "model": s.Model,
		"content": content, "stop_reason": stop, "stop_sequence": nil,
		"usage": object{"input_tokens": s.Prompt, "cache_read_input_tokens": 0, "output_tokens": output},
	}
}

func messagesStop(s Said) string { return s.finishReason("end_turn", "tool_use", "max_tokens") }

func messagesWhole(s Said) any {
	content := []object{}
	if s.Text != "" {
		content = append(content, textPart(s.Text))
	}
	if s.Call != nil {
		input := json.RawMessage(s.Call.Arguments)
		if !json.Valid(input) {
			input = json.RawMessage("{}") // this form has no place for arguments that are not JSON
		}
		content = append(content, object{"type": "tool_use", "id": s.Call.ID, "name": s.Call.Name, "input": input})
	}
	return messagesEnvelope(s, content, messagesStop(s), s.Output)
}

func messagesStream(s Said) (events, closing []string) {
	events = append(events, namedEvent("message_start", object{"message": messagesEnvelope(s, []object{}, nil, 0)}))
	block := func(start object, kind, field, text string) {
		index := len(closing)
		events = append(events, namedEvent("content_block_start", object{"index": index, "content_block": start}))
		for _, piece := range pieces(text) {
			events = append(events, namedEvent("content_block_delta", object{"index": index, "delta": object{"type": kind, field: piece}}))
		}
		closing = append(closing, namedEvent("content_block_stop", object{"index": index}))
	}
	if s.Text != "" {
		block(textPart(""), "text_delta", "text", s.Text)
	}
	if s.Call != nil {
		block(object{"type": "tool_use", "id": s.Call.ID, "name": s.Call.Name}, "input_json_delta", "partial_json", s.Call.Arguments)
	}
	end := object{"delta": object{"stop_reason": messagesStop(s), "stop_sequence": nil}, "usage": object{"output_tokens": s.Output}}
	return events, append(closing, namedEvent("message_delta", end), namedEvent("message_stop", object{}))
}
