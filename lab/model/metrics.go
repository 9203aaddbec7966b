package model

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"lab/netwatch/exchange"
)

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
