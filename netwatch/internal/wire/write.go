package wire

import (
	"slices"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// Said is a reply that lab writes itself, as it does in a drill.
type Said struct {
	Request   gjson.Result
	ID, Model string
	Created   int64 // in Unix time

	Text   string
	Call   *event.ToolCall
	Length bool // the reply ended at its length limit

	Prompt, Output int // in tokens
}

// Writer writes replies of one API as llama-server does.
type Writer struct {
	Whole func(Said) any
	// Stream gives the events that carry the model's words, and those that close the reply.
	Stream func(Said) (events, closing []string)
}

// finishReason chooses among an API's words for how a reply ended.
func (s Said) finishReason(stop, call, length string) string {
	switch {
	case s.Length:
		return length
	case s.Call != nil:
		return call
	}
	return stop
}

// pieces divides text as a stream would.
func pieces(text string) []string {
	return each(slices.Collect(slices.Chunk([]rune(text), 16)), func(piece []rune) string { return string(piece) })
}

func dataEvent(data object) string { return "data: " + JSON(data) + "\n\n" }

// namedEvent is an event whose name is also the type in its data.
func namedEvent(name string, data object) string {
	data["type"] = name
	return "event: " + name + "\n" + dataEvent(data)
}
