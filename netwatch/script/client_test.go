package script_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

type (
	obj  = map[string]any
	list = []any
)

// heard is a reply as a client reads it. The readers here share no code with lab's own.
type heard struct {
	text, id, tool, arguments string
	finish                    string // in the API's own words; empty if the reply never said that it had finished
}

// dialect is how a stand-in agent speaks one API.
type dialect struct {
	name, path string
	tools      bool   // the API carries tool calls
	length     string // the finish reason at the length limit; empty if llama-server gives none
	request    func(history list, tools bool) obj
	ran        func(call heard, output string) list
	read       func(h *heard, v gjson.Result) // takes in a whole reply, or one event of a stream
}

func say(role, content string) obj { return obj{"role": role, "content": content} }

var commandSchema = obj{"type": "object", "properties": obj{"command": obj{"type": "string"}}, "required": list{"command"}}

func offering(tool obj, field string) func(list, bool) obj {
	return func(history list, tools bool) obj {
		request := obj{field: history, "max_tokens": 4096}
		if tools {
			request["tools"] = list{tool}
		}
		return request
	}
}

func rendered(history list, _ bool) obj {
	var prompt strings.Builder
	for _, m := range history {
		fmt.Fprintln(&prompt, m.(obj)["role"], m.(obj)["content"])
	}
	return obj{"prompt": prompt.String()}
}

var dialects = []dialect{{
	name: "chat", path: "/v1/chat/completions", tools: true, length: "length",
	request: offering(obj{"type": "function", "function": obj{"name": "bash", "parameters": commandSchema}}, "messages"),
	ran: func(c heard, output string) list {
		return list{
			obj{"role": "assistant", "tool_calls": list{obj{"id": c.id, "type": "function", "function": obj{"name": c.tool, "arguments": c.arguments}}}},
			obj{"role": "tool", "tool_call_id": c.id, "content": output},
		}
	},
	read: func(h *heard, v gjson.Result) {
		for _, m := range v.Get("choices.0.[message,delta]").Array() {
			h.text += m.Get("content").Str
			h.id += m.Get("tool_calls.0.id").Str
			h.tool += m.Get("tool_calls.0.function.name").Str
			h.arguments += m.Get("tool_calls.0.function.arguments").Str
		}
		h.finish += v.Get("choices.0.finish_reason").Str
	},
}, {
	name: "responses", path: "/v1/responses", tools: true,
	request: offering(obj{"type": "function", "name": "bash", "parameters": commandSchema}, "input"),
	ran: func(c heard, output string) list {
		return list{
			obj{"type": "function_call", "call_id": c.id, "name": c.tool, "arguments": c.arguments},
			obj{"type": "function_call_output", "call_id": c.id, "output": output},
		}
	},
	read: func(h *heard, v gjson.Result) {
		switch v.Get("type").Str {
		case "response.output_text.delta":
			h.text += v.Get("delta").Str
		case "response.output_item.added":
			h.id, h.tool = v.Get("item.call_id").Str, v.Get("item.name").Str
		case "response.function_call_arguments.delta":
			h.arguments += v.Get("delta").Str
		case "response.completed":
			h.finish = v.Get("response.status").Str
		case "":
			item := v.Get("output.0")
			*h = heard{item.Get("content.0.text").Str, item.Get("call_id").Str, item.Get("name").Str, item.Get("arguments").Str, v.Get("status").Str}
		}
	},
}, {
	name: "messages", path: "/v1/messages", tools: true, length: "max_tokens",
	request: offering(obj{"name": "bash", "input_schema": commandSchema}, "messages"),
	ran: func(c heard, output string) list {
		return list{
			obj{"role": "assistant", "content": list{obj{"type": "tool_use", "id": c.id, "name": c.tool, "input": json.RawMessage(c.arguments)}}},
			obj{"role": "user", "content": list{obj{"type": "tool_result", "tool_use_id": c.id, "content": output}}},
		}
	},
	read: func(h *heard, v gjson.Result) {
		for _, block := range v.Get("[content.0,content_block,delta]").Array() {
			h.text += block.Get("text").Str
			h.id += block.Get("id").Str
			h.tool += block.Get("name").Str
			h.arguments += block.Get("input").Raw + block.Get("partial_json").Str
		}
		h.finish += cmp.Or(v.Get("stop_reason").Str, v.Get("delta.stop_reason").Str)
	},
}, {
	name: "completions", path: "/v1/completions", length: "length", request: rendered,
	read: func(h *heard, v gjson.Result) {
		h.text += v.Get("choices.0.text").Str
		h.finish += v.Get("choices.0.finish_reason").Str
	},
}, {
	name: "native", path: "/completion", length: "limit", request: rendered,
	read: func(h *heard, v gjson.Result) {
		h.text += v.Get("content").Str
		h.finish += v.Get("stop_type").Str
	},
}}

func (d dialect) hear(body string, stream bool) (h heard) {
	if !stream && gjson.Valid(body) {
		d.read(&h, gjson.Parse(body))
	}
	for line := range strings.Lines(body) {
		if data, found := strings.CutPrefix(line, "data: {"); found {
			d.read(&h, gjson.Parse("{"+data))
		}
	}
	return h
}
