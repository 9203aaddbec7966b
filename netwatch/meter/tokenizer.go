package meter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"lab/netwatch/meter/internal/wire"
)

// The bounds on one request to the tokenizer, and on how many a trial's analysis makes.
const (
	askTimeout = time.Minute
	maxAsks    = 4 * maxExchanges
)

// tokenizer is a llama-server's chat template and tokenizer.
type tokenizer struct {
	upstream Upstream
	counts   map[digest]int64
	toolSets map[digest]toolCosts
	asks     int
	down     error // once it is set, the server is asked no more
}

func newTokenizer(upstream Upstream) *tokenizer {
	t := &tokenizer{upstream: upstream, counts: map[digest]int64{}, toolSets: map[digest]toolCosts{}}
	if upstream.Kind != LlamaServer {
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
	if t.upstream.Model != "" {
		body.Set("model", wire.JSON(t.upstream.Model))
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.upstream.URL.JoinPath(path).String(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	t.upstream.authorize(request)
	setBody(request, body.String())
	reply, err := t.upstream.transport().RoundTrip(request)
	if err != nil {
		t.down = fmt.Errorf("the server's %s: %s", path, newMask(t.upstream.Key, true).all(err.Error()))
		return t.down
	}
	defer reply.Body.Close()
	data, err := io.ReadAll(io.LimitReader(reply.Body, maxReply))
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("the server's %s answered with HTTP %d", path, reply.StatusCode)
	}
	if err = errors.Join(err, json.Unmarshal(data, answer)); err != nil {
		return fmt.Errorf("the server's %s: %w", path, err)
	}
	return nil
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

// prompt gives, as JSON, what the server tokenized for a call. It is made from the
// agent's own request, so in a rehearsal its length also checks that the script left the prompt alone.
func (t *tokenizer) prompt(ctx context.Context, c *call) (string, error) {
	if t.down != nil {
		return "", t.down
	}
	body := c.sent()
	form := c.api.ChatForm(body)
	if form == nil {
		return wire.ParseObject(body).Get("prompt"), nil
	}
	forceThinking(LlamaServer, c.api, c.meter.config.Thinking, &editor{body: form})
	removeEfforts(c.meter.config.RejectedEfforts, wire.Chat, &editor{body: form})
	text, err := t.render(ctx, form)
	return wire.JSON(text), err
}
