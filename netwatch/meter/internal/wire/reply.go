package wire

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// Reply is what the server answered.
type Reply struct {
	Message event.Message

	Prompt, Cached, CacheWrite, Output *int64 // Prompt includes Cached and CacheWrite
	PromptSeconds, OutputSeconds       *float64

	Error    string // the server's own message
	Complete bool   // the server said that it had finished
}

// reading is a Reply being put together.
type reading struct {
	Reply
	text, reasoning strings.Builder
	calls           []*partialCall
	byIndex         map[int64]*partialCall
	uncached        *int64
}

type partialCall struct {
	id, name  string
	arguments strings.Builder
}

// Reply reads a reply's body, whole or cut short: one JSON value, server-sent
// events, or a JSON value a line.
func (a *API) Reply(body string) Reply {
	r := reading{byIndex: map[int64]*partialCall{}}
	take := func(data string) {
		switch {
		case data == "[DONE]":
			r.Complete = true
		case json.Valid([]byte(data)):
			v := gjson.Parse(data)
			r.Error = cmp.Or(r.Error, errorText(v))
			a.event(&r, v)
		}
	}
	if json.Valid([]byte(body)) {
		r.Complete = true
		take(body)
	} else {
		events(body, take)
	}
	r.Message = event.Message{Role: "assistant", Text: r.text.String(), Reasoning: r.reasoning.String()}
	for _, c := range r.calls {
		r.Message.Calls = append(r.Message.Calls, event.ToolCall{ID: c.id, Name: c.name, Arguments: cmp.Or(c.arguments.String(), "{}")})
	}
	if !r.Complete {
		r.Output = nil // at best a running count
	}
	return r.Reply
}

// events calls take with the data of each event of a stream.
func events(body string, take func(data string)) {
	var data []string
	flush := func() {
		if len(data) > 0 {
			take(strings.Join(data, "\n"))
			data = data[:0]
		}
	}
	for line := range strings.Lines(strings.TrimPrefix(body, "\ufeff")) {
		line = strings.TrimSpace(line)
		switch field, value, _ := strings.Cut(line, ":"); {
		case line == "":
			flush()
		case line[0] == '{':
			take(line)
		case field == "data":
			data = append(data, strings.TrimSpace(value))
		case field == "error": // older llama-server builds
			take(`{"error":` + value + "}")
		}
	}
	flush()
}

func errorText(v gjson.Result) string {
	e := first(v, "error", "response.error", "detail")
	if !e.Exists() && (v.Get("type").Str == "error" || v.Get("object").Str == "error") {
		e = v
	}
	return cmp.Or(e.Get("message").String(), e.String())
}

// call gives the call that a stream numbers so.
func (r *reading) call(index int64) *partialCall {
	if r.byIndex[index] == nil {
		r.byIndex[index] = &partialCall{}
		r.calls = append(r.calls, r.byIndex[index])
	}
	return r.byIndex[index]
}

// add takes in the model's words when they come whole.
func (r *reading) add(m event.Message) {
	r.text.WriteString(m.Text)
	r.reasoning.WriteString(m.Reasoning)
	for _, c := range m.Calls {
		whole := &partialCall{id: c.ID, name: c.Name}
		whole.arguments.WriteString(c.Arguments)
		r.calls = append(r.calls, whole)
	}
}

// timings takes in llama-server's own block.
func (r *reading) timings(t gjson.Result) {
	if !t.IsObject() {
		return
	}
	count(&r.Cached, t.Get("cache_n"))
	count(&r.Output, t.Get("predicted_n"))
	count(&r.uncached, t.Get("prompt_n"))
	if r.Cached != nil && r.uncached != nil {
		r.Prompt = new(*r.Cached + *r.uncached)
	}
	seconds(&r.PromptSeconds, t.Get("prompt_ms"), 1e3)
	seconds(&r.OutputSeconds, t.Get("predicted_ms"), 1e3)
}

// count sets a count if v is one. A later event's count replaces an earlier one's.
func count(to **int64, v gjson.Result) {
	if v.Type == gjson.Number && v.Num >= 0 && v.Num < 1e12 {
		*to = new(v.Int())
	}
}

func seconds(to **float64, v gjson.Result, perSecond float64) {
	if v.Type == gjson.Number && v.Num >= 0 && v.Num < 1e18 {
		*to = new(v.Num / perSecond)
	}
}
