package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/tidwall/gjson"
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
	err := warm(ctx, d, about, &p)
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
