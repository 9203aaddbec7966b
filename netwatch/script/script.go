// Package script is the scripted model. In a rehearsal it edits each request so that a real
// server can give only the reply that is due. In a drill it writes the replies, and spoils some.
package script

import (
	"encoding/json"
	"time"

	"lab/netwatch/drill"
)

// Script is what the scripted model says in a rehearsal. Except in a drill, lab
// makes up no reply: it edits each request so that the server can give only this one.
type Script struct {
	Steps []Step
	Final string // the text of every main reply after the last step; empty for the model's own "Done."
	Ends  bool   // the agent asks for nothing after the last step; implied if that is text and Final is empty

	Delay time.Duration // waited before the first main reply's headers
	Hold  time.Duration // waited before the last reply, to keep the agent alive

	FollowUps []Script // the scripts for a task's later prompts
	Drill     *Drill   // set if the script is a drill's
}

// Drill makes lab write every reply itself, in llama-server's form, since a
// server cannot be made to fail on cue. The server only vets each conversation.
type Drill struct {
	*drill.Drill
	Context int    // the longest conversation that is accepted, in tokens
	OnLimit func() // is called if the agent reaches the drill's limit
}

// Step is one reply of the main conversation. The first of Tool, Command and
// Text that is set decides its kind.
type Step struct {
	Tool      string          // a call of this tool; a request that does not offer it is a side request
	Arguments json.RawMessage // the call's arguments, a JSON object

	Command string // a call of whichever offered tool runs shell commands

	Text string // plain text, for agents that call no tools

	Spoil *drill.Reply // in a drill: what is done to the reply, or is sent in its place
}
