package judge

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"lab/lab/record"
	"lab/netwatch/event"
)

// AgentCheck is how one agent fared in a check.
type AgentCheck struct {
	Agent   string `json:"agent"`
	Model   string `json:"model,omitempty"`
	Version string `json:"version,omitempty"`
	Untried bool   `json:"untried,omitempty"`
	LeftOut bool   `json:"left_out,omitempty"` // it did not run, and Problem says why
	Unknown bool   `json:"unknown,omitzero"`   // its trial is damaged, and Problem says how

	Problem string `json:"problem,omitempty"`      // empty if everything works
	Server  string `json:"server_error,omitempty"` // with a problem: the server's last error
	Output  string `json:"agent_output,omitempty"` // with a problem: the end of what the agent printed

	NotTried string `json:"not_tried,omitempty"` // what a full check had to leave out

	Turns int         `json:"turns"`           // replies in the main conversation
	Tools []string    `json:"tools,omitempty"` // those that were called
	Usage event.Usage `json:"usage"`
}

// Failed reports whether the agent fails the check. An untried profile that was left out does not.
func (c AgentCheck) Failed() bool { return c.Problem != "" && !c.Unknown && (!c.LeftOut || !c.Untried) }

// CheckEvidence is what a check's trial stored beside its trial.json.
type CheckEvidence struct {
	Evidence
	Output string // the end of the agent's log
	Bodies iter.Seq2[event.Bodies, error]
}

// Check says what worked in a trial of a check. run describes the trial's agent.
func Check(run *record.Run, t *record.Trial, e CheckEvidence) AgentCheck {
	agent := run.Agents[slices.IndexFunc(run.Agents, func(a record.Agent) bool { return a.Name == t.Agent })]
	c := AgentCheck{Agent: t.Agent, Model: t.Model, Version: agent.Version, Untried: agent.Untried, Usage: t.Usage}
	asked := cmp.Or(run.Check, &record.Check{})
	if asked.Full && agent.EditsInShell {
		c.NotTried = "its editing tool, because the profile has no rehearsal.edit; the edits went through the shell"
	}
	for _, m := range e.Transcript {
		for _, call := range m.Calls {
			if !slices.Contains(c.Tools, call.Name) {
				c.Tools = append(c.Tools, call.Name)
			}
		}
	}
	var impatient, serverError string
	for _, x := range e.Exchanges {
		serverError = cmp.Or(x.Error, serverError)
		switch waited := x.End - x.Start; {
		case x.Side:
		case x.Status == 200:
			c.Turns++
		case x.Cut == "agent" && (c.Turns == 0 && waited < asked.WaitSeconds || t.Outcome == record.Fail): // a later request may be cut by a normal exit
			impatient = fmt.Sprintf("it gave up on a reply after %v", time.Duration(waited*float64(time.Second)).Round(time.Second))
		}
	}
	rehearsal := slices.ContainsFunc(run.Models, func(m record.Model) bool { return m.Name == t.Model && m.Rehearsal })
	switch {
	case impatient != "":
		c.Problem = impatient
	case t.Outcome != record.Pass:
		c.Problem = fmt.Sprintf("%s: %s", t.Outcome, t.Reason)
	case c.Turns == 0:
		c.Problem = "it did the task without a reply from the model"
	case rehearsal && (t.Usage.PromptTokens == nil || t.Usage.CachedTokens == nil):
		c.Problem = "its tokens could not be counted"
	default:
		return c
	}
	c.Server, c.Output = serverError, e.Output
	if asked.Full && agent.EditTool != "" && t.Usage.Requests > 0 {
		c.Problem = cmp.Or(missingTool(agent.EditTool, e.Bodies), c.Problem)
	}
	return c
}

// missingTool says that no request offered the profile's editing tool, or gives "".
func missingTool(name string, bodies iter.Seq2[event.Bodies, error]) string {
	var offered []string
	for b := range bodies {
		for _, tool := range gjson.GetBytes(b.Request, "tools").Array() {
			offered = append(offered, cmp.Or(tool.Get("function.name").Str, tool.Get("name").Str))
		}
	}
	if slices.Contains(offered, name) {
		return ""
	}
	return fmt.Sprintf("the profile's edit.tool is %q, which the agent does not offer; it offers: %s",
		name, cmp.Or(strings.Join(sortedSet(offered), ", "), "no tools"))
}
