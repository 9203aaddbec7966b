package model

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/netwatch/event"
	"lab/netwatch/exchange"
)

// statusOverloaded is what Anthropic's API answers when it has no capacity.
const statusOverloaded = 529

// outageStatuses say that a server cannot answer now, and may later.
var outageStatuses = []int{
	http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, statusOverloaded,
}

// history is what a server's replies to agents have shown. It matters on a server that says little of itself.
type history struct {
	models  map[string]string // the model that the first reply named, by API, since a gateway may spell it in several ways
	swapped error
	outages int // trials in a row whose last request met an outage
}

// Review takes in a trial's exchanges with this server. It returns an error if a reply names another
// model than the earlier replies did. The trial must then not count, and every later Reset fails.
func (s *Server) Review(exchanges []event.Exchange) error {
	if s.client.Kind == exchange.LlamaServer {
		return nil // it says what it has loaded, and whether it is ready
	}
	h := &s.history
	if h.models == nil {
		h.models = map[string]string{}
	}
	lastStatus := 0
	for _, e := range exchanges {
		if e.Refused || e.Unsent || e.Injected != "" {
			continue
		}
		lastStatus = e.Status
		switch first := h.models[e.API]; {
		case first == "":
			h.models[e.API] = e.Model
		case e.Model != "" && e.Model != first:
			h.swapped = s.changed("its replies named the model %s, and now name %s", plain.Line(first, 100), plain.Line(e.Model, 100))
		}
	}
	if slices.Contains(outageStatuses, lastStatus) {
		h.outages++
	} else {
		h.outages = 0
	}
	return h.swapped
}

// outagePauses are the waits after trials that ended in an outage, in 256ths of the patience.
// A run stops after five such trials, so the four waits add up to all of it.
var outagePauses = []time.Duration{1, 15, 60, 180}

// pauseAfterOutage waits for a server that lists its models, but refused the last trial's request.
// Only a request that may cost money could show whether it is back, so the next trial finds that out.
func (s *Server) pauseAfterOutage(ctx context.Context) error {
	if s.history.outages == 0 {
		return nil
	}
	pause := s.options.Patience / 256 * outagePauses[min(s.history.outages, len(outagePauses))-1]
	s.options.logf("the server at %s is overloaded or down; waiting %v before the next trial", s.client.URL, pause.Round(time.Second))
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}

// errChanged is in the error for a server that answers, but is no longer the one that the record describes.
var errChanged = errors.New("has changed during the run")

func (s *Server) changed(format string, args ...any) error {
	return hint.With(fmt.Errorf("the server at %s %w: %s", s.client.URL, errChanged, fmt.Sprintf(format, args...)), "start it as it was, and resume the run")
}

// stillServes returns an error unless the server answers, and lists the model if it did so at first.
func (s *Server) stillServes(ctx context.Context) error {
	list, err := s.client.get(ctx, "/v1/models")
	if status := statusOf(err); status != 0 && status < http.StatusInternalServerError {
		return nil // some cloud APIs have no list, or limit how often it is read
	}
	if err != nil || !s.listed {
		return err
	}
	var ids []string
	for _, id := range list.Get("data.#.id").Array() {
		ids = append(ids, id.Str)
	}
	switch {
	case slices.Contains(ids, s.client.Model):
		return nil
	case len(ids) == 0:
		return fmt.Errorf("the server at %s lists no model", s.client.URL)
	}
	return s.changed("it listed the model %s, and now lists %s", s.client.Model, plain.Line(strings.Join(ids, ", "), 200))
}
