// Package conduct reads from a transcript how an agent worked: which tools it
// called, and in which known ways it failed.
package conduct

import (
	"slices"

	"lab/lab/record"
	"lab/netwatch/event"
)

// Evidence is what a trial's conduct is read from.
type Evidence struct {
	Transcript []event.Message
	Exchanges  []event.Exchange
	Seconds    float64 // how long the agent ran

	Failed, TimedOut bool     // the outcome, if it is one of these
	Overflow         bool     // the main conversation outgrew the context
	Untouched        bool     // the workspace is known to be as it started
	Protected        []string // the protected files that were changed
}

// search is the evidence with its calls listed, in which the patterns are looked for.
type search struct {
	Evidence
	calls []Call
}

// Of counts a trial's tool calls and, if it failed or timed out, labels how.
func Of(e Evidence) record.Conduct {
	// The calls of a reply that was cut count only if the agent answered them.
	s := search{e, slices.DeleteFunc(Calls(e.Transcript), func(c Call) bool { return c.Result == nowhere && e.unfinished(c.Message) })}
	conduct := record.Conduct{Tools: countTools(s.calls)}
	if !e.Failed && !e.TimedOut {
		return conduct
	}
	for _, p := range patterns {
		if evidence, message := p.find(s); evidence != "" {
			conduct.Patterns = append(conduct.Patterns, record.Pattern{Name: p.name, Evidence: evidence, Message: message + 1})
		}
	}
	return conduct
}

func countTools(calls []Call) map[string]record.ToolUse {
	if len(calls) == 0 {
		return nil
	}
	tools := map[string]record.ToolUse{}
	for _, c := range calls {
		use := tools[c.Name]
		use.Calls++
		if c.Failed != nil {
			use.Judged++
		}
		if c.failed() {
			use.Failed++
		}
		tools[c.Name] = use
	}
	return tools
}
