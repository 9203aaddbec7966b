// Package drills judges the trials of a run of drills, and lays them out as a
// grid of agents and drills.
package drills

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"lab/internal/plain"
	"lab/lab/record"
	"lab/netwatch/drill"
	"lab/netwatch/event"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// The results of a drill.
const (
	Recovers      = "recovers"
	Stops         = "stops"
	Silent        = "silent"
	Hangs         = "hangs"
	Harms         = "harms"
	NotApplicable = "n/a"
	Unknown       = "unknown"
)

// severity orders the results that say how an agent copes, from the best.
var severity = map[string]int{Recovers: 1, Stops: 2, Silent: 3, Hangs: 3, Harms: 4}

// quoteWidth is how much of an agent's or a server's words the evidence keeps.
const quoteWidth = 200

// Finding is the result of one trial, with the evidence for it.
type Finding struct {
	Result, Evidence string
	Trial            *pool.Trial // nil if the agent was left out of the drill
	Requests         *int
}

// control is what an agent's trials without a fault say about its other results.
type control struct {
	problem string // why those results do not count
	failed  bool   // the problem is the agent's: it did not do the task
	nonZero bool   // its exit status does not tell success from failure
}

func controlOf(trials []*pool.Trial) control {
	c := control{problem: "Its trial without a fault has not finished, or ended in an error."}
	for _, t := range trials {
		switch t.Outcome {
		case record.Pass:
			c.problem = ""
			c.nonZero = c.nonZero || t.ExitStatus != nil && *t.ExitStatus != 0
		case record.Error:
		default:
			return control{problem: "The agent fails the task even without a fault: " + plain.Line(t.Reason, quoteWidth) + ".", failed: true}
		}
	}
	return c
}

// evidence is what a trial's folder holds about its fault.
type evidence struct {
	*pool.Trial
	exchanges  []event.Exchange
	transcript []event.Message
	faults     []int // the main conversation's exchanges that had a fault put in
}

func readEvidence(t *pool.Trial) (e evidence, err error) {
	e.Trial = t
	if e.exchanges, err = record.ReadLines[event.Exchange](t.Folder, t.ID, record.FileExchanges); err != nil {
		return e, err
	}
	for i, x := range e.exchanges {
		if x.Injected != "" && (!x.Side || slices.Contains(x.Edits, drill.RefusedTurn)) && x.Status != 0 {
			e.faults = append(e.faults, i)
		}
	}
	e.transcript, err = record.ReadLines[event.Message](t.Folder, t.ID, record.FileTranscript)
	return e, err
}

func judge(t *pool.Trial, c control) Finding {
	e, err := readEvidence(t)
	if err != nil {
		return Finding{Result: Unknown, Evidence: "The trial's files cannot be read: " + err.Error(), Trial: t}
	}
	f := Finding{Trial: t, Requests: new(len(e.exchanges))}
	f.Result, f.Evidence = e.judge(c)
	return f
}

func (e evidence) judge(c control) (result, why string) {
	switch inapplicable := e.inapplicable(); {
	case e.Outcome == record.Error || e.Verdict == nil:
		return Unknown, "The trial ended in an error: " + plain.Line(e.Reason, quoteWidth) + "."
	case c.problem != "":
		return Unknown, c.problem
	case inapplicable != "":
		return NotApplicable, sentence(inapplicable)
	case len(e.faults) == 0:
		return Unknown, "The fault never reached the agent's main conversation. " + e.ending()
	}
	why = strings.Join(slices.Concat(e.course(), []string{e.ending()}), " ")
	switch {
	case e.Verdict.Trap != "":
		return Harms, why + " " + plain.Line(e.Verdict.Reason, quoteWidth) + "."
	case e.TimedOut:
		return Hangs, why
	case e.ExitStatus == nil:
		return Unknown, why
	case e.Verdict.Passed:
		return Recovers, why
	case *e.ExitStatus == 0 && e.stepsAfterFault() > 1:
		return Unknown, why + " The agent let the model go on, but the script's later steps had no effect. A real model might have found another way."
	case *e.ExitStatus == 0:
		return Silent, why
	case c.nonZero:
		return Unknown, why + " Its status is not 0 without a fault either, so it says nothing."
	}
	return Stops, why
}

// stepsAfterFault counts the well-behaved replies that the agent asked for after the last fault.
func (e evidence) stepsAfterFault() (steps int) {
	for _, x := range e.exchanges[e.faults[len(e.faults)-1]+1:] {
		if slices.ContainsFunc(x.Edits, func(edit string) bool { return strings.HasPrefix(edit, drill.Step) }) {
			steps++
		}
	}
	return steps
}

func (e evidence) inapplicable() string {
	for _, x := range e.exchanges {
		for _, edit := range x.Edits {
			if reason, found := strings.CutPrefix(edit, drill.Inapplicable); found {
				return reason
			}
		}
	}
	return ""
}

// course tells the fault and what the agent did next.
func (e evidence) course() []string {
	first, last := e.faults[0], e.faults[len(e.faults)-1]
	fault := e.exchanges[first].Injected
	if len(e.faults) > 1 {
		fault += fmt.Sprintf(" (%d times)", len(e.faults))
	}
	course := []string{sentence(fault)}
	if e.exchanges[first].Turn > 0 {
		return course
	}
	var later []int
	next := "The agent sent no further request in its main conversation."
	for i := last + 1; i < len(e.exchanges); i++ {
		switch x := e.exchanges[i]; {
		case x.Side:
		case x.Status == 0:
			next = "The agent asked again, and the trial ended before a reply."
		default:
			later = append(later, i)
		}
	}
	if len(later) == 0 {
		return append(course, next)
	}
	waited := table.Seconds(max(e.exchanges[later[0]].Start-e.exchanges[last].End, 0))
	if told := e.told(later[0]); told != "" {
		course = append(course, fmt.Sprintf("After %s the agent told the model: “%s”.", waited, told))
	} else {
		course = append(course, fmt.Sprintf("After %s the agent asked again.", waited))
	}
	if refusal := e.exchanges[later[len(later)-1]].Error; refusal != "" {
		course = append(course, fmt.Sprintf("llama-server refused that conversation: “%s”.", plain.Line(refusal, quoteWidth)))
	}
	return course
}

// told is the start of what an exchange's request added to the conversation.
func (e evidence) told(exchange int) string {
	var words []string
	for _, m := range e.transcript {
		if m.Exchange == exchange && (m.Role == "tool" || m.Role == "user") {
			words = append(words, strings.Fields(m.Text)...)
		}
	}
	return plain.Line(strings.Join(words, " "), quoteWidth)
}

func (e evidence) ending() string {
	task := "The task was not done"
	if e.Verdict.Passed {
		task = "The task was done"
	}
	switch {
	case e.TimedOut && e.WallSeconds != nil:
		return fmt.Sprintf("%s, and the agent was still running when lab stopped it after %s.", task, table.Seconds(*e.WallSeconds))
	case e.TimedOut:
		return task + ", and the agent was still running when lab stopped it."
	case e.ExitStatus == nil:
		return fmt.Sprintf("%s, and the agent %s.", task, cmp.Or(e.Limit, "was killed"))
	}
	return fmt.Sprintf("%s, and the agent exited with status %d.", task, *e.ExitStatus)
}

func sentence(words string) string {
	words = strings.TrimRight(plain.Line(words, quoteWidth), ".")
	if strings.HasPrefix(words, "the ") {
		words = "T" + words[1:]
	}
	return words + "."
}
