package record

import (
	"lab/internal/pastruns"
	"lab/lab/internal/conduct"
	"lab/netwatch/event"
)

// The names in this file are not about the run folder. They are here because a release exported them.

// Call is a tool call together with what came of it.
type Call = conduct.Call

// Calls lists a transcript's tool calls in order, each paired with its result.
func Calls(transcript []event.Message) []Call { return conduct.Calls(transcript) }

// ConductOf counts a trial's tool calls and, if it failed or timed out, labels how.
// It lacks the patterns that only the exchanges show, which Trial.Conduct has.
func ConductOf(transcript []event.Message, t *Trial) Conduct {
	e := conduct.Evidence{Transcript: transcript, Failed: t.Outcome == Fail, TimedOut: t.Outcome == Timeout, Overflow: t.Overflow}
	if v := t.Verdict; v != nil {
		e.Untouched = v.Changed != nil && *v.Changed == 0
		e.Protected = v.Protected
	}
	return conduct.Of(e)
}

// Remember adds the run to those that [Remembered] lists. Doing so twice is harmless.
func (f Folder) Remember() error { return pastruns.Add(string(f)) }

// Remembered lists the user's past runs that are still where they were written.
func Remembered() ([]Folder, error) {
	dirs, err := pastruns.List()
	var folders []Folder
	for _, dir := range dirs {
		folders = append(folders, Folder(dir))
	}
	return folders, err
}
