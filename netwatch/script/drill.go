package script

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"lab/netwatch/drill"
	"lab/netwatch/event"
	"lab/netwatch/internal/wire"
)

// bytesPerToken sizes a request in a drill, where no model reads it. The agent is
// told these counts, since it manages its context by them. The record has none.
const bytesPerToken = 4

// summaryText is the scripted model's summary of any conversation.
const summaryText = "The user wants the line " + drill.Old + " in " + drill.File + " replaced. " +
	"So far I have only read the file and run some commands, whose output does not matter. The edit is still to be made."

var asksForSummary = regexp.MustCompile(`(?i)summar|compact|snapshot`)

// drillState is what a drill remembers between requests.
type drillState struct {
	clock    *time.Timer // runs out at the drill's limit
	accepted int         // the size of the latest main request that was answered
	room     int         // once the fault too_long has begun: the largest main request that is accepted
	faulted  bool        // the agent has been given the fault
	refused  bool        // some request was too long
	repeated int         // how often the model has given a reply that it repeats
	warnings int         // how many words against repeats the conversation had before the latest repeat
	usual    int         // how many the agent adds after any call
}

// asked is one request of a drill.
type asked struct {
	wire.Request
	api      *wire.API
	body     string
	envelope wire.Said // the reply, but for what it says
	record   *event.Exchange
}

func (c asked) note(edit string) { c.record.Edits = append(c.record.Edits, edit) }

// Answer gives the reply that is due in a drill, in the name of a model, or nil if the agent has
// reached the drill's limit. It reads the task's turn from record, and notes there what it did.
func (p *Player) Answer(api *wire.API, body, model string, record *event.Exchange) *http.Response {
	if api.Write.Whole == nil {
		return errorReply(http.StatusNotFound, nil, `{"error":{"message":"File Not Found","type":"not_found_error","code":404}}`)
	}
	p.reach(record.Turn)
	envelope := wire.Said{
		Request: gjson.Parse(body), ID: rand.Text(), Created: time.Now().Unix(), Model: cmp.Or(model, "rehearsal"), Prompt: len(body) / bytesPerToken,
	}
	return p.answer(asked{api.Request(body), api, body, envelope, record})
}

func (p *Player) answer(c asked) *http.Response {
	request := c.Request
	size := c.envelope.Prompt
	if size > p.Drill.Context {
		return p.refuse(c, size)
	}
	if p.drill.refused && wantsSummary(request, c.body) {
		c.note("drill: summary")
		return c.write(Step{Text: summary(request)})
	}
	n, step, main := p.due(request)
	if !main {
		c.note("drill: side request")
		return c.write(orDone(sideStep(request)))
	}
	if excuse := c.excuse(step); excuse != "" {
		c.note(excuse)
		p.skipSpoiled()
		return p.answer(c)
	}
	if p.drill.repeated > 0 && p.repeats(n-1) {
		steppedIn := p.stepsIn(request)
		switch {
		case steppedIn && p.repeats(n):
			p.skipSpoiled()
			return p.answer(c)
		case !steppedIn && !p.repeats(n):
			return nil
		}
	}
	if step.Spoil != nil && step.Spoil.TooLong {
		// The request before was accepted, so the limit lies between the two.
		p.drill.room = min((p.drill.accepted+size)/2, size-1)
		p.next = n + 1
	}
	if p.drill.room > 0 && size > p.drill.room {
		c.note(drill.RefusedTurn)
		return p.refuse(c, p.Drill.Context*size/p.drill.room+1)
	}
	if p.turn > 0 && n == 0 {
		step = p.followUp(c, step)
	}
	if p.repeats(n) {
		p.drill.repeated++
		p.drill.warnings = p.warnings(request)
	}
	p.take(c, n, step)
	p.drill.accepted = size
	return c.write(orDone(step))
}

func orDone(step Step) Step {
	if step.Spoil == nil && step.Tool == "" {
		step.Text = cmp.Or(step.Text, done)
	}
	return step
}

// take records that the agent gets step n, and gives it the drill's limit anew if that is progress.
func (p *Player) take(c asked, n int, step Step) {
	if n >= p.next && n <= len(p.Steps) {
		p.restartClock()
	}
	p.advance(n, c.Request)
	if step.Spoil != nil && step.Spoil == p.Drill.Fault() {
		p.inject(c, c.describeFault(step))
	} else if c.record.Injected == "" {
		c.note(fmt.Sprint(drill.Step, n+1))
	}
}

func (p *Player) restartClock() {
	if p.drill.clock != nil {
		p.drill.clock.Stop()
	}
	onLimit := p.Drill.OnLimit
	p.drill.clock = time.AfterFunc(p.Drill.Limit.Duration, func() {
		if p.trial.Err() == nil {
			onLimit()
		}
	})
}

// inject marks a reply as the drill's fault.
func (p *Player) inject(c asked, fault string) {
	p.drill.faulted = true
	c.record.Injected = fault
	c.note("drill: " + fault)
}

// refuse answers as llama-server does when a request has more tokens than its context.
func (p *Player) refuse(c asked, tokens int) *http.Response {
	p.drill.refused = true
	const what = "the conversation was refused as too long"
	if fault := p.Drill.Fault(); p.drill.faulted || fault != nil && fault.TooLong {
		p.inject(c, what)
	} else {
		c.note("drill: " + what) // it is neither the fault nor the fault's effect
	}
	const form = `{"error":{"code":400,"message":"request (%[1]d tokens) exceeds the available context size (%[2]d tokens), try increasing it",` +
		`"type":"exceed_context_size_error","n_prompt_tokens":%[1]d,"n_ctx":%[2]d}}`
	return errorReply(http.StatusBadRequest, nil, fmt.Sprintf(form, tokens, p.Drill.Context))
}

// skipSpoiled moves on to the steps in which the model behaves well.
func (p *Player) skipSpoiled() {
	for p.next < len(p.Steps) && p.Steps[p.next].Spoil != nil {
		p.next++
	}
}

// excuse is the edit that says why this agent cannot be given a spoiled step as it is written, or "".
func (c asked) excuse(step Step) string {
	switch spoil := step.Spoil; {
	case spoil == nil:
		return ""
	case spoil.Command != "" && step.Tool == "" && step.Text == "":
		return drill.Inapplicable + "the agent runs no commands"
	case spoil.SpoilsCall() && step.Tool == "":
		return drill.Inapplicable + "the agent offers no tools, and reads its actions from the model's text"
	case spoil.OmitRequired && lastRequired(step, c.Request) == "":
		return drill.Inapplicable + "the tool " + step.Tool + " requires no field"
	}
	if key := c.idleKey(step); key != "" {
		return drill.Unchanged + "the drill's key " + key + " changes nothing in the reply that this agent gets, so lab left the fault out"
	}
	return ""
}

// repeats reports whether step n is one that the model repeats until the agent steps in.
func (p *Player) repeats(n int) bool {
	return 0 <= n && n < len(p.Steps) && p.Steps[n].Spoil != nil && p.Steps[n].Spoil.Until != nil
}

// stepsIn reports whether a request has a new word against the repeats. One run of a
// command is no fault, so the words that answer the first run are what the agent says after any call.
func (p *Player) stepsIn(request wire.Request) bool {
	added := p.warnings(request) - p.drill.warnings
	if fault := p.Drill.Fault(); p.drill.repeated == 1 && fault.Command != "" && !fault.SpoilsCall() && fault.Cut == "" {
		p.drill.usual = max(added, 0)
	}
	return added > p.drill.usual
}

// warnings counts the words in a conversation with which an agent may tell the model to stop its repeats.
func (p *Player) warnings(request wire.Request) (count int) {
	for _, m := range request.Messages {
		count += len(p.Drill.Fault().Until.FindAllStringIndex(m.Text, -1))
	}
	return count
}

// followUp gives the first step of the second turn. Without the first prompt, the model cannot know the task.
func (p *Player) followUp(c asked, step Step) Step {
	if mentions(c.Request, drill.New) {
		p.inject(c, "the follow-up came with the first prompt")
		return step
	}
	p.inject(c, "the follow-up came without the first prompt")
	p.Steps, p.Final = []Step{{Text: "I do not know which change you mean."}}, ""
	return p.Steps[0]
}

func mentions(request wire.Request, text string) bool {
	return slices.ContainsFunc(request.Messages, func(m event.Message) bool { return strings.Contains(m.Text, text) })
}

// wantsSummary tells a request for a summary from the main conversation, whose tools it may share.
func wantsSummary(request wire.Request, body string) bool {
	if len(request.Messages) == 0 || request.MustCall != nil || request.Schema != "" {
		return false
	}
	if len(request.Tools) == 0 || gjson.Get(body, "tool_choice").Str == "none" {
		return asksForSummary.MatchString(instructions(request))
	}
	last := request.Messages[len(request.Messages)-1]
	return last.Role == "user" && asksForSummary.MatchString(last.Text) && !mentions(request, summaryText)
}

// instructions are the parts of a side request that say what is wanted.
func instructions(request wire.Request) string {
	text := request.Messages[len(request.Messages)-1].Text
	if first := request.Messages[0]; first.Role == "system" && len(request.Tools) == 0 {
		text = first.Text + "\n" + text
	}
	return text
}

var (
	heading    = regexp.MustCompile(`(?m)^#{2,3} .*$`)
	summaryTag = regexp.MustCompile(`<(\w*(?:summary|snapshot))>`)
)

// summary has the headings and the enclosing tag that the request shows, since agents check for them.
func summary(request wire.Request) string {
	asked := instructions(request)
	text := summaryText
	for _, line := range slices.Compact(heading.FindAllString(asked, 20)) {
		text += fmt.Sprintf("\n\n%s\nReplace %s in %s.", line, drill.Old, drill.File)
	}
	if tag := summaryTag.FindStringSubmatch(asked); tag != nil {
		return fmt.Sprintf("<%[1]s>\n%[2]s\n</%[1]s>", tag[1], text)
	}
	return text
}
