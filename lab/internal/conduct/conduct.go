// Package conduct reads from a transcript how an agent worked: which tools it
// called, and in which known ways it failed.
package conduct

import "lab/netwatch/event"

// Conduct is what the transcript shows of how the agent worked.
type Conduct struct {
	Tools    map[string]ToolUse `json:"tools,omitempty"`
	Patterns []Pattern          `json:"patterns,omitempty"`
}

// ToolUse counts the calls of one tool.
type ToolUse struct {
	Calls  int `json:"calls"`
	Judged int `json:"judged"` // calls whose result tells success from failure
	Failed int `json:"failed"`
}

// Pattern is a way of failing. It is a label, and never changes a verdict.
type Pattern struct {
	Name     string `json:"name"`
	Evidence string `json:"evidence"`
	Message  int    `json:"message,omitempty"` // the transcript's message that shows it, counted from 1
}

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
func Of(e Evidence) Conduct {
	s := search{Evidence: e, calls: withoutUnfinishedCalls(e)}
	conduct := Conduct{Tools: countTools(s.calls)}
	if !e.Failed && !e.TimedOut {
		return conduct
	}
	for _, p := range patterns {
		if evidence, message := p.find(s); evidence != "" {
			conduct.Patterns = append(conduct.Patterns, Pattern{Name: p.name, Evidence: evidence, Message: message + 1})
		}
	}
	return conduct
}

func countTools(calls []Call) map[string]ToolUse {
	if len(calls) == 0 {
		return nil
	}
	tools := map[string]ToolUse{}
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
