package record

import "lab/netwatch/event"

// These compile only while the moved types have every field that was released, with its type.
var (
	_ func([]event.Message) []Call          = Calls
	_ func([]event.Message, *Trial) Conduct = ConductOf

	_ = Call{ToolCall: event.ToolCall{}, Message: *new(int), Result: *new(int), Failed: new(bool)}
	_ = Trial{Conduct: Conduct{
		Tools:    map[string]ToolUse{"": {Calls: *new(int), Judged: *new(int), Failed: *new(int)}},
		Patterns: []Pattern{{Name: "", Evidence: "", Message: *new(int)}},
	}}
)
