package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"lab/internal/hint"
	"lab/netwatch/exchange"
)

const (
	llamaSwap = "llama-swap"
	// upstreamPath, with a model's name, leads past llama-swap's filters to that model's own server.
	// Any request below it loads the model.
	upstreamPath = "/upstream/"
)

// swap is one model of a llama-swap. Its client asks llama-swap itself, and names the model by its ID.
type swap struct {
	*client
	remote bool // the name is a peer's model, or one that llama-swap may pass on to a peer
}

// findSwap sets r.swap if r.URL is a model's own path on a llama-swap, and returns that llama-swap's models.
func (r *route) findSwap(ctx context.Context) (name string, models []gjson.Result) {
	prefix, name, found := strings.Cut(r.URL.Path, upstreamPath)
	if !found {
		return "", nil
	}
	root := newClient(&url.URL{Scheme: r.URL.Scheme, Host: r.URL.Host, Path: prefix}, r.Key)
	defer root.close()
	list, _ := root.get(ctx, "/v1/models") // asking the URL itself will show what is wrong
	if list.Get("data.0.owned_by").Str != llamaSwap {
		return "", nil
	}
	r.Kind, r.swap = llamaSwap, &swap{client: root}
	return name, list.Get("data").Array()
}

// chooseSwapped settles which of llama-swap's models the route leads to. It loads none.
func (r *route) chooseSwapped(ctx context.Context, spec Spec, models []gjson.Result) error {
	w := r.swap
	defer w.close()
	models = slices.DeleteFunc(models, func(m gjson.Result) bool { return m.Get("meta.llamaswap.type").Str == "alias" })
	if spec.Source == Rehearsal && len(models) == 1 {
		spec.Source = "" // loading it will show whether it is that model
	}
	err := r.choose(spec, models)
	if wanted := cmp.Or(spec.Source, spec.Name); r.Model != wanted && wanted != "" && w.knows(ctx, wanted) {
		r.Model, err = wanted, nil
	}
	w.Model = r.Model
	for _, m := range models {
		id, about := m.Get("id").Str, m.Get("meta.llamaswap")
		peer := about.Get("peerID").Str
		switch {
		case slices.ContainsFunc(about.Get("aliases").Array(), func(alias gjson.Result) bool { return alias.Str == r.Model }):
			w.Model = id
		case id == r.Model:
			w.remote = peer != "" || cmp.Or(about.Get("type").Str, "model") != "model"
		}
	}
	return err
}

// knows also finds aliases and unlisted models. llama-swap redirects a name without a final slash, and loads nothing.
func (w *swap) knows(ctx context.Context, name string) bool {
	_, err := w.get(ctx, upstreamPath+escaped(name))
	return statusOf(err) == http.StatusMovedPermanently
}

func escaped(name string) string { return (&url.URL{Path: name}).EscapedPath() }

// running returns what llama-swap says of the model if it is in memory and ready.
func (w *swap) running(ctx context.Context) (gjson.Result, error) {
	model, err := w.entry(ctx, "/running", "running", "model")
	if model.Get("state").Str != "ready" {
		return gjson.Result{}, err
	}
	return model, nil
}

// touch loads the model if need be, and starts its ttl anew. Some servers have no /health, which does no harm.
func (w *swap) touch(ctx context.Context) error {
	_, err := w.send(ctx, workTimeout, http.MethodGet, upstreamPath+escaped(w.Model)+"/health", nil)
	if status := statusOf(err); err == nil || status != 0 && status < http.StatusInternalServerError {
		return nil
	}
	return hint.With(fmt.Errorf("llama-swap could not load %s: %w", w.Model, err), "see llama-swap's log; a large model may need a longer healthCheckTimeout")
}

// keepLoaded stops a ttl from unloading the model while an agent runs a slow command. It never loads the model.
func (w *swap) keepLoaded(ctx context.Context, ttl time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(ttl / 4):
		}
		if model, _ := w.running(ctx); model.Exists() {
			_ = w.touch(ctx) // the check after the trial reports a model that has gone
		}
	}
}

// enterSwap loads the model, and returns the route to its own server. If that server is not llama-swap's
// own, or lab does not know it, the route leads through llama-swap as to a cloud. It sends only GET requests.
func (s *Server) enterSwap(ctx context.Context, outer *route) (*route, error) {
	w := outer.swap
	outer.close()
	cloud := &route{client: newClient(w.URL, w.Key), hidden: true}
	cloud.Kind, cloud.Model, cloud.Transport = otherAPI, outer.Model, oneModel{outer.Model, cloud.transport}
	if w.remote {
		return cloud, nil
	}
	defer w.close()
	s.options.logf("loading %s with llama-swap at %s", w.Model, w.URL)
	if err := w.touch(ctx); err != nil {
		return nil, err
	}
	model, err := w.running(ctx)
	if err != nil || !model.Exists() { // a peer has answered
		return cloud, err
	}
	if ttl := time.Duration(model.Get("ttl").Int()) * time.Second; ttl > 0 {
		life, release := context.WithCancel(context.WithoutCancel(ctx))
		s.release = release
		go w.keepLoaded(life, ttl)
	}

	own := *w.URL
	own.Path += upstreamPath + w.Model
	inner := &route{client: newClient(&own, w.Key), swap: w}
	models, err := inner.identify(ctx, Spec{})
	if inner.Kind == exchange.LlamaServer && !inner.Router {
		inner.Model, inner.hidden = w.Model, true
	} else if err != nil || inner.Kind == otherAPI || inner.Kind == llamaSwap || inner.choose(Spec{Name: w.Model}, models) != nil {
		inner.close() // only llama-swap knows which of several models its useModelName asks for
		return cloud, ctx.Err()
	}
	if outer.Model != w.Model {
		s.warn("%s is an alias of %s, and lab's requests go past llama-swap's filters, so no setting of the alias applies", outer.Model, w.Model)
	}
	if inner.scripted && s.spec.Source != Rehearsal {
		s.warn("this is the rehearsal model, which solves nothing unless lab knows that before the run; give --model rehearsal --server %s", inner.URL)
	}
	return inner, nil
}

// swapped drives a server that llama-swap starts and stops.
type swapped struct {
	driver
	swap *swap
}

func (s swapped) load(ctx context.Context) error {
	if err := s.swap.touch(ctx); err != nil {
		return err
	}
	return s.driver.load(ctx)
}

// describe does not load a model that has gone, which would hide that it had.
func (s swapped) describe(ctx context.Context) (description, error) {
	model, err := s.swap.running(ctx)
	if err != nil {
		return description{}, err
	}
	if !model.Exists() {
		return description{}, fmt.Errorf("llama-swap has unloaded %s; models that are used at the same time need a group with swap: false", s.swap.Model)
	}
	return s.driver.describe(ctx)
}

func (s swapped) resets() []reset {
	return append(s.driver.resets(), reset{run: s.reload, reloads: true})
}

func (s swapped) reload(ctx context.Context) error {
	if _, err := s.swap.post(ctx, "/api/models/unload/"+escaped(s.swap.Model), nil); err != nil {
		return err
	}
	err := poll(ctx, 10*time.Millisecond, workTimeout, "llama-swap to unload "+s.swap.Model, func() (bool, error) {
		model, err := s.swap.entry(ctx, "/running", "running", "model")
		return !model.Exists(), err
	})
	return errors.Join(err, s.load(ctx))
}

// oneModel carries an agent's requests to llama-swap itself. The meter names the model in each POST.
// A GET would reach llama-swap's own routes, so none is passed on.
type oneModel struct {
	name string
	next http.RoundTripper
}

func (o oneModel) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPost {
		return o.next.RoundTrip(r)
	}
	status, body := http.StatusNotFound, `{"error":{"message":"lab: this route is closed to agents"}}`
	if strings.HasSuffix(r.URL.Path, "/models") {
		status, body = http.StatusOK, `{"object":"list","data":[{"object":"model","id":`+string(gjson.AppendJSONString(nil, o.name))+`}]}`
	}
	return &http.Response{
		StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Request: r,
		Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body)),
	}, nil
}
