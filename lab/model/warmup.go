package model

import (
	"cmp"
	"context"
	"fmt"

	"lab/internal/plain"
	"lab/netwatch/exchange"
)

const (
	probeTool = "read_file"
	// toolCallTokens leaves room for a few sentences before the call.
	toolCallTokens = 200
)

// tryToolCall asks the model for one tool call, and warns unless the server returns it parsed.
// The call is not forced, because a grammar would hide the trouble that agents will meet.
func (s *Server) tryToolCall(ctx context.Context) error {
	if s.about.noTools {
		return nil // that has a warning of its own, whatever the model says
	}
	request := object{
		"messages": []object{{"role": "user", "content": "Call the tool " + probeTool + " to read notes.txt."}},
		"tools": []object{{"type": "function", "function": object{
			"name": probeTool, "description": "Read a file.",
			"parameters": object{"type": "object", "properties": object{"path": object{"type": "string"}}, "required": []string{"path"}},
		}}},
		"temperature": 0, "max_tokens": toolCallTokens,
	}
	switch s.client.Kind { // thinking would use up the tokens
	case exchange.LlamaServer, exchange.VLLM:
		request["chat_template_kwargs"] = object{"enable_thinking": false}
	case exchange.Ollama:
		request["reasoning_effort"] = "none"
	}
	reply, err := s.client.post(ctx, "/v1/chat/completions", request)
	if unlessRefusal(err) != nil {
		return fmt.Errorf("asking the model for a tool call: %w", err)
	}
	choice := reply.Get("choices.0")
	said := choice.Get("message.content").Str
	var trouble string
	switch {
	case err != nil:
		trouble = fmt.Sprintf("the server refused a request with a tool (%v)", err)
	case choice.Get("message.tool_calls.0.function.name").Str == probeTool:
		return nil
	case said == "" && choice.Get("finish_reason").Str == "length":
		s.warn("lab cannot tell whether the model calls tools: asked for one call, it was still thinking after %d tokens", toolCallTokens)
		return nil
	default:
		trouble = fmt.Sprintf("lab asked the model for one tool call, and the server returned none, but the text %q", plain.Line(said, 120))
	}
	s.warnOfTools(trouble)
	return nil
}

func (s *Server) warnOfTools(trouble string) {
	s.warn("%s; most agents cannot work without tool calls: %s", trouble, s.driver.advice().tools)
}

// warm warms the model and times it.
func warm(ctx context.Context, d driver, about description, p *proof) error {
	room := cmp.Or(about.Context, DefaultContext) / 16
	_, err := d.probe(ctx, probeText('W', fillerWords), leastOutput)
	timed := probeText('T', min(timedWords, room))
	if err == nil {
		p.speed, err = d.probe(ctx, timed, timedOutput)
	}
	if err == nil && about.slots > 0 {
		var changed sample
		changed, err = d.probe(ctx, timed[:len(timed)/3]+probeText('!', 1), leastOutput)
		p.checkpoints = changed.cached != nil && *changed.cached <= stray
	}
	return err
}
