package exchange

import (
	"context"
	"errors"

	"lab/netwatch/internal/wire"
)

// maxAsks bounds the requests to the tokenizer that a trial's analysis makes.
const maxAsks = 40_000

// ErrNoAnswer marks an error of [Route.Ask] after which the server is asked no more.
var ErrNoAnswer = errors.New("no answer")

// tokenizer is a llama-server's chat template and tokenizer, with what the analysis has learned from them.
type tokenizer struct {
	route    *Route
	counts   map[digest]int64
	toolSets map[digest]toolCosts
	asks     int
	down     error // once it is set, the server is asked no more

	prompts prefixTree
	inexact error // a prompt could not be rebuilt, so no later one can be compared with all before it
}

func newTokenizer(route *Route) *tokenizer {
	t := &tokenizer{route: route, counts: map[digest]int64{}, toolSets: map[digest]toolCosts{}}
	if route.Kind != LlamaServer {
		t.down = errors.New("only llama-server lends its template and tokenizer")
	}
	return t
}

func (t *tokenizer) ask(ctx context.Context, path string, body *wire.Object, answer any) error {
	if t.asks++; t.asks > maxAsks && t.down == nil {
		t.down = errors.New("the trial's requests have too many parts to count each")
	}
	if t.down != nil {
		return t.down
	}
	err := t.route.Ask(ctx, path, body, answer)
	if errors.Is(err, ErrNoAnswer) {
		t.down = err
	}
	return err
}

// render applies the chat template to a request in the chat API's form.
func (t *tokenizer) render(ctx context.Context, form *wire.Object) (string, error) {
	var answer struct{ Prompt string }
	err := t.ask(ctx, "/apply-template", form, &answer)
	return answer.Prompt, err
}

// tokens takes content as JSON. A whole prompt gets the model's start token, if it has one.
func (t *tokenizer) tokens(ctx context.Context, content string, whole bool) ([]int32, error) {
	body := wire.ParseObject(`{"parse_special":true}`)
	body.Set("add_special", wire.JSON(whole))
	body.Set("content", content)
	var answer struct{ Tokens []int32 }
	err := t.ask(ctx, "/tokenize", body, &answer)
	return answer.Tokens, err
}

// count gives the number of tokens in a part of a prompt.
func (t *tokenizer) count(ctx context.Context, text string) (int64, error) {
	key := hash(text)
	if n, ok := t.counts[key]; ok || text == "" {
		return n, nil
	}
	tokens, err := t.tokens(ctx, wire.JSON(text), false)
	if err == nil {
		t.counts[key] = int64(len(tokens))
	}
	return int64(len(tokens)), err
}

func (t *tokenizer) promptTokens(ctx context.Context, c *Call) ([]int32, error) {
	prompt, err := t.prompt(ctx, c)
	if err != nil {
		return nil, err
	}
	return t.tokens(ctx, prompt, true)
}

// prompt gives, as JSON, what the server tokenized for a call. It is made from the
// agent's own request, so in a rehearsal its length also checks that the script left the prompt alone.
func (t *tokenizer) prompt(ctx context.Context, c *Call) (string, error) {
	if t.down != nil {
		return "", t.down
	}
	body := c.Request()
	form := c.API.ChatForm(body)
	if form == nil {
		return wire.ParseObject(body).Get("prompt"), nil
	}
	c.Route.Force(c.API, form)
	text, err := t.render(ctx, form)
	return wire.JSON(text), err
}
