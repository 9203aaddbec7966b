package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/tidwall/gjson"

	"lab/internal/plain"
	"lab/netwatch/exchange"
)

const (
	timedWords  = 256
	probeWords  = 96 // hybrid models keep no checkpoint in a much shorter prompt
	fillerWords = 24 // enough that a shared first token does not make two prompts alike
	// leastOutput is what a probe asks for. With one token, a repeated prompt crashes llama-server on a hybrid model.
	leastOutput = 3
	timedOutput = 24
	// stray is what an empty cache may still supply: the token that starts every prompt.
	stray = 1
)

// reset is one way to empty a server's prompt cache.
type reset struct {
	run     func(context.Context) error
	reloads bool // it loads the model again
	certain bool // it sees for itself that the cache is gone, on a server that gives no counts
}

// sample is what a server says of one probe.
type sample struct {
	cached                           *int64
	promptPerSecond, outputPerSecond *float64
}

// proof is what probing found.
type proof struct {
	speed sample
	reset *reset // nil if none was shown to work
	doubt string // why not

	checkpoints bool // llama-server reused nothing of a prompt that was changed midway
}

// prove warms the model, times it, and finds a reset that works. It fails only if the server stops answering.
func prove(ctx context.Context, d driver, about description) (proof, error) {
	var p proof
	room := cmp.Or(about.Context, DefaultContext) / 16 // in words: each is at most six tokens, and two probes must fit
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
	if err != nil {
		p.doubt = fmt.Sprintf("the server refused a probe (%v)", err)
		return p, unlessRefusal(err)
	}
	p.doubt = "lab knows no way to empty this server's prompt cache"
	for _, way := range d.resets() {
		if way.certain {
			err = way.run(ctx)
		} else {
			err = tryReset(ctx, d, way, min(cmp.Or(about.probeWords, probeWords), room), about.slots)
		}
		if err == nil {
			p.reset, p.doubt = &way, ""
			break
		}
		if p.doubt = err.Error(); unlessRefusal(err) != nil {
			return p, err
		}
	}
	return p, nil
}

// doubt is a reason not to trust a reset.
type doubt string

func (d doubt) Error() string { return string(d) }

// unlessRefusal drops an error that came from a server which is still answering.
func unlessRefusal(err error) error {
	if _, ok := errors.AsType[doubt](err); ok || statusOf(err) != 0 {
		return nil
	}
	return err
}

// tryReset shows that two unrelated prompts are reused when sent again, and are not after the reset.
func tryReset(ctx context.Context, d driver, way reset, words, slots int) error {
	cached := func(prompt string) (int64, error) {
		s, err := d.probe(ctx, prompt, leastOutput)
		if err != nil {
			return 0, err
		}
		if s.cached == nil {
			return 0, doubt("the server reports no cached tokens, so emptying its prompt cache cannot be proved")
		}
		return *s.cached, nil
	}
	evicted, resident := probeText('A', words), probeText('B', words)
	for _, prompt := range []string{evicted, resident} {
		if _, err := cached(prompt); err != nil {
			return err
		}
		if n, err := cached(prompt); err != nil {
			return err
		} else if n < int64(words/4) {
			return doubt("the server did not reuse a repeated prompt, so emptying its prompt cache cannot be proved")
		}
		// llama-server moves a prompt to its cache in RAM only when another takes its slot.
		for slot := 0; prompt == evicted && slot < slots; slot++ {
			if _, err := cached(probeText(rune('a'+slot%26), fillerWords)); err != nil {
				return err
			}
		}
	}
	if err := way.run(ctx); err != nil {
		return err
	}
	for _, prompt := range []string{resident, evicted} {
		if n, err := cached(prompt); err != nil {
			return err
		} else if n > stray {
			return doubt("the server's prompt cache survives a reset")
		}
	}
	return nil
}

var probeVocabulary = strings.Fields("time year way day man thing life hand part child eye place work week case point group fact water room area money story month")

// probeText returns words that no server has seen in this order, and that share no
// start with a text of another initial or with an agent's prompt.
func probeText(initial rune, words int) string {
	var text strings.Builder
	text.WriteRune(initial)
	for range words {
		text.WriteString(" " + probeVocabulary[rand.N(len(probeVocabulary))])
	}
	return text.String()
}

func count(field gjson.Result) *int64 {
	if field.Type != gjson.Number {
		return nil
	}
	return new(field.Int())
}

func rate(tokens, seconds float64) *float64 {
	if tokens <= 0 || seconds <= 0 {
		return nil
	}
	return new(tokens / seconds)
}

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
