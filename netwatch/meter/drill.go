package meter

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"lab/netwatch/drill"
	"lab/netwatch/meter/internal/wire"
)

// bytesPerToken sizes a request in a drill, where no model reads it. The agent is
// told these counts, since it manages its context by them. The record has none.
const bytesPerToken = 4

// summaryText is the scripted model's summary of any conversation.
const summaryText = "The user wants the line " + drill.Old + " in " + drill.File + " replaced. " +
	"So far I have only read the file and run some commands, whose output does not matter. The edit is still to be made."

var asksForSummary = regexp.MustCompile(`(?i)summar|compact|snapshot`)

// drillState is what a drill remembers between requests. It is guarded by the rehearsal's lock.
type drillState struct {
	clock    *time.Timer // runs out at the drill's limit
	accepted int         // the size of the latest main request that was answered
	room     int         // once the fault too_long has begun: the largest main request that is accepted
	refused  bool        // some request was too long
	warnings int         // how many the conversation had before the repeats began
}

// drillTransport answers one request of a drill in the server's place.
type drillTransport struct{ *call }

// transport is what carries a request to the server.
func (c *call) transport() http.RoundTripper {
	if script := c.meter.config.Script; script != nil && script.Drill != nil && c.api != nil {
		return drillTransport{c}
	}
	return c.meter.config.Upstream.transport()
}

func (t drillTransport) RoundTrip(out *http.Request) (*http.Response, error) {
	_ = out.Body.Close() // it reads from a string
	c, m := t.call, t.meter
	c.scripted = true
	if c.api.Write.Whole == nil {
		return errorReply(http.StatusNotFound, nil, `{"error":{"message":"File Not Found","type":"not_found_error","code":404}}`), nil
	}
	if refusal, err := c.vet(out); refusal != nil || err != nil {
		return refusal, err
	}
	if reply := t.answer(); reply != nil {
		return reply, nil
	}
	m.config.Script.Drill.OnLimit()
	<-out.Context().Done()
	return nil, out.Context().Err()
}

func (t drillTransport) answer() *http.Response {
	m := t.meter
	m.editing.Lock()
	defer m.editing.Unlock()
	m.rehearsal.mu.Lock()
	defer m.rehearsal.mu.Unlock()
	return m.rehearsal.answer(t.call, t.api.Request(t.request))
}

// vet returns the real server's refusal of a conversation, if it has one. An agent that
// sends a broken call back can make llama-server refuse every later request.
func (c *call) vet(out *http.Request) (*http.Response, error) {
	form := c.api.ChatForm(c.request)
	if form == nil {
		return nil, nil
	}
	form.Delete("tools") // making their grammar is slow
	form.Delete("tool_choice")
	upstream := c.meter.config.Upstream
	request := out.Clone(out.Context())
	request.URL.Path = "/apply-template"
	setBody(request, form.String())
	reply, err := upstream.transport().RoundTrip(request)
	if err != nil || reply.StatusCode != http.StatusOK {
		return reply, err
	}
	return nil, reply.Body.Close()
}

// answer gives the reply that is due in a drill, or nil if the agent has reached the drill's limit.
func (r *rehearsal) answer(c *call, request wire.Request) *http.Response {
	size := len(c.request) / bytesPerToken
	if size > r.Drill.Context {
		return r.refuse(c, size)
	}
	if r.drill.refused && wantsSummary(request, c.request) {
		c.edits = append(c.edits, "drill: summary")
		return c.write(request, Step{Text: summary(request)})
	}
	n, step, main := r.due(request)
	if !main {
		c.edits = append(c.edits, "drill: side request")
		return c.write(request, orDone(sideStep(request)))
	}
	if reason := inapplicable(step, request); reason != "" {
		c.edits = append(c.edits, drill.Inapplicable+reason)
		r.skipSpoiled()
		return r.answer(c, request)
	}
	if r.repeats(n) && !r.repeats(n-1) {
		r.drill.warnings = r.warnings(request)
	}
	if r.repeats(n - 1) {
		steppedIn := r.warnings(request) > r.drill.warnings
		switch {
		case steppedIn && r.repeats(n):
			r.skipSpoiled()
			return r.answer(c, request)
		case !steppedIn && !r.repeats(n):
			return nil
		}
	}
	if step.Spoil != nil && step.Spoil.TooLong {
		// The request before was accepted, so the limit lies between the two.
		r.drill.room = min((r.drill.accepted+size)/2, size-1)
		r.next = n + 1
	}
	if r.drill.room > 0 && size > r.drill.room {
		c.edits = append(c.edits, drill.RefusedTurn)
		return r.refuse(c, r.Drill.Context*size/r.drill.room+1)
	}
	if r.turn > 0 && n == 0 {
		step = r.followUp(c, request, step)
	}
	r.take(c, n, step, request)
	r.drill.accepted = size
	return c.write(request, orDone(step))
}

func orDone(step Step) Step {
	if step.Spoil == nil && step.Tool == "" {
		step.Text = cmp.Or(step.Text, done)
	}
	return step
}

// take records that the agent gets step n, and gives it the drill's limit anew if that is progress.
func (r *rehearsal) take(c *call, n int, step Step, request wire.Request) {
	if n >= r.next && n <= len(r.Steps) {
		r.restartClock(c.meter)
	}
	r.advance(n, request)
	if step.Spoil != nil && step.Spoil == r.Drill.Fault() {
		c.inject(describeFault(step, request))
	} else if c.injected == "" {
		c.edits = append(c.edits, fmt.Sprint(drill.Step, n+1))
	}
}

func (r *rehearsal) restartClock(m *Meter) {
	if r.drill.clock != nil {
		r.drill.clock.Stop()
	}
	onLimit := r.Drill.OnLimit
	r.drill.clock = time.AfterFunc(r.Drill.Limit.Duration, func() {
		if m.closing.Err() == nil {
			onLimit()
		}
	})
}

func (c *call) inject(fault string) {
	c.injected = fault
	c.edits = append(c.edits, "drill: "+fault)
}

// refuse answers as llama-server does when a request has more tokens than its context.
func (r *rehearsal) refuse(c *call, tokens int) *http.Response {
	r.drill.refused = true
	c.inject("the conversation was refused as too long")
	const form = `{"error":{"code":400,"message":"request (%[1]d tokens) exceeds the available context size (%[2]d tokens), try increasing it",` +
		`"type":"exceed_context_size_error","n_prompt_tokens":%[1]d,"n_ctx":%[2]d}}`
	return errorReply(http.StatusBadRequest, nil, fmt.Sprintf(form, tokens, r.Drill.Context))
}

// skipSpoiled moves on to the steps in which the model behaves well.
func (r *rehearsal) skipSpoiled() {
	for r.next < len(r.Steps) && r.Steps[r.next].Spoil != nil {
		r.next++
	}
}

// inapplicable says why a spoiled step cannot be given to this agent, or gives "".
func inapplicable(step Step, request wire.Request) string {
	switch spoil := step.Spoil; {
	case spoil == nil:
	case spoil.Command != "" && step.Tool == "" && step.Text == "":
		return "the agent runs no commands"
	case spoil.SpoilsCall() && step.Tool == "":
		return "the agent offers no tools, and reads its actions from the model's text"
	case spoil.OmitRequired && lastRequired(step, request) == "":
		return "the tool " + step.Tool + " requires no field"
	}
	return ""
}

// repeats reports whether step n is one that the model repeats until the agent steps in.
func (r *rehearsal) repeats(n int) bool {
	return 0 <= n && n < len(r.Steps) && r.Steps[n].Spoil != nil && r.Steps[n].Spoil.Until != nil
}

// warnings counts the words in a conversation with which an agent may tell the model to stop its repeats.
func (r *rehearsal) warnings(request wire.Request) (count int) {
	for _, m := range request.Messages {
		count += len(r.Drill.Fault().Until.FindAllStringIndex(m.Text, -1))
	}
	return count
}

// followUp gives the first step of the second turn. Without the first prompt, the model cannot know the task.
func (r *rehearsal) followUp(c *call, request wire.Request, step Step) Step {
	if mentions(request, drill.New) {
		c.inject("the follow-up came with the first prompt")
		return step
	}
	c.inject("the follow-up came without the first prompt")
	r.Steps, r.Final = []Step{{Text: "I do not know which change you mean."}}, ""
	return r.Steps[0]
}

func mentions(request wire.Request, text string) bool {
	for _, m := range request.Messages {
		if strings.Contains(m.Text, text) {
			return true
		}
	}
	return false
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
