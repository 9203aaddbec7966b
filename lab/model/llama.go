package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"lab/lab/record"
)

// llama drives llama-server: our own, an attached one, or one model of a router.
type llama struct {
	*client
	slots   atomic.Int64                // drills ask for the server's health side by side
	restart func(context.Context) error // set for our own
	sent    remembered
}

func (l *llama) load(ctx context.Context) error {
	if !l.Router {
		return nil
	}
	asked := false
	return poll(ctx, 10*time.Millisecond, workTimeout, l.Model+" to load", func() (bool, error) {
		status, err := l.routed(ctx)
		switch state := status.Get("value").Str; {
		case err != nil || state == "loaded" || state == "sleeping":
			return true, err
		case state == "unloaded" && asked:
			return true, fmt.Errorf("the router could not load %s", l.Model)
		case state == "unloaded":
			asked = true
			_, err = l.post(ctx, "/models/load", nil)
		}
		return false, err
	})
}

// routed returns what the router says of our model's own server.
func (l *llama) routed(ctx context.Context) (gjson.Result, error) {
	model, err := l.entry(ctx, "/v1/models", "data", "id")
	if err == nil && !model.Exists() {
		err = fmt.Errorf("the router no longer lists %s", l.Model)
	}
	return model.Get("status"), err
}

func (l *llama) describe(ctx context.Context) (description, error) {
	props, err := l.get(ctx, "/props")
	if err != nil {
		return description{}, err
	}
	slots := min(max(props.Get("total_slots").Int(), 1), 256)
	l.slots.Store(slots)
	d := description{
		Model: record.Model{
			Loaded:   loadedName(props),
			Context:  int(props.Get("default_generation_settings.n_ctx").Int()),
			Build:    props.Get("build_info").Str,
			Template: props.Get("chat_template").Str,
		},
		file:     props.Get("model_path").Str,
		slots:    int(slots),
		instance: props.Get("media_marker").Str, // drawn at random by each process
	}
	caps := props.Get("chat_template_caps")
	for _, effort := range caps.Get("reasoning_effort_rejected").Array() {
		d.RejectedEfforts = append(d.RejectedEfforts, effort.Str)
	}
	d.noTools = caps.Get("supports_tools").Type == gjson.False || caps.Get("supports_tool_calls").Type == gjson.False
	if l.Router {
		status, err := l.routed(ctx)
		if err != nil {
			return d, err
		}
		d.Flags = routedFlags(status.Get("args").Array())
	}
	return d, nil
}

// loadedName prefers the model's file to its alias, which can be anything.
func loadedName(props gjson.Result) string {
	file := cmp.Or(props.Get("model_path").Str, props.Get("model_alias").Str)
	return path.Base(strings.ReplaceAll(file, `\`, "/"))
}

// routedFlags drops the program, and the flags that hold addresses, paths and keys.
func routedFlags(args []gjson.Result) (flags []string) {
	for i := 1; i < len(args); i++ {
		if slices.Contains(strings.Fields(reservedFlags), args[i].Str) {
			i++
			continue
		}
		flags = append(flags, args[i].Str)
	}
	return flags
}

func (l *llama) busy(ctx context.Context) (bool, error) {
	// A server answers these between batches, and on a CPU a batch can take minutes.
	slots, err := l.send(ctx, workTimeout, http.MethodGet, "/slots", nil)
	if statusOf(err) == 0 {
		return gjson.GetBytes(slots, "#(is_processing==true)").Exists(), err
	}
	return l.gaugesAboveZero(ctx, "llamacpp:requests_processing", "llamacpp:requests_deferred")
}

func (l *llama) probe(ctx context.Context, prompt string, tokens int) (sample, error) {
	l.sent.add(asJSON(object{"prompt": prompt}))
	reply, err := l.post(ctx, "/completion", object{
		"prompt": prompt, "n_predict": tokens, "ignore_eos": true, "temperature": 0, "cache_prompt": true,
	})
	t := reply.Get("timings")
	return sample{
		cached:          count(t.Get("cache_n")),
		promptPerSecond: rate(t.Get("prompt_n").Float(), t.Get("prompt_ms").Float()/1e3),
		// The first token comes with the prompt, and is not in the time.
		outputPerSecond: rate(t.Get("predicted_n").Float()-1, t.Get("predicted_ms").Float()/1e3),
	}, err
}

func (l *llama) resets() []reset {
	ways := []reset{{run: l.emptyCache}}
	if l.Router {
		ways = append(ways, reset{run: l.reload, reloads: true})
	} else if l.restart != nil {
		ways = append(ways, reset{run: l.restart, reloads: true})
	}
	return ways
}

// eraseSlots returns how many tokens the slots held. A server without --slot-save-path refuses.
func (l *llama) eraseSlots(ctx context.Context) (tokens int64, err error) {
	for slot := range int(l.slots.Load()) {
		reply, err := l.post(ctx, "/slots/"+strconv.Itoa(slot)+"?action=erase", nil)
		if err != nil {
			return 0, err
		}
		tokens += reply.Get("n_erased").Int()
	}
	return tokens, nil
}

func (l *llama) overwriteSlots(ctx context.Context) error {
	for slot := range int(l.slots.Load()) {
		_, err := l.post(ctx, "/completion", object{
			"prompt": []int{0}, "id_slot": slot, "cache_prompt": false, "n_predict": leastOutput, "temperature": 0,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *llama) reload(ctx context.Context) error {
	if _, err := l.post(ctx, "/models/unload", nil); err != nil {
		return err
	}
	err := poll(ctx, 10*time.Millisecond, workTimeout, l.Model+" to unload", func() (bool, error) {
		status, err := l.routed(ctx)
		return status.Get("value").Str == "unloaded", err
	})
	return errors.Join(err, l.load(ctx))
}

func (l *llama) advice() advice {
	return advice{
		cache:   "start llama-server with `lab serve`, with --slot-save-path DIR, or with --cache-ram 0",
		tools:   "give llama-server a chat template that has them, with the flag --chat-template-file FILE, and do not turn off --jinja",
		context: "start llama-server with -c %d, and without -np",
	}
}
