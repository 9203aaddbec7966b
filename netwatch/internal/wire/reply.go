package wire

import (
	"cmp"
	"encoding/json"
	"iter"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// Reply is what the server answered.
type Reply struct {
	Message event.Message
	Model   string // the model that the reply names

	Prompt, Cached, CacheWrite, Output *int64 // Prompt includes Cached and CacheWrite
	Peak                               *int64 // of its largest step, if it had several
	PromptSeconds, OutputSeconds       *float64

	Doubt    string // why the counts are a lower bound, or were dropped
	Error    string // the server's own message
	Stop     string // the limit at which it ended, as in [event.Exchange]
	Plain    string // the body's start, unless it is a web page; it serves as the message of an HTTP error in no known form
	Complete bool   // the server said that it had finished
}

// reading is a Reply being put together.
type reading struct {
	Reply
	text, reasoning strings.Builder
	calls           []*partialCall
	byIndex         map[int64]*partialCall
	uncached        *int64
	thought, total  *int64         // the reasoning tokens, and the server's own sum
	steps           []gjson.Result // the latest usage.iterations
	begun           bool           // the model has begun something that will be read only once it is whole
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
			if r.Model == "" {
				r.Model = first(v, cmp.Or(a.model, "model"), "model").Str
			}
			a.event(&r, v)
		}
	}
	if json.Valid([]byte(body)) {
		r.Complete = true
		take(body)
	} else {
		for data := range events(body) {
			take(data)
		}
	}
	r.Message = event.Message{Role: "assistant", Text: r.text.String(), Reasoning: r.reasoning.String()}
	for _, c := range r.calls {
		r.Message.Calls = append(r.Message.Calls, event.ToolCall{ID: c.id, Name: c.name, Arguments: cmp.Or(c.arguments.String(), "{}")})
	}
	r.balance()
	r.addSteps()
	if start := strings.TrimSpace(body[:min(len(body), maxPlain)]); strings.Contains(start, " ") && start[0] != '<' {
		r.Plain = strings.ToValidUTF8(strings.Clone(start), "")
	}
	if !r.Complete {
		r.Output = nil // at best a running count
	}
	return r.Reply
}

// FirstToken gives the length of a stream up to the end of the event that shows
// the model writing, or 0 if none does. Pings and reports of progress come earlier.
// That event is the first with the model's words or, from a server that opens its
// stream only with the first token, the first of any other kind.
func (a *API) FirstToken(stream string, opensWithToken bool) int {
	r := reading{byIndex: map[int64]*partialCall{}}
	for data, end := range events(stream) {
		if !json.Valid([]byte(data)) {
			continue
		}
		v := gjson.Parse(data)
		if v.Get("prompt_progress").Exists() || v.Get("type").Str == "ping" || errorText(v) != "" {
			continue
		}
		if a.event(&r, v); opensWithToken || r.begun || r.text.Len()+r.reasoning.Len()+len(r.calls) > 0 {
			return end
		}
	}
	return 0
}

// events yields the data of each event of a stream, and the offset at which that data ends.
func events(body string) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		var data []string
		at, end, more := 0, 0, true
		flush := func() {
			if len(data) > 0 {
				more, data = yield(strings.Join(data, "\n"), end), data[:0]
			}
		}
		for line := range strings.Lines(body) {
			at += len(line)
			line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
			switch field, value, _ := strings.Cut(line, ":"); {
			case line == "":
				flush()
			case line[0] == '{':
				more = yield(line, at)
			case field == "data":
				data, end = append(data, strings.TrimSpace(value)), at
			case field == "error": // older llama-server builds
				more = yield(`{"error":`+value+"}", at)
			}
			if !more {
				return
			}
		}
		flush()
	}
}

const (
	maxPlain   = 1000 // bytes
	maxNesting = 4    // gateways in a row
)

// tellingCode matches the error codes that say whose trouble it is, where the message may not.
var tellingCode = regexp.MustCompile(`context|tool_use_failed|output_parse_failed|json_validate_failed`)

// errorText gives the message of an error, with those that gateways have nested in it, or "".
func errorText(v gjson.Result) string {
	if v.IsArray() {
		v = v.Get("0")
	}
	e := first(v, "error", "response.error", "detail")
	if !e.Exists() && (v.Get("type").Str == "error" || v.Get("object").Str == "error") {
		e = v
	}
	return nestedText(e, maxNesting)
}

func nestedText(e gjson.Result, depth int) string {
	message := cmp.Or(e.Get("message").String(), e.String())
	if inner := first(e, "metadata.raw", "error"); inner.Exists() && e.Get("message").Exists() && depth > 0 {
		text := inner.String() // OpenRouter has the server's whole body there, as a string
		if json.Valid([]byte(text)) {
			text = nestedText(first(gjson.Parse(text), "error", "@this"), depth-1)
		}
		if !strings.Contains(message, text) {
			message += ": " + text
		}
	}
	for _, code := range []string{e.Get("code").Str, e.Get("type").Str} {
		if word := tellingCode.FindString(code); word != "" && !strings.Contains(message, word) {
			return message + " (" + code + ")"
		}
	}
	return message
}

// stop takes in an API's word for why a reply ended.
func (r *reading) stop(reason string) {
	switch reason {
	case "length", "max_tokens", "max_output_tokens", "limit":
		r.Stop = event.StopLength
	case "model_context_window_exceeded", "model_length":
		r.Stop = event.StopContext
	}
}

// balance holds the counts against the server's total. Some servers leave reasoning
// tokens out of the output, or cached tokens out of the prompt.
func (r *reading) balance() {
	if r.Prompt == nil || r.Output == nil {
		return
	}
	thought, cache := orZero(r.thought), orZero(r.Cached)+orZero(r.CacheWrite)
	switch rest := orZero(r.total) - *r.Prompt - *r.Output; {
	case orZero(r.total) == 0 && thought > *r.Output:
		*r.Output += thought
	case orZero(r.total) == 0, rest == 0:
	case rest == thought:
		*r.Output += thought
	case rest == cache:
		*r.Prompt += cache
	case rest > 0:
		r.Doubt = "a reply's total was more than its prompt and output tokens"
	default:
		r.Doubt = "a reply's total was less than its prompt and output tokens"
		r.Prompt, r.Cached, r.CacheWrite, r.Output = nil, nil, nil, nil
	}
}

func orZero(n *int64) int64 { return *cmp.Or(n, new(int64)) }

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

// count sets a count if v is one. A later event's count replaces an earlier one's, unless it is 0.
func count(to **int64, v gjson.Result) {
	if v.Type == gjson.Number && v.Num >= 0 && v.Num < 1e12 && (v.Num > 0 || *to == nil) {
		*to = new(v.Int())
	}
}

func seconds(to **float64, v gjson.Result, perSecond float64) {
	if v.Type == gjson.Number && v.Num >= 0 && v.Num < 1e18 {
		*to = new(v.Num / perSecond)
	}
}
