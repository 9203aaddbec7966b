package model

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
	"lab/netwatch/exchange"
)

// llama-server keeps prompts that have lost their slot in a cache in RAM, and no route empties that cache.
// But a request moves the entry that it resembles out of the cache and into a slot, which can be erased.
// So lab remembers the requests that it has passed on, and fetches their entries one by one.

const (
	// noToken is in no vocabulary. llama-server refuses a prompt with it after it has
	// fetched the entry and before it computes anything, so a fetch costs the model no work.
	noToken = math.MaxInt32
	// maxRemembered bounds the bytes of remembered requests. The oldest go first, as they do in the server.
	maxRemembered = 256 << 20
)

// remembered holds the requests that may have left an entry in the cache in RAM.
type remembered struct {
	mu       sync.Mutex
	requests []string
	bytes    int
}

func (r *remembered) add(request string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests, r.bytes = append(r.requests, request), r.bytes+len(request)
	for r.bytes > maxRemembered {
		r.bytes -= len(r.requests[0])
		r.requests = slices.Delete(r.requests, 0, 1)
	}
}

func (r *remembered) take() (requests []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	requests, r.requests, r.bytes = r.requests, nil, 0
	return requests
}

// llama returns the driver of a llama-server, also of one behind llama-swap.
func (s *Server) llama() (*llama, bool) {
	d := s.driver
	if outer, ok := d.(swapped); ok {
		d = outer.driver
	}
	l, ok := d.(*llama)
	return l, ok
}

// Remember takes a request that went to the server, so that the next Reset removes what it left in the cache. The
// request is JSON, in the chat API's form or with a raw "prompt". Several goroutines may call Remember at once.
func (s *Server) Remember(request string) {
	if l, ok := s.llama(); ok && !s.paid {
		l.sent.add(request)
	}
}

// remember takes one of lab's own requests.
func (s *Server) remember(request object) { s.Remember(asJSON(request)) }

func asJSON(request object) string {
	text, _ := json.Marshal(request) // it is plain data
	return string(text)
}

// emptyCache empties the slots and, on a server that can erase them, the cache in RAM.
func (l *llama) emptyCache(ctx context.Context) error {
	requests := l.sent.take()
	if _, err := l.eraseSlots(ctx); statusOf(err) != 0 {
		return l.overwriteSlots(ctx)
	} else if err != nil {
		return err
	}
	for _, request := range requests {
		prompt, err := l.promptOf(ctx, request)
		if statusOf(err) != 0 {
			continue // the server refused the agent too, and cached nothing
		}
		if err == nil {
			err = l.evict(ctx, prompt)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// promptOf returns the texts and tokens that make up a request's prompt.
func (l *llama) promptOf(ctx context.Context, request string) ([]any, error) {
	form := object{}
	for name, value := range gjson.Parse(request).Map() {
		form[name] = json.RawMessage(value.Raw) // the order of a tool's keys shows in the prompt
	}
	if form["messages"] == nil {
		var parts []any
		for _, part := range gjson.Get(request, "prompt").Array() {
			parts = append(parts, json.RawMessage(part.Raw))
		}
		return parts, nil
	}
	delete(form, "model") // post names the right one
	reply, err := l.post(ctx, "/apply-template", form)
	return []any{reply.Get("prompt").Str}, err
}

// evict removes every entry that prompt could reuse. The slots must be empty, and are empty afterwards.
func (l *llama) evict(ctx context.Context, prompt []any) error {
	for {
		_, err := l.post(ctx, "/completion", object{"prompt": append(prompt, noToken), "n_predict": leastOutput})
		if err == nil {
			return doubt("the server accepts a token that does not exist, so lab cannot empty its cache in RAM")
		} else if statusOf(err) == 0 {
			return err
		}
		if tokens, err := l.eraseSlots(ctx); err != nil || tokens == 0 {
			return err
		}
	}
}

// leaveCold empties an attached llama-server's cache, since the next lab to attach cannot know what is in it.
func (s *Server) leaveCold() {
	l, ok := s.llama()
	if !ok || s.process != nil || s.reset == nil || s.reset.reloads {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	_ = l.emptyCache(ctx) // if this fails, CheckCold tells the next lab
}

// CheckCold takes all the exchanges of a trial that had the server alone. It returns an error if one of role's
// reused more tokens than the trial itself can have cached. From then on, Reset loads the model again if it can.
func (s *Server) CheckCold(role string, exchanges []event.Exchange) error {
	if s.reset == nil || s.client.Kind != exchange.LlamaServer {
		return nil
	}
	for i, x := range exchanges {
		if x.Role != role || x.CachedTokens == nil || *x.CachedTokens <= cachedByOthers(exchanges, i) {
			continue
		}
		if ways := s.driver.resets(); !s.reset.reloads && ways[len(ways)-1].reloads {
			s.reset = &ways[len(ways)-1]
			s.options.logf("%s: a prompt survived a reset, so the model is now loaded again before each trial", s.spec.Name)
		}
		return fmt.Errorf("the trial did not start with an empty prompt cache: request %d reused %d tokens, which is more than the trial had sent", i+1, *x.CachedTokens)
	}
	return nil
}

// cachedByOthers is the longest prompt that a trial's other requests can have left for the one at index.
func cachedByOthers(exchanges []event.Exchange, index int) int64 {
	most := int64(stray)
	for i, x := range exchanges {
		switch {
		case i == index || x.Refused || x.Unsent || x.Start > exchanges[index].End:
		case x.PromptTokens == nil || x.OutputTokens == nil || x.Cut != "" || x.Doubt != "":
			return math.MaxInt64
		default:
			most = max(most, *x.PromptTokens+*x.OutputTokens)
		}
	}
	return most
}
