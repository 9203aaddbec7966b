package model

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"lab/internal/plain"
	"lab/netwatch/meter"
)

const (
	askTimeout  = 15 * time.Second // for a question that costs the server nothing
	workTimeout = 15 * time.Minute // for loading a model, a probe, or another's request to end
	maxReply    = 16 << 20
)

type object = map[string]any

// client makes lab's own requests to a server.
type client struct {
	meter.Upstream
	transport *http.Transport
}

func newClient(base *url.URL, key string) *client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	// llama-server closes a connection that is idle for five seconds, and a POST is not retried.
	transport.IdleConnTimeout = 2 * time.Second
	return &client{Upstream: meter.Upstream{URL: base, Key: key}, transport: transport}
}

func (c *client) close() { c.transport.CloseIdleConnections() }

// refusal is a reply whose status is not 2xx.
type refusal struct {
	request string
	status  int
	message string
}

func (r *refusal) Error() string {
	return fmt.Sprintf("%s answered %d: %s", r.request, r.status, cmp.Or(r.message, http.StatusText(r.status)))
}

// statusOf returns the status that the server refused with, or 0.
func statusOf(err error) int {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status
	}
	return 0
}

func (c *client) get(ctx context.Context, path string) (gjson.Result, error) {
	reply, err := c.send(ctx, askTimeout, http.MethodGet, path, nil)
	return gjson.ParseBytes(reply), err
}

// entry returns the item, if any, whose field names our model, in the list at path.
func (c *client) entry(ctx context.Context, path, list, field string) (gjson.Result, error) {
	reply, err := c.get(ctx, path)
	for _, item := range reply.Get(list).Array() {
		if item.Get(field).Str == c.Model {
			return item, nil
		}
	}
	return gjson.Result{}, err
}

// post names the model, if the server needs that.
func (c *client) post(ctx context.Context, path string, fields object) (gjson.Result, error) {
	body := object{}
	if c.Model != "" {
		body["model"] = c.Model
	}
	maps.Copy(body, fields)
	data, err := json.Marshal(body)
	if err != nil {
		return gjson.Result{}, err
	}
	reply, err := c.send(ctx, workTimeout, http.MethodPost, path, data)
	return gjson.ParseBytes(reply), err
}

// send follows no redirect, which could take the key elsewhere.
func (c *client) send(ctx context.Context, timeout time.Duration, method, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, c.URL.String()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.Router && method == http.MethodGet {
		req.URL.RawQuery = url.Values{"model": {c.Model}, "autoload": {"false"}}.Encode()
	}
	req.Header.Set("Content-Type", "application/json")
	if c.Key != "" {
		req.Header.Set("Authorization", "Bearer "+c.Key)
		req.Header.Set("X-Api-Key", c.Key)
		req.Header.Set("Anthropic-Version", "2023-06-01")
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	if resp.StatusCode/100 == 2 {
		return reply, nil
	}
	message := cmp.Or(gjson.GetBytes(reply, "error.message").Str, gjson.GetBytes(reply, "error").Str)
	if to := resp.Header.Get("Location"); to != "" {
		message = "moved to " + to
	}
	if c.Key != "" {
		message = strings.ReplaceAll(message, c.Key, "[key]")
	}
	return nil, &refusal{request: method + " " + path, status: resp.StatusCode, message: plain.Line(message, 300)}
}

// errOverdue starts the error of a poll that has reached its limit.
var errOverdue = errors.New("waited")

// poll asks until the answer is yes, an error, or overdue. The pauses start at
// first and double up to 1.5 s: asked more often than each second, llama-server
// never notices that a client has gone.
func poll(ctx context.Context, first, limit time.Duration, what string, ask func() (bool, error)) error {
	deadline := time.Now().Add(limit)
	for pause := first; ; pause = min(2*pause, 1500*time.Millisecond) {
		if yes, err := ask(); yes || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w %v for %s", errOverdue, limit, what)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
