package wire

import (
	"cmp"
	"regexp"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// Chat is OpenAI's chat completions.
var Chat = register(&API{
	Name:      "chat",
	Paths:     []string{"/v1/chat/completions", "/chat/completions"},
	OtherGets: []string{"/v1/models", "/models"},
	otherGet:  regexp.MustCompile(`^/v1/models/\w[\w.:-]*$`).MatchString,

	Temperature: "temperature",
	Seed:        "seed",
	Thinking: Thinking{
		Templated: true,
		VLLM:      true,
		OllamaOff: []Edit{{Path: "reasoning"}, {"reasoning_effort", `"none"`}},
	},

	MaxTokens: []string{"max_tokens", "max_completion_tokens", "n_predict"},
	Formats:   []string{"response_format", "json_schema", "grammar", "stop"},
	MustCall:  `"required"`,
	OneTool: func(name, schema string) string {
		return `[{"type":"function","function":{"name":` + JSON(name) + `,"parameters":` + schema + `}}]`
	},
	ParallelCalls: "parallel_tool_calls",
	Grammar:       true,

	request:  chatRequest,
	event:    chatEvent,
	chatForm: ParseObject,
})

func chatRequest(body gjson.Result) Request {
	r := Request{Several: several(body)}
	for _, m := range items(body.Get("messages")) {
		r.Messages = append(r.Messages, chatMessage(m))
	}
	for _, t := range items(body.Get("tools")) {
		r.Tools = append(r.Tools, newTool(first(t, "function", "custom"), "parameters"))
	}
	choice := body.Get("tool_choice")
	r.MustCall = required(r.Tools, choice.Get("function.name").Str, choice.Str == "required")
	format := body.Get("response_format")
	r.Schema = cmp.Or(first(format, "json_schema.schema", "schema").Raw, body.Get("json_schema").Raw)
	if format.Get("type").Str == "json_object" {
		r.Schema = cmp.Or(r.Schema, `{"type":"object"}`)
	}
	return r
}

func several(body gjson.Result) bool { return first(body, "n", "n_cmpl").Int() > 1 }

func chatMessage(m gjson.Result) event.Message {
	message := event.Message{Role: role(m.Get("role").Str), Text: text(first(m, "content", "refusal"))}
	if message.Role == "tool" {
		return result(m.Get("tool_call_id").Str, message.Text)
	}
	message.Reasoning = first(m, "reasoning_content", "reasoning", "thinking").Str
	for _, c := range items(m.Get("tool_calls")) {
		message.Calls = append(message.Calls, event.ToolCall{
			ID:        c.Get("id").Str,
			Name:      first(c, "function.name", "custom.name").Str,
			Arguments: first(c, "function.arguments", "custom.input").String(),
		})
	}
	return message
}

func chatEvent(r *reading, v gjson.Result) {
	chatCounts(r, v)
	choice := firstChoice(r, v)
	if whole := choice.Get("message"); whole.IsObject() {
		r.add(chatMessage(whole))
		return
	}
	delta := choice.Get("delta")
	r.text.WriteString(text(first(delta, "content", "refusal")))
	r.reasoning.WriteString(first(delta, "reasoning_content", "reasoning").Str)
	for _, piece := range items(delta.Get("tool_calls")) {
		index, id := piece.Get("index").Int(), piece.Get("id").Str
		if c := r.byIndex[index]; c != nil && id != "" && c.id != "" && c.id != id {
			delete(r.byIndex, index) // some servers give every call the index 0
		}
		c := r.call(index)
		c.id, c.name = cmp.Or(c.id, id), cmp.Or(c.name, piece.Get("function.name").Str)
		c.arguments.WriteString(piece.Get("function.arguments").String())
	}
}

// firstChoice gives the choice that agents read, and notes when it has finished.
func firstChoice(r *reading, v gjson.Result) gjson.Result {
	for _, choice := range items(v.Get("choices")) {
		if choice.Get("index").Int() == 0 {
			r.Complete = r.Complete || choice.Get("finish_reason").Str != ""
			return choice
		}
	}
	return gjson.Result{}
}

// chatCounts reads timings too, since a stream has no usage unless the agent asks for it.
func chatCounts(r *reading, v gjson.Result) {
	r.timings(v.Get("timings"))
	if usage := v.Get("usage"); usage.IsObject() {
		count(&r.Prompt, usage.Get("prompt_tokens"))
		count(&r.Cached, usage.Get("prompt_tokens_details.cached_tokens"))
		count(&r.CacheWrite, usage.Get("prompt_tokens_details.cache_write_tokens"))
		count(&r.Output, usage.Get("completion_tokens"))
	}
}
