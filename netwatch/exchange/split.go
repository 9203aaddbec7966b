package exchange

import (
	"cmp"
	"context"
	"errors"

	"lab/netwatch/event"
	"lab/netwatch/internal/wire"
)

// maxToolNames bounds the tools that a trial's split lists, and so the requests that it takes.
const maxToolNames = 1000

// split adds one request's prompt to a trial's split. The conversation is what
// remains, so it holds the template's own marks, and the parts add up to the server's count.
func (t *tokenizer) split(ctx context.Context, request wire.Request, prompt int64, toolNames map[string]string, sum *event.TokenSplit) error {
	if request.Raw {
		return errors.New("the agent renders its own prompts, so their parts cannot be told")
	}
	costs, err := t.toolCosts(ctx, request.Tools)
	if err != nil {
		return err
	}
	sum.ToolDefinitions += costs.all
	for name, n := range costs.each {
		sum.DefinitionOf[name] += n
	}
	rest := prompt - costs.all
	called := toolsByCall(request.Messages)
	for _, m := range request.Messages {
		if m.Role != "system" && m.Role != "tool" {
			continue
		}
		n, err := t.count(ctx, m.Text)
		if err != nil {
			return err
		}
		if rest -= n; m.Role == "system" {
			sum.System += n
		} else {
			sum.ToolResults += n
			sum.ResultsOf[toolName(cmp.Or(called[m.CallID], toolNames[m.CallID]))] += n
		}
	}
	switch {
	case rest < 0:
		return errors.New("the model's template leaves out parts of the requests")
	case len(sum.DefinitionOf)+len(sum.ResultsOf) > 2*maxToolNames:
		return errTooManyTools
	}
	sum.Conversation += rest
	return nil
}

var errTooManyTools = errors.New("the agent has too many tools to count each")

func toolName(name string) string { return cmp.Or(clip(name, 100), "(unknown)") }

func toolsByCall(messages []event.Message) map[string]string {
	names := map[string]string{}
	for _, m := range messages {
		for _, c := range m.Calls {
			names[c.ID] = c.Name
		}
	}
	return names
}

// toolCosts are the tokens that tools add to a prompt. All exceeds the sum of each by the template's instructions for calling them.
type toolCosts struct {
	all  int64
	each map[string]int64
}

// toolCosts renders a tiny conversation with and without tools, since each template writes them in its own way.
func (t *tokenizer) toolCosts(ctx context.Context, tools []wire.Tool) (toolCosts, error) {
	key := hash(wire.ChatTools(tools))
	if costs, ok := t.toolSets[key]; ok || len(tools) == 0 {
		return costs, nil
	}
	if len(tools) > maxToolNames {
		return toolCosts{}, errTooManyTools
	}
	var err error
	with := func(tools ...wire.Tool) (n int64) {
		key := hash("tools", wire.ChatTools(tools))
		if n, ok := t.counts[key]; ok || err != nil {
			return n
		}
		form := wire.ParseObject(`{"messages":[{"role":"system","content":"."},{"role":"user","content":"."}]}`)
		if len(tools) > 0 {
			form.Set("tools", wire.ChatTools(tools))
		}
		var text string
		if text, err = t.render(ctx, form); err == nil {
			n, err = t.count(ctx, text)
		}
		if err == nil {
			t.counts[key] = n
		}
		return n
	}
	costs := toolCosts{all: with(tools...) - with(), each: map[string]int64{}}
	other := wire.Tool{Chat: `{"type":"function","function":{"name":"lab","description":".","parameters":{"type":"object","properties":{}}}}`}
	for _, tool := range tools {
		costs.each[toolName(tool.Name)] += with(other, tool) - with(other)
	}
	if err == nil {
		t.toolSets[key] = costs
	}
	return costs, err
}
