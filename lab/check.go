//go:build linux

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"lab/agents"
	"lab/internal/hint"
	"lab/lab/model"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/netwatch/script"
	"lab/tasks"
)

// checkEdits and the closing reply make the ten turns of a full check.
const checkEdits = 9

// CheckOptions says which agents to check, and how hard.
type CheckOptions struct {
	Options // its tasks and repeats are the check's own

	// Full holds a conversation of ten turns, in which the agent edits a file with
	// its own editing tool. It needs the rehearsal model, as does Wait.
	Full bool
	// Wait keeps back the headers of the first reply for that long.
	Wait time.Duration

	editTools *sync.Map // of editTool, by the agent's name
}

// editTool is how a full check edits with one agent.
type editTool struct {
	name         string
	throughShell bool
}

// AgentCheck is how one agent fared in a check.
type AgentCheck struct {
	Agent   string `json:"agent"`
	Model   string `json:"model,omitempty"`
	Version string `json:"version,omitempty"`
	Untried bool   `json:"untried,omitempty"`
	LeftOut bool   `json:"left_out,omitempty"` // it did not run, and Problem says why

	Problem string `json:"problem,omitempty"`      // empty if everything works
	Server  string `json:"server_error,omitempty"` // with a problem: the server's last error
	Output  string `json:"agent_output,omitempty"` // with a problem: the end of what the agent printed

	NotTried string `json:"not_tried,omitempty"` // what a full check had to leave out

	Turns int         `json:"turns"`           // replies in the main conversation
	Tools []string    `json:"tools,omitempty"` // those that were called
	Usage event.Usage `json:"usage"`
}

// CheckAgents gives each agent one tiny task, in a run like any other, and says
// what worked. An agent that fails is not an error of CheckAgents.
func CheckAgents(ctx context.Context, opts CheckOptions) ([]AgentCheck, record.Folder, error) {
	run, count := opts.Options, 1
	opts.editTools = new(sync.Map)
	if opts.Full {
		count = checkEdits
	}
	if len(run.Models)+len(run.Servers) == 0 {
		run.Models, run.Rehearse = []string{model.Rehearsal}, true
	}
	if opts.Full || opts.Wait > 0 {
		if len(run.Servers) > 0 || !slices.Equal(run.Models, []string{model.Rehearsal}) {
			return nil, "", hint.With(hint.Usagef("only the rehearsal model can be made to wait, or to take ten turns"), "leave out --model and --server")
		}
		run.script = func(a *agents.Agent, task *tasks.Task) (*script.Script, error) { return opts.scriptFor(a, task, count) }
	}
	dir, err := os.MkdirTemp("", "lab-task-")
	if err != nil {
		return nil, "", err
	}
	defer os.RemoveAll(dir)
	task := filepath.Join(dir, "check")
	if err := writeCheckTask(task, count); err != nil {
		return nil, "", err
	}
	run.Tasks, run.Repeats, run.Timeout = []string{task}, 1, cmp.Or(run.Timeout, defaultTimeout)+opts.Wait

	folder, err := Run(ctx, run)
	if err != nil {
		return nil, folder, err
	}
	checks, err := opts.read(folder)
	return checks, folder, err
}

func writeCheckTask(dir string, count int) error {
	errs := []error{os.MkdirAll(filepath.Join(dir, "workspace"), 0o755)}
	for name, text := range map[string]string{
		"prompt.txt":          `The file count.txt holds the line "count 0". Change that line to "count N".`,
		"workspace/count.txt": "count 0",
		"solution.sh":         "echo 'count N' >count.txt",
		"verify.sh":           `test "$(cat count.txt)" = 'count N' || { echo "count.txt does not say: count N"; exit 1; }`,
	} {
		text = strings.ReplaceAll(text, "count N", fmt.Sprint("count ", count))
		errs = append(errs, os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o644))
	}
	return errors.Join(errs...)
}

// scriptFor counts up by single edits, so that the task passes only if each one worked.
func (o CheckOptions) scriptFor(a *agents.Agent, task *tasks.Task, count int) (script *script.Script, err error) {
	var edits []agents.Edit
	for i := range count {
		edits = append(edits, agents.Edit{Path: "count.txt", Old: fmt.Sprint("count ", i), New: fmt.Sprint("count ", i+1)})
	}
	if o.Full {
		var tool editTool
		tool.name, tool.throughShell = a.EditTool()
		o.editTools.Store(a.Name, tool)
		script, err = a.EditScript("/workspace", edits)
	} else {
		script, err = a.Script(task.RehearsalCommand(), func() ([]agents.Edit, error) { return edits, nil })
	}
	if err == nil {
		script.Delay = o.Wait
	}
	return script, err
}

func (o CheckOptions) read(folder record.Folder) ([]AgentCheck, error) {
	run, err := folder.Run()
	if err != nil {
		return nil, err
	}
	var checks []AgentCheck
	for t, err := range folder.Trials(run) {
		if err != nil {
			return nil, err
		}
		agent := run.Agents[slices.IndexFunc(run.Agents, func(a record.Agent) bool { return a.Name == t.Agent })]
		c := AgentCheck{Agent: t.Agent, Model: t.Model, Version: agent.Version, Untried: agent.Untried, Usage: t.Usage}
		c.judge(folder, t, o.Wait, run.Models[slices.IndexFunc(run.Models, named(t.Model))].Rehearsal)
		if tool, known := o.editTools.Load(strings.TrimSuffix(agent.Name, " ("+agent.Privacy+")")); known {
			c.judgeEditTool(folder, t, tool.(editTool))
		}
		checks = append(checks, c)
	}
	for _, out := range run.LeftOut {
		profiles, err := Profiles(o.Config, []string{out.Agent})
		checks = append(checks, AgentCheck{Agent: out.Agent, Model: out.Model, LeftOut: true, Problem: out.Reason, Untried: err == nil && profiles[0].Untried != ""})
	}
	slices.SortStableFunc(checks, func(a, b AgentCheck) int { return cmp.Or(cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Model, b.Model)) })
	return checks, nil
}

func (c *AgentCheck) judge(folder record.Folder, t *record.Trial, wait time.Duration, rehearsal bool) {
	// A trial that ended in an error may lack these files, and then says so itself.
	exchanges, _ := record.ReadLines[event.Exchange](folder, t.ID, record.FileExchanges)
	transcript, _ := record.ReadLines[event.Message](folder, t.ID, record.FileTranscript)
	for _, m := range transcript {
		for _, call := range m.Calls {
			if !slices.Contains(c.Tools, call.Name) {
				c.Tools = append(c.Tools, call.Name)
			}
		}
	}
	var impatient, serverError string
	for _, e := range exchanges {
		serverError = cmp.Or(e.Error, serverError)
		switch waited := time.Duration((e.End - e.Start) * float64(time.Second)); {
		case e.Side:
		case e.Status == 200:
			c.Turns++
		case e.Cut == "agent" && (c.Turns == 0 && waited < wait || t.Outcome == record.Fail): // a later request may be cut by a normal exit
			impatient = fmt.Sprintf("it gave up on a reply after %v", waited.Round(time.Second))
		}
	}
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
		return
	}
	c.Server, c.Output = serverError, lastLines(filepath.Join(folder.TrialDir(t.ID), record.FileAgentLog))
}

// judgeEditTool says if the edits went through the shell, or names a tool that the agent never offered.
func (c *AgentCheck) judgeEditTool(folder record.Folder, t *record.Trial, tool editTool) {
	if tool.throughShell {
		c.NotTried = "its editing tool, because the profile has no rehearsal.edit; the edits went through the shell"
	}
	if tool.name == "" || c.Problem == "" || t.Usage.Requests == 0 {
		return
	}
	var offered []string
	for bodies := range folder.AllBodies(t.ID) {
		for _, each := range gjson.Get(string(bodies.Request), "tools").Array() {
			offered = append(offered, cmp.Or(each.Get("function.name").Str, each.Get("name").Str))
		}
	}
	if slices.Sort(offered); !slices.Contains(offered, tool.name) {
		c.Problem = fmt.Sprintf("the profile's edit.tool is %q, which the agent does not offer; it offers: %s",
			tool.name, cmp.Or(strings.Join(slices.Compact(offered), ", "), "no tools"))
	}
}

// lastLines returns the end of a log, or "" if it cannot be read.
func lastLines(path string) string {
	const mostBytes, mostLines = 2000, 10
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	_, _ = f.Seek(-mostBytes, io.SeekEnd) // a shorter log is read from its start
	data, _ := io.ReadAll(f)
	lines := strings.Split(strings.TrimSpace(strings.ToValidUTF8(string(data), "")), "\n")
	return strings.Join(lines[max(len(lines)-mostLines, 0):], "\n")
}
