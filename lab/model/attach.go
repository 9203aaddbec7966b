package model

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"lab/internal/hint"
	"lab/lab/model/internal/rehearsal"
	"lab/netwatch/exchange"
)

// The kinds of server, beside those that the meter knows.
const (
	lmStudio = "lm-studio"
	mlxServe = "mlx-serve"
	otherAPI = "api"
)

// route is an attached server, and the model chosen on it.
type route struct {
	*client
	loaded   string // what a llama-server with one model says it has
	scripted bool   // that is the rehearsal model
	unlisted bool   // the server does not list the chosen model
	hidden   bool   // its list need not have the name that llama-swap knows the model by
	swap     *swap  // set if llama-swap stands in front
}

// attach finds out what is at spec.Server. It sends only GET requests, and loads no model.
func attach(ctx context.Context, spec Spec) (*route, error) {
	base, err := parseServer(spec.Server)
	if err != nil {
		return nil, err
	}
	key, err := keyFor(spec)
	if err != nil {
		return nil, err
	}
	r := &route{client: newClient(base, key)}
	name, models := r.findSwap(ctx)
	if r.swap == nil {
		models, err = r.identify(ctx, spec)
	}
	switch {
	case err != nil:
		err = explain(fmt.Errorf("attaching to %s: %w", base, err), spec, key)
	case r.swap != nil:
		err = r.chooseSwapped(ctx, Spec{Source: name}, models)
	case r.Kind == llamaSwap:
		r.swap = &swap{client: newClient(base, key)}
		err = r.chooseSwapped(ctx, spec, models)
	case r.Kind != exchange.LlamaServer || r.Router:
		err = r.choose(spec, models)
	}
	if err == nil && spec.Source == Rehearsal && !r.scripted && !r.Router && r.swap == nil {
		err = notRehearsal(base, cmp.Or(r.loaded, r.Kind))
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func notRehearsal(server *url.URL, loaded string) error {
	return hint.With(hint.Usagef("the server at %s runs %s, not the rehearsal model", server, loaded),
		"leave out --model to use its model, or --server to rehearse")
}

var apiSuffix = regexp.MustCompile(`(?i)(/+v1(/(chat/completions|completions|responses|messages|models))?)*/*$`)

// parseServer accepts a server's address in the forms that people paste.
func parseServer(typed string) (*url.URL, error) {
	if !strings.Contains(typed, "://") {
		typed = "http://" + typed
	}
	u, err := url.Parse(typed)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		// The text is not repeated, as it may hold a password.
		return nil, hint.With(hint.Usagef("the server's address is not an http or https URL"), "write it like http://127.0.0.1:8080")
	case u.User != nil || u.RawQuery != "":
		return nil, hint.With(hint.Usagef("the URL of %s has a password or a query, which would end up in the record", u.Host),
			"remove it, and put the API key in %s", KeyVariable)
	}
	return &url.URL{Scheme: u.Scheme, Host: u.Host, Path: apiSuffix.ReplaceAllString(u.Path, "")}, nil
}

var variableName = regexp.MustCompile(`^[A-Z_][A-Z0-9_]*$|^[a-z_]+$`)

func keyFor(spec Spec) (string, error) {
	key := strings.TrimSpace(os.Getenv(cmp.Or(spec.KeyEnv, KeyVariable)))
	switch {
	case key != "" || spec.KeyEnv == "":
		return key, nil
	case !variableName.MatchString(spec.KeyEnv):
		return "", hint.With(hint.Usagef("key_env does not name a variable that is set"), "give it the variable's name, such as OPENAI_API_KEY, not the key")
	}
	return "", hint.With(hint.Usagef("%s is not set", spec.KeyEnv), "export it; under sudo, add --preserve-env=%s", spec.KeyEnv)
}

// identify sets the server's kind, and returns the models that it lists.
func (r *route) identify(ctx context.Context, spec Spec) ([]gjson.Result, error) {
	var list gjson.Result
	err := poll(ctx, 50*time.Millisecond, defaultPatience, "it to load its model", func() (done bool, err error) {
		list, err = r.get(ctx, "/v1/models")
		if no, ok := errors.AsType[*refusal](err); ok && no.status == http.StatusServiceUnavailable && strings.Contains(no.message, "Loading") {
			return false, nil
		}
		return true, err
	})
	r.Kind = otherAPI
	if statusOf(err) == http.StatusNotFound && spec.Source != "" && (spec.KeyEnv != "" || spec.Price != nil) {
		return nil, nil // some cloud APIs have no list
	} else if err != nil {
		return nil, err
	} else if !list.Get("data").Exists() {
		return nil, errors.New("GET /v1/models did not answer with a list of models")
	}
	models := list.Get("data").Array()
	owner := list.Get("data.0.owned_by").Str
	if owner == exchange.VLLM || owner == llamaSwap || owner == mlxServe { // mlx-serve would pass for llama-server or Ollama below
		r.Kind = owner
		return models, nil
	}

	props, err := r.get(ctx, "/props")
	switch {
	case err != nil && owner == "llamacpp":
		return nil, err
	case props.Get("role").Str == "router":
		r.Kind, r.Router = exchange.LlamaServer, true
	case props.Get("total_slots").Exists() && (owner == "llamacpp" || props.Get("model_path").Exists()):
		r.Kind, r.loaded = exchange.LlamaServer, loadedName(props)
		r.scripted = rehearsal.Speaks(props.Get("chat_template").Str)
	case r.has(ctx, "/api/v1/models", "models.0.loaded_instances"):
		r.Kind = lmStudio
	case r.has(ctx, "/api/version", "version") && r.has(ctx, "/api/ps", "models"):
		r.Kind = exchange.Ollama
	}
	return models, ctx.Err()
}

// has goes by a reply's content, since some servers answer 200 to any path.
func (r *route) has(ctx context.Context, path, field string) bool {
	reply, err := r.get(ctx, path)
	return err == nil && reply.Get(field).Exists()
}

// choose settles which of a server's models the route leads to.
func (r *route) choose(spec Spec, models []gjson.Result) error {
	var ids []string
	for _, m := range models {
		id := m.Get("id").Str
		ids = append(ids, id)
		if slices.ContainsFunc(m.Get("aliases").Array(), func(alias gjson.Result) bool { return alias.Str == spec.Source }) {
			spec.Source = id
		}
	}
	slices.Sort(ids)
	wanted := cmp.Or(spec.Source, spec.Name)
	for _, candidate := range []string{wanted, wanted + ":latest", strings.TrimPrefix(cmp.Or(catalogue[wanted], wanted), "hf:")} {
		if slices.Contains(ids, candidate) {
			r.Model = candidate
			return nil
		}
	}
	switch {
	case spec.Source != "" && r.Kind == otherAPI: // clouds accept aliases that they do not list
		r.Model, r.unlisted = spec.Source, true
	case len(ids) == 0:
		return hint.Usagef("the server at %s has no model", r.URL)
	case spec.Source != "":
		return hint.Unknown("model", spec.Source, ids)
	case len(ids) > 1:
		return hint.With(hint.Usagef("the server at %s has %d models", r.URL, len(ids)), "choose with --model from: %s", strings.Join(ids, ", "))
	default:
		r.Model = ids[0]
	}
	return nil
}

// explain adds the next step to a failure to attach.
func explain(err error, spec Spec, key string) error {
	variable := cmp.Or(spec.KeyEnv, KeyVariable)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch status := statusOf(err); {
	case untrusted:
		return hint.With(err, "to trust your own certificate, set SSL_CERT_FILE to it")
	case (status == http.StatusUnauthorized || status == http.StatusForbidden) && key == "":
		return hint.With(err, "put the server's API key in %s; under sudo, add --preserve-env=%[1]s", variable)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return hint.With(err, "check the API key in %s", variable)
	case status != 0:
		return hint.With(err, "check the URL, and any path prefix in it")
	}
	return hint.With(err, "check the URL, and that the server is running; without --server, lab starts one itself")
}
