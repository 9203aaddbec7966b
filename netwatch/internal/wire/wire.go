// Package wire reads the requests and replies of the model APIs, one file an
// API, into one form. It is lenient: what it does not know it leaves out, and a
// count that a reply does not give stays nil.
package wire

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// maxItems bounds how many messages, parts or tools of one list are read.
const maxItems = 20_000

// Request is what an agent asks of the model.
type Request struct {
	Messages []event.Message
	Tools    []Tool
	Raw      bool // the agent rendered the prompt itself, and it is the one message
	Stream   bool
	Several  bool   // more than one completion is asked for
	MustCall *Tool  // the tool whose call the agent requires
	Schema   string // the JSON schema that the reply must follow

	MaxTokens int64 // the agent's limit on the reply, or 0
	Managed   bool  // the agent lets the server keep or shorten the history
}

// Tool is a function that the model may call.
type Tool struct {
	Name   string
	Schema string // of its arguments
	Chat   string // its definition as llama-server hands it to a template
}

func newTool(function gjson.Result, schemaMember string) Tool {
	t := Tool{Name: function.Get("name").Str, Schema: cmp.Or(function.Get(schemaMember).Raw, "{}")}
	t.Chat = `{"type":"function","function":{"name":` + JSON(t.Name) + `,"description":` + JSON(function.Get("description").Str) + `,"parameters":` + t.Schema + "}}"
	return t
}

// Request reads a request's body, which has passed Inspect.
func (a *API) Request(body string) Request {
	root := gjson.Parse(body)
	r := a.request(root)
	stream := first(root, "stream")
	r.Stream = stream.Bool() || (a.streams && !stream.Exists())
	r.Messages = joinAssistant(r.Messages)
	r.MaxTokens = max(first(root, a.MaxTokens...).Int(), 0)
	r.Managed = managing.MatchString(body) || first(root, "previous_response_id", "conversation").Exists()
	return r
}

// managing matches the settings and blocks of a history that the server shortens at the agent's wish. In a text, the quotes would be escaped.
var managing = regexp.MustCompile(`"type":\s*"(compaction|compact_\d+|clear_tool_uses_\d+)"`)

// ChatForm gives the chat request that llama-server renders to the same prompt
// as this body. It is nil for an API without a template.
func (a *API) ChatForm(body string) *Object {
	if a == Chat {
		return ParseObject(body)
	} else if a.asChat == nil {
		return nil
	}
	request, form := gjson.Parse(body), new(Object)
	form.Set("messages", JSON(a.asChat(request)))
	if tools := a.request(request).Tools; len(tools) > 0 {
		form.Set("tools", ChatTools(tools))
	}
	if effort := request.Get(a.Effort); effort.Type == gjson.String {
		form.Set("reasoning_effort", effort.Raw)
	}
	if kwargs := request.Get("chat_template_kwargs"); kwargs.IsObject() {
		form.Set("chat_template_kwargs", kwargs.Raw)
	}
	return form
}

// ChatTools lists tools in the chat API's form.
func ChatTools(tools []Tool) string {
	return "[" + strings.Join(each(tools, func(t Tool) string { return t.Chat }), ",") + "]"
}

// ToolNames lists the names of the request's tools, in their order.
func (r Request) ToolNames() []string { return each(r.Tools, func(t Tool) string { return t.Name }) }

// each converts every item of a list. The result is never nil, so that JSON writes it as a list.
func each[From, To any](list []From, convert func(From) To) []To {
	all := make([]To, len(list))
	for i, item := range list {
		all[i] = convert(item)
	}
	return all
}

// JSON encodes plain data, which cannot fail.
func JSON(v any) string {
	var b strings.Builder
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(v)
	return strings.TrimSuffix(b.String(), "\n")
}

type object = map[string]any

// items gives the elements of a list, and nothing for any other value.
func items(list gjson.Result) (all []gjson.Result) {
	if list.IsArray() {
		list.ForEach(func(_, item gjson.Result) bool {
			all = append(all, item)
			return len(all) < maxItems
		})
	}
	return all
}

// text reads content that is a string or a list of parts.
func text(content gjson.Result) string {
	if !content.IsArray() {
		return content.String()
	}
	return strings.Join(each(items(content), partText), "\n")
}

func partText(part gjson.Result) string {
	if !part.IsObject() {
		return part.String()
	}
	if t := first(part, "text", "refusal"); t.Exists() {
		return t.String()
	}
	return "[" + part.Get("type").String() + "]"
}

// first gives the first of the paths whose value is present and not null.
func first(v gjson.Result, paths ...string) gjson.Result {
	for _, path := range paths {
		if found := v.Get(path); found.Type != gjson.Null {
			return found
		}
	}
	return gjson.Result{}
}

func role(name string) string {
	switch name {
	case "system", "developer":
		return "system"
	case "tool", "function":
		return "tool"
	case "assistant":
		return name
	}
	return "user"
}

func result(callID, output string) event.Message {
	return event.Message{Role: "tool", CallID: callID, Text: output}
}

// required finds the tool that a tool_choice forces: the named one, else the only one.
func required(tools []Tool, name string, some bool) *Tool {
	for i, t := range tools {
		if (name != "" && t.Name == name) || (name == "" && some && len(tools) == 1) {
			return &tools[i]
		}
	}
	return nil
}

// joinAssistant makes one message of a reply that was sent back in pieces.
func joinAssistant(messages []event.Message) (joined []event.Message) {
	for i := 0; i < len(messages); {
		if messages[i].Role != "assistant" {
			joined = append(joined, messages[i])
			i++
			continue
		}
		var texts, reasoning strings.Builder
		var calls []event.ToolCall
		for ; i < len(messages) && messages[i].Role == "assistant"; i++ {
			texts.WriteString(messages[i].Text)
			reasoning.WriteString(messages[i].Reasoning)
			calls = append(calls, messages[i].Calls...)
		}
		joined = append(joined, event.Message{Role: "assistant", Text: texts.String(), Reasoning: reasoning.String(), Calls: calls})
	}
	return joined
}

func textPart(s string) object { return object{"type": "text", "text": s} }

func chatCall(c event.ToolCall) object {
	return object{"id": c.ID, "type": "function", "function": object{"name": c.Name, "arguments": c.Arguments}}
}
