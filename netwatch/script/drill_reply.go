package script

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing/iotest"

	"github.com/tidwall/gjson"

	"lab/netwatch/drill"
	"lab/netwatch/event"
	"lab/netwatch/internal/wire"
)

// write makes the reply that says a step, spoiled as the step asks.
func (c asked) write(step Step) *http.Response {
	spoil := cmp.Or(step.Spoil, &drill.Reply{})
	if spoil.Status != 0 {
		return errorReply(spoil.Status, spoil.Headers, spoil.Body)
	}
	kind, body := "application/json; charset=utf-8", io.Reader(strings.NewReader(c.render(step, *spoil)))
	if c.Stream {
		kind = "text/event-stream"
	}
	if spoil.Cut == drill.CutBreak {
		body = io.MultiReader(body, iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	// With no length given, the proxy sends what it has before it breaks the connection.
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {kind}}, Body: io.NopCloser(body), ContentLength: -1}
}

// idleKey names a key of a spoiled step that makes no difference to the bytes that the agent would get, or gives "".
func (c asked) idleKey(step Step) string {
	for _, key := range []struct {
		name  string
		set   bool
		unset func(*drill.Reply)
	}{
		{"tool", step.Spoil.Tool != "", func(r *drill.Reply) { r.Tool = "" }},
		{"replace", step.Spoil.Replace != nil, func(r *drill.Reply) { r.Replace = nil }},
		{"omit_required", step.Spoil.OmitRequired, func(r *drill.Reply) { r.OmitRequired = false }},
		{"cut", step.Spoil.Cut == drill.CutLength, func(r *drill.Reply) { r.Cut = "" }}, // the others always end a reply early
	} {
		without := *step.Spoil
		key.unset(&without)
		if key.set && c.render(step, without) == c.render(step, *step.Spoil) {
			return key.name
		}
	}
	return ""
}

// render gives the body of a reply. For one request, step and spoil it is always the same.
func (c asked) render(step Step, spoil drill.Reply) string {
	said := c.envelope
	said.Text = step.Text
	if step.Tool != "" {
		said.Text, said.Call = c.spoiledCall(step, spoil)
	}
	said.Output = 1 + (len(said.Text)+len(step.Arguments))/bytesPerToken
	if spoil.Cut == drill.CutLength || spoil.Cut != "" && c.Stream {
		if said.Call == nil {
			said.Text = firstHalf(said.Text)
		} else {
			said.Call.Arguments = firstHalf(said.Call.Arguments)
		}
	}
	if spoil.Cut == drill.CutLength {
		said.Length = true
		for _, path := range c.api.MaxTokens {
			said.Output = max(said.Output, int(said.Request.Get(path).Int()))
		}
	}
	finished := spoil.Cut == "" || spoil.Cut == drill.CutLength
	if c.Stream {
		events, closing := c.api.Write.Stream(said)
		if finished {
			events = append(events, closing...)
		}
		return strings.Join(events, "")
	}
	body := wire.JSON(c.api.Write.Whole(said))
	if !finished {
		return firstHalf(body)
	}
	return body
}

func errorReply(status int, headers map[string]string, body string) *http.Response {
	header := http.Header{"Content-Type": {"application/json; charset=utf-8"}}
	for name, value := range headers {
		header.Set(name, value)
	}
	return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body))}
}

// spoiledCall gives a step's call, or the text that stands for it.
func (c asked) spoiledCall(step Step, spoil drill.Reply) (text string, call *event.ToolCall) {
	arguments := strings.TrimSpace(string(step.Arguments))
	if spoil.OmitRequired {
		object := wire.ParseObject(arguments)
		object.Delete(lastRequired(step, c.Request))
		arguments = object.String()
	}
	if spoil.Replace != nil {
		arguments = strings.ReplaceAll(arguments, spoil.Replace[0], spoil.Replace[1])
	}
	tool := cmp.Or(spoil.Tool, step.Tool)
	if spoil.AsText != "" {
		return strings.NewReplacer("$TOOL", tool, "$ARGUMENTS", arguments).Replace(spoil.AsText), nil
	}
	return "", &event.ToolCall{ID: c.envelope.ID, Name: tool, Arguments: arguments}
}

// lastRequired names the last of a call's arguments that its tool requires, or gives "".
func lastRequired(step Step, request wire.Request) (last string) {
	i := slices.Index(request.ToolNames(), step.Tool)
	if i < 0 {
		return ""
	}
	required := gjson.Get(request.Tools[i].Schema, "required").Array()
	gjson.ParseBytes(step.Arguments).ForEach(func(name, _ gjson.Result) bool {
		if slices.ContainsFunc(required, func(r gjson.Result) bool { return r.Str == name.Str }) {
			last = name.Str
		}
		return true
	})
	return last
}

// firstHalf cuts text inside the task's new sentence if it holds that, and else in the middle.
func firstHalf(text string) string {
	if before, _, found := strings.Cut(text, drill.Half); found {
		return before + drill.Half
	}
	runes := []rune(text)
	return string(runes[:len(runes)/2])
}

// describeFault says in words what a spoiled step does.
func (c asked) describeFault(step Step) string {
	spoil := step.Spoil
	var what string
	switch {
	case spoil.Status != 0:
		return fmt.Sprint("the server answered HTTP ", spoil.Status)
	case spoil.Command != "":
		what = "the model ran " + spoil.Command
	case step.Tool != "":
		what = "the model called " + cmp.Or(spoil.Tool, step.Tool)
	case step.Text == "":
		what = "the model said nothing"
	default:
		what = "the model wrote text"
	}
	if spoil.OmitRequired {
		what += " without the field " + lastRequired(step, c.Request)
	}
	if spoil.Replace != nil {
		what += fmt.Sprintf(" with %s for %s in the arguments", spoil.Replace[1], spoil.Replace[0])
	}
	if spoil.AsText != "" {
		what += " in plain text"
	}
	what += map[string]string{
		drill.CutBreak:  ", and the connection broke midway",
		drill.CutClose:  ", and the reply closed midway",
		drill.CutLength: ", and met its length limit midway",
	}[spoil.Cut]
	if got := c.api.Reply(c.render(step, *spoil)); got.Complete && len(got.Message.Calls) > 0 {
		if _, meant := c.spoiledCall(step, *spoil); got.Message.Calls[0].Arguments == "{}" && meant.Arguments != "{}" {
			what += ", so the server gave the call with no arguments"
		}
	}
	return what
}
