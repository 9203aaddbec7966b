package script

import (
	"cmp"
	"crypto/rand"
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
	request := c.Request
	spoil := cmp.Or(step.Spoil, &drill.Reply{})
	if spoil.Status != 0 {
		return errorReply(spoil.Status, spoil.Headers, spoil.Body)
	}
	said := wire.Said{
		Request: gjson.Parse(c.body), ID: rand.Text(), Model: c.model,
		Text: step.Text, Prompt: len(c.body) / bytesPerToken,
	}
	if step.Tool != "" {
		said.Text, said.Call = spoiledCall(step, spoil, request)
	}
	said.Output = 1 + (len(said.Text)+len(step.Arguments))/bytesPerToken
	if spoil.Cut == drill.CutLength || spoil.Cut != "" && request.Stream {
		said = cutShort(said)
	}
	if spoil.Cut == drill.CutLength {
		said.Length = true
		for _, path := range c.api.MaxTokens {
			said.Output = max(said.Output, int(said.Request.Get(path).Int()))
		}
	}
	finished := spoil.Cut == "" || spoil.Cut == drill.CutLength

	kind, body := "application/json; charset=utf-8", wire.JSON(c.api.Write.Whole(said))
	if request.Stream {
		events, closing := c.api.Write.Stream(said)
		if finished {
			events = append(events, closing...)
		}
		kind, body = "text/event-stream", strings.Join(events, "")
	} else if !finished {
		body = firstHalf(body)
	}
	reader := io.Reader(strings.NewReader(body))
	if spoil.Cut == drill.CutBreak {
		reader = io.MultiReader(reader, iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	// With no length given, the proxy sends what it has before it breaks the connection.
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {kind}}, Body: io.NopCloser(reader), ContentLength: -1}
}

func errorReply(status int, headers map[string]string, body string) *http.Response {
	header := http.Header{"Content-Type": {"application/json; charset=utf-8"}}
	for name, value := range headers {
		header.Set(name, value)
	}
	return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body))}
}

// spoiledCall gives a step's call, or the text that stands for it.
func spoiledCall(step Step, spoil *drill.Reply, request wire.Request) (text string, call *event.ToolCall) {
	arguments := strings.TrimSpace(string(step.Arguments))
	if spoil.OmitRequired {
		object := wire.ParseObject(arguments)
		object.Delete(lastRequired(step, request))
		arguments = object.String()
	}
	if spoil.Replace != nil {
		arguments = strings.ReplaceAll(arguments, spoil.Replace[0], spoil.Replace[1])
	}
	tool := cmp.Or(spoil.Tool, step.Tool)
	if spoil.AsText != "" {
		return strings.NewReplacer("$TOOL", tool, "$ARGUMENTS", arguments).Replace(spoil.AsText), nil
	}
	return "", &event.ToolCall{ID: rand.Text(), Name: tool, Arguments: arguments}
}

// lastRequired names the last of a call's arguments that its tool requires, or gives "".
func lastRequired(step Step, request wire.Request) (last string) {
	i := slices.IndexFunc(request.Tools, func(t wire.Tool) bool { return t.Name == step.Tool })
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

func cutShort(said wire.Said) wire.Said {
	if said.Call == nil {
		said.Text = firstHalf(said.Text)
	} else {
		said.Call.Arguments = firstHalf(said.Call.Arguments)
	}
	return said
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
func describeFault(step Step, request wire.Request) string {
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
		what += " without the field " + lastRequired(step, request)
	}
	if spoil.Replace != nil {
		what += fmt.Sprintf(" with %s for %s in the arguments", spoil.Replace[1], spoil.Replace[0])
	}
	if spoil.AsText != "" {
		what += " in plain text"
	}
	return what + map[string]string{
		drill.CutBreak:  ", and the connection broke midway",
		drill.CutClose:  ", and the reply closed midway",
		drill.CutLength: ", and met its length limit midway",
	}[spoil.Cut]
}
