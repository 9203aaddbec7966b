package exchange

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
	"lab/netwatch/internal/wire"
)

const (
	largeMiss     = 100      // tokens
	maxTreeTokens = 16 << 20 // 64 MiB
)

// reusable gives how much of a prompt a perfect cache would have reused.
func (t *tokenizer) reusable(ctx context.Context, c *Call, x event.Exchange) (*int64, error) {
	if t.prompts.tokens > maxTreeTokens {
		return nil, errors.New("the trial's prompts are too large to compare")
	}
	tokens, err := t.promptTokens(ctx, c)
	if err != nil {
		return nil, err
	}
	shared := int64(t.prompts.add(tokens))
	if int64(len(tokens)) != *x.PromptTokens {
		return nil, fmt.Errorf("a prompt could not be rebuilt exactly: it came to %d tokens, and the server counted %d", len(tokens), *x.PromptTokens)
	}
	// The last token is always processed. And a server also keeps its own reply, which no earlier prompt holds.
	return new(max(min(shared, *x.PromptTokens-1), value(x.CachedTokens))), nil
}

// misses explains what exchange i processed again of its conversation's previous prompt. Without
// the server's tokenizer reusable is nil, and the whole miss goes to the agent if its prompt changed.
func (l *Log) misses(ctx context.Context, t *tokenizer, previous, i int, reusable *int64) []event.Miss {
	x := l.Exchanges[i]
	overlap := min(*l.Exchanges[previous].PromptTokens, *x.PromptTokens)
	kept := reusable
	if kept == nil {
		kept = x.CachedTokens
	}
	before, after := l.entries[previous], l.entries[i]
	checkpoints := after.Route.Checkpoints && reusable != nil && x.CachedTokens != nil
	var where, old, now string
	if kept != nil && (overlap-*kept >= largeMiss || checkpoints && overlap-*x.CachedTokens >= largeMiss) {
		where, old, now = firstChange(before.parseRequest(), after.parseRequest())
	}
	var misses []event.Miss
	if checkpoints && where != "" {
		kept = x.CachedTokens // the change also cost all back to the checkpoint before it
	} else if reusable != nil {
		misses = l.serverMiss(i, *reusable)
	}
	if kept == nil || overlap-*kept < largeMiss {
		return misses
	}
	miss := l.miss(i, ByAgent, overlap-*kept)
	if where == "" {
		if reusable == nil {
			return l.serverMiss(i, overlap)
		}
		// The agent only added to its request, and yet the prompt changed. Failing to show how loses only the quotation.
		miss.Whose, where = ByServer, "the chat template's rendering"
		old, _ = t.prompt(ctx, before.Call)
		now, _ = t.prompt(ctx, after.Call)
		old, now = gjson.Parse(old).String(), gjson.Parse(now).String()
	}
	const lead, trail = 40, 60
	at := commonPrefix(old, now)
	miss.Where, miss.Before, miss.After = where, excerpt(old, at-lead, at+trail), excerpt(now, at-lead, at+trail)
	return append(misses, miss)
}

// serverMiss gives the miss of a server that reused much less than it could have, if it did.
func (l *Log) serverMiss(i int, reusable int64) []event.Miss {
	if cached := l.Exchanges[i].CachedTokens; cached != nil && reusable-*cached >= largeMiss {
		return []event.Miss{l.miss(i, ByServer, reusable-*cached)}
	}
	return nil
}

// miss prices tokens at their share of the time that the exchange's prompt took.
func (l *Log) miss(i int, whose string, tokens int64) event.Miss {
	x, e := l.Exchanges[i], l.entries[i]
	miss := event.Miss{Exchange: i, Whose: whose, Tokens: tokens}
	seconds := e.promptSeconds
	if seconds == nil && x.FirstToken != nil {
		seconds = new(e.FirstToken.Sub(e.Forwarded).Seconds())
	}
	if processed := *x.PromptTokens - value(x.CachedTokens); seconds != nil && x.CachedTokens != nil && processed >= tokens {
		miss.Seconds = new(*seconds * float64(tokens) / float64(processed))
	}
	return miss
}

// firstChange finds where a request stops being its predecessor with more at the
// end, and gives that part of both. Where is empty if it never does.
func firstChange(before, after wire.Request) (where, old, now string) {
	i := 0
	for i < min(len(before.Messages), len(after.Messages)) && spelled(before.Messages[i]) == spelled(after.Messages[i]) {
		i++
	}
	if i < len(before.Messages) {
		where, old = fmt.Sprintf("message %d (%s)", i+1, before.Messages[i].Role), spelled(before.Messages[i])
		if i < len(after.Messages) {
			now = spelled(after.Messages[i])
		}
		switch {
		case after.Raw && strings.HasPrefix(now, old):
			return "", "", ""
		case after.Raw:
			return "the prompt", old, now
		case i == 0 && before.Messages[0].Role == "system":
			return "the system prompt", old, now
		}
	}
	// Templates put the tools before the conversation.
	if a, b := before.ToolNames(), after.ToolNames(); !slices.Equal(a, b) {
		return "the list of tools", strings.Join(a, ", "), strings.Join(b, ", ")
	}
	for j, tool := range before.Tools {
		if tool.Chat != after.Tools[j].Chat {
			return "the definition of " + toolName(tool.Name), tool.Chat, after.Tools[j].Chat
		}
	}
	return where, old, now
}

// spelled is all of a message that can reach the prompt.
func spelled(m event.Message) string {
	parts := []string{m.Reasoning, m.Text}
	for _, c := range m.Calls {
		parts = append(parts, c.Name+" "+c.Arguments)
	}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "\n")
}
