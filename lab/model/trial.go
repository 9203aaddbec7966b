package model

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"lab/internal/hint"
	"lab/netwatch/exchange"
)

// firstIdlePause is long enough for llama-server to notice that the last agent has gone.
const firstIdlePause = 1100 * time.Millisecond

// Reset waits until the server is idle, and empties its prompt cache if Facts
// says that it can. It fails if the server is no longer the one described there.
func (s *Server) Reset(ctx context.Context) error {
	if s.history.swapped != nil {
		return s.history.swapped
	}
	if err := s.pauseAfterOutage(ctx); err != nil {
		return err
	}
	if s.paid || s.client.Kind != exchange.LlamaServer {
		if err := s.Healthy(ctx); err != nil || s.paid {
			return err
		}
	}
	if err := s.confirm(ctx); err != nil {
		return s.orDeath(err)
	}
	if err := s.idle(ctx); err != nil {
		return s.orDeath(err)
	}
	if err := s.empty(ctx); err != nil {
		return s.orDeath(fmt.Errorf("emptying the server's prompt cache: %w", err))
	}
	return nil
}

func (s *Server) idle(ctx context.Context) error {
	asked := 0
	return poll(ctx, firstIdlePause, s.options.Patience, "the server to be idle; is something else using it?", func() (bool, error) {
		busy, err := s.driver.busy(ctx)
		if asked++; busy && asked == 4 {
			s.options.logf("waiting for %s to finish another request", s.client.URL)
		}
		return !busy, err
	})
}

func (s *Server) empty(ctx context.Context) error {
	if s.reset == nil {
		return nil
	}
	if err := s.reset.run(ctx); err != nil || !s.reset.reloads {
		return err
	}
	about, err := s.driver.describe(ctx)
	if err != nil {
		return err
	}
	if err := s.unchanged(about); err != nil {
		return err
	}
	s.about.instance = about.instance
	// A model that was just loaded is slow at first. No agent's prompt starts as this one does.
	_, err = s.driver.probe(ctx, probeText('W', fillerWords), leastOutput)
	return err
}

// confirm checks that the server still runs the same model, and proves the reset again if it was restarted.
func (s *Server) confirm(ctx context.Context) error {
	if err := s.driver.load(ctx); err != nil || s.reset != nil && s.reset.reloads {
		return err // what counts then is the model as it is loaded next
	}
	now, err := s.driver.describe(ctx)
	if err != nil {
		return err
	}
	if err := s.unchanged(now); err != nil {
		return err
	}
	if now.instance == s.about.instance {
		return nil
	}
	if err := s.idle(ctx); err != nil {
		return err
	}
	p, err := prove(ctx, s.driver, now)
	if err != nil {
		return err
	}
	if s.reset != nil {
		if p.reset == nil {
			return hint.With(fmt.Errorf("the server was restarted, and now %s", p.doubt), "%s", s.driver.advice().cache)
		}
		s.reset = p.reset
	}
	s.about.instance = now.instance
	return nil
}

func (s *Server) unchanged(now description) error {
	was := s.about
	switch {
	case was.Loaded != now.Loaded:
		return s.changed("it had %s loaded, and now has %s", was.Loaded, now.Loaded)
	case was.Context != now.Context && was.Context != 0 && now.Context != 0:
		return s.changed("its context was %d tokens, and is now %d", was.Context, now.Context)
	case was.Build != now.Build:
		return s.changed("its build was %s, and is now %s", was.Build, now.Build)
	case was.Digest != now.Digest || was.Template != now.Template || !slices.Equal(was.Flags, now.Flags):
		return s.changed("its model's digest, template or flags differ")
	}
	return nil
}

// Healthy returns an error if the server has died, has lost the model, or was restarted since Reset.
func (s *Server) Healthy(ctx context.Context) error {
	if s.client.Kind != exchange.LlamaServer {
		return s.stillServes(ctx)
	}
	now, err := s.driver.describe(ctx)
	if err != nil {
		return s.orDeath(fmt.Errorf("the model server does not answer: %w", err))
	}
	if s.paid {
		return s.unchanged(now) // a restart does no harm, since its cache is never emptied
	}
	if now.instance != s.about.instance {
		return fmt.Errorf("the server at %s was restarted", s.client.URL)
	}
	return nil
}

// orDeath replaces a failed request's error with the reason for it, if our own server has exited.
func (s *Server) orDeath(err error) error {
	if s.process == nil {
		return err
	}
	select {
	case <-s.process.exited:
		return s.process.death()
	case <-time.After(200 * time.Millisecond): // its sockets close just before its exit is known
		return err
	}
}

// Recover starts our own server again, or waits a bounded time for an attached
// one. After an error from it, the run should stop.
func (s *Server) Recover(ctx context.Context) error {
	if s.process != nil {
		s.options.logf("starting llama-server again")
		if err := s.restart(ctx); err != nil {
			return err
		}
		return s.Reset(ctx)
	}
	if s.history.swapped != nil {
		return s.history.swapped
	}
	s.options.logf("waiting up to %v for the server at %s", s.options.Patience, s.client.URL)
	err := poll(ctx, 50*time.Millisecond, s.options.Patience, "the server at "+s.client.URL.String(), func() (bool, error) {
		err := s.stillServes(ctx)
		return err == nil || errors.Is(err, errChanged), nil // Reset reports a change
	})
	if err != nil {
		return hint.With(err, "start it again, and resume the run")
	}
	return s.Reset(ctx)
}

// settleTime is how long llama-server may take to drop a request whose client has gone.
const settleTime = 5 * time.Second

// Counters returns the tokens that the server has processed and generated since it
// started, to six digits. It waits briefly for a busy server, whose counts still move.
// They are not known for a server without llama-server's /metrics.
func (s *Server) Counters(ctx context.Context) (counters exchange.Counters, known bool) {
	if s.client.Kind != exchange.LlamaServer {
		return counters, false
	}
	// A server that stays busy has another user, which its last counts will show.
	_ = poll(ctx, firstIdlePause, settleTime, "an idle server", func() (bool, error) {
		reply, err := s.client.send(ctx, workTimeout, http.MethodGet, "/metrics", nil)
		processed, ok1 := metric(string(reply), "llamacpp:prompt_tokens_total")
		output, ok2 := metric(string(reply), "llamacpp:tokens_predicted_total")
		requests, _ := metric(string(reply), "llamacpp:requests_processing")
		counters, known = exchange.Counters{Processed: processed, Output: output}, ok1 && ok2
		counters.Cached, counters.CountsCached = metric(string(reply), "llamacpp:prompt_tokens_cached_total")
		return requests == 0, err
	})
	return counters, known
}

// gaugesAboveZero is false for a server that has no /metrics.
func (c *client) gaugesAboveZero(ctx context.Context, names ...string) (bool, error) {
	text, err := c.send(ctx, workTimeout, http.MethodGet, "/metrics", nil)
	if statusOf(err) != 0 {
		return false, nil
	}
	for _, name := range names {
		if n, _ := metric(string(text), name); n > 0 {
			return true, nil
		}
	}
	return false, err
}

// metric sums the samples of one count in Prometheus's text format, whatever their labels.
func metric(text, name string) (sum int64, found bool) {
	for line := range strings.Lines(text) {
		rest, ok := strings.CutPrefix(line, name)
		if ok && strings.HasPrefix(rest, "{") {
			rest = rest[strings.LastIndex(rest, "}")+1:]
		}
		fields := strings.Fields(rest)
		if !ok || !strings.HasPrefix(rest, " ") || len(fields) == 0 {
			continue
		}
		value, err := strconv.ParseFloat(fields[0], 64)
		if err != nil || math.IsNaN(value) || value < 0 || value > 1<<53-float64(sum) {
			return 0, false
		}
		sum, found = sum+int64(value), true
	}
	return sum, found
}
