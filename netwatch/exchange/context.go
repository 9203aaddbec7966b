package exchange

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"lab/netwatch/event"
	"lab/netwatch/internal/wire"
)

const (
	edgeSlack = 8   // tokens by which a server may stop short of its context
	padding   = 256 // llama-server rounds its context up to a multiple of this
)

// Filled tells whether a reply ended because the context was full. context is the model's, or 0 if it is unknown.
func Filled(x event.Exchange, context int64) bool {
	output, used := value(x.OutputTokens), peak(x)
	switch {
	case scripted(x) || x.Error != "" || x.Cut != "":
		return false
	case x.Stop == event.StopContext:
		return true
	case x.PromptTokens == nil || x.OutputTokens == nil || x.MaxTokens > 0 && output >= x.MaxTokens:
		return false
	case x.Stop == event.StopLength && context > 0:
		return used >= context-edgeSlack
	case x.Stop == event.StopLength: // a server's own limit on replies is a round number, and so is a context
		return atMultiple(used, 1024) || x.MaxTokens > 0 && output%padding != 0 && output%100 != 0
	}
	api, _ := wire.Route(http.MethodPost, x.Path)
	return api != nil && api.HidesLimit && context > 0 && used >= context-1 && (used <= context || atMultiple(used, padding))
}

// atMultiple allows for the last token, which some servers count and others do not.
func atMultiple(tokens, of int64) bool { return (tokens+1)%of <= 2 }

// Prompts follows a trial's requests in their order, and notices from the counts where a server dropped a part of one.
// It needs no tokenizer: a word is at least one token, and a token is at least one byte. The zero value is ready.
type Prompts struct {
	counted map[digest]prompt // by all that the request held
}

// prompt is a request that the server counted.
type prompt struct {
	tokens, cached int64
	written        int64   // the output of its conversation, its own reply included
	rate           float64 // tokens for each byte, in its conversation's first request
	whole          bool    // its conversation has shown that the count includes what the server had seen before
}

// addition is what a request holds beyond an earlier one.
type addition struct {
	least, bytes int64 // least is the fewest tokens that it can be, without the model's own words, which a template may drop
	newTurn      bool  // templates drop the reasoning of earlier turns
}

// leastCut is the fewest missing tokens that count as a cut.
const leastCut = 100

// Review gives a stored exchange what this lab reads from its stored request. Call it after [Reread].
func (p *Prompts) Review(x *event.Exchange, request []byte) {
	if api, _ := wire.Route(http.MethodPost, x.Path); api != nil {
		call := Call{API: api, Request: func() string { return string(request) }}
		p.review(x, call.parseRequest())
	}
}

func (p *Prompts) review(x *event.Exchange, request wire.Request) {
	x.MaxTokens, x.PromptCut = request.MaxTokens, ""
	if x.PromptTokens == nil || x.PeakTokens != nil || x.Doubt != "" || x.Recounted != "" || scripted(*x) || request.Managed || request.Several {
		return
	}
	first := p.counted == nil
	if first {
		p.counted = map[digest]prompt{}
	}
	tools := wire.ChatTools(request.Tools)
	id, bytes := hash(x.Role, x.Model, x.Path, tools), int64(len(tools))
	var before *prompt // the longest earlier request that this one only adds to
	var added addition
	for _, m := range request.Messages {
		if earlier, found := p.counted[id]; found {
			before, added = &earlier, addition{}
		}
		text := spelled(m)
		id, bytes = hash(string(id[:]), m.Role, text), bytes+int64(len(text))
		added.add(m, text)
	}
	now := prompt{tokens: *x.PromptTokens, cached: value(x.CachedTokens), written: value(x.OutputTokens)}
	now.rate = float64(now.tokens+now.cached) / float64(bytes)
	switch {
	case (before != nil || first || now.cached > 0) && now.tokens+now.cached+leastCut < added.least:
		x.PromptCut = fmt.Sprintf("it counted %d tokens for a prompt of at least %d", now.tokens, added.least)
	case before != nil && before.cutTo(now, added):
		x.PromptCut = fmt.Sprintf("its count went from %d to %d tokens, while the conversation only grew, by at least %d", before.tokens, now.tokens, added.least)
	}
	if before != nil {
		now.written, now.rate = now.written+before.written, before.rate
		now.whole = before.whole || float64(now.tokens) >= 0.8*now.rate*float64(bytes) && added.bytes < bytes*6/10
	}
	p.counted[id] = now
}

func (a *addition) add(m event.Message, text string) {
	a.bytes += int64(len(text))
	a.newTurn = a.newTurn || m.Role == "user" || m.Role == "system" || m.Role == "assistant" && len(m.Calls) == 0
	if m.Role == "assistant" {
		return
	}
	words := 0
	for range strings.FieldsSeq(m.Text) {
		words++
	}
	a.least += int64(min(words, len(m.Text)/5)) * 9 / 10 // some gateways only estimate, at four bytes for a token
}

// cutTo tells whether the count of the next request is too small for any server that read all of it.
func (p prompt) cutTo(next prompt, added addition) bool {
	least := added.least - leastCut
	if added.newTurn {
		least -= p.written
	}
	// The second sum is the prompt on a server that counts cached tokens apart.
	if next.tokens-p.tokens >= least || next.tokens+next.cached-p.tokens-p.cached >= least {
		return false
	}
	// A server may also leave them out and not report them. It then counts the addition, and a little of the template.
	onlyAdded := added.bytes
	if p.whole {
		onlyAdded = int64(1.1 * p.rate * float64(added.bytes))
	}
	return next.cached > 0 || next.tokens > onlyAdded+padding
}

// PromptCut says how the counts first showed that the server dropped a part of a prompt, or gives "".
func PromptCut(exchanges []event.Exchange) string {
	i := slices.IndexFunc(exchanges, func(x event.Exchange) bool { return x.PromptCut != "" })
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("the server cut request %d short, and did not say so: %s", i+1, exchanges[i].PromptCut)
}
