// Package model gives a run its model server, in a known and fair state.
//
// [Check] a [Spec] before any work. [Open] then starts llama-server or attaches
// to a running server, warms and times the model, and proves that its prompt
// cache can be emptied. Around each trial:
//
//	Reset      wait until the server is idle, and empty its cache
//	Counters   before and after, to reconcile with what the meter saw
//	Healthy    afterwards; if it is not, the trial is an error, and
//	Recover    starts our own server again, or waits for an attached one
//
// A server that could cost money is never asked to generate anything.
package model

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/lab/record"
	"lab/netwatch/meter"
)

const defaultPatience = 5 * time.Minute

// Options are what all of a run's servers share. The zero value works.
type Options struct {
	Log      io.Writer     // progress, the server's speed, and warnings
	Thinking bool          // leave the model's thinking on
	Timeout  time.Duration // of a trial, to warn of a server that is too slow for it
	Patience time.Duration // how long to wait for an attached server to return or be idle; 0: five minutes

	// Conda installs conda-forge's packages into dir, for use at prefix. A spec
	// such as "__cuda=12.9" is no package: it says what the host's driver supports.
	Conda func(ctx context.Context, dir, prefix string, specs ...string) error

	Listen string // HOST:PORT for a server that lab starts; empty: a free port on loopback
	Key    string // the API key that such a server is to ask for
}

func (o Options) logf(format string, args ...any) {
	if o.Log != nil {
		fmt.Fprintln(o.Log, plain.Text(fmt.Sprintf(format, args...)))
	}
}

// driver is what differs between kinds of server.
type driver interface {
	load(context.Context) error // makes sure that the model is in memory
	describe(context.Context) (description, error)
	busy(context.Context) (bool, error)
	probe(ctx context.Context, prompt string, tokens int) (sample, error)
	resets() []reset // the cheapest first
	advice() advice
}

// description is what a server says of itself.
type description struct {
	record.Model
	file     string // the model's path, on the server's machine
	slots    int
	instance string // differs after a restart, on a server that shows that
	noTools  bool   // its chat template leaves tools out
	paid     bool
}

// advice is how the user would mend a server.
type advice struct {
	cache   string
	context string // a format for the tokens wanted
}

// Server is a model that is ready for trials. Its methods are for one goroutine at a time.
type Server struct {
	spec    Spec
	options Options
	client  *client
	driver  driver
	process *process // nil if attached

	about description
	facts record.Model
	paid  bool
	reset *reset // nil if none was proved
}

// Open starts or attaches to the server for spec, which need not have been checked.
// The server outlives ctx: the caller must Close it.
func Open(ctx context.Context, spec Spec, o Options) (*Server, error) {
	spec, err := Check(ctx, spec)
	if err != nil {
		return nil, err
	}
	o.Patience = cmp.Or(o.Patience, defaultPatience)
	s := &Server{spec: spec, options: o}
	if spec.Server == "" {
		err = s.start(ctx)
	} else {
		err = s.attach(ctx)
	}
	if err == nil {
		err = s.examine(ctx)
	}
	if err != nil {
		err = s.orDeath(err)
		s.Close()
		return nil, fmt.Errorf("%s: %w", spec.Name, err)
	}
	s.announce()
	return s, nil
}

func (s *Server) start(ctx context.Context) error {
	p, err := prepare(ctx, s.spec, s.options)
	if err != nil {
		return err
	}
	s.facts.Flags, s.facts.Backend = p.flags, p.backend(ctx)
	if s.spec.Source != Rehearsal {
		s.options.logf("loading %s with %s", s.spec.Name, p.binary)
	}
	if s.client, err = p.start(ctx, s.options); err != nil {
		return err
	}
	s.client.Kind = meter.LlamaServer
	s.process, s.driver = p, &llama{client: s.client, restart: s.restart}
	return nil
}

func (s *Server) restart(ctx context.Context) error {
	s.process.stop()
	s.client.close()
	c, err := s.process.start(ctx, s.options)
	if err != nil {
		return err
	}
	c.close()
	s.client.URL = c.URL
	return nil
}

func (s *Server) attach(ctx context.Context) error {
	r, err := attach(ctx, s.spec)
	if err != nil {
		return err
	}
	s.client = r.client
	s.paid = s.spec.Price != nil || r.Kind == otherAPI && !s.spec.Warm
	switch r.Kind {
	case meter.LlamaServer:
		s.driver = &llama{client: r.client}
	case meter.Ollama:
		s.driver = ollama{r.client}
	default:
		s.driver = compatible{r.client}
	}
	if r.unlisted {
		s.warn("the server does not list this model; check its name")
	}
	return nil
}

// Facts describes the model and its server, for the record. Open has printed its warnings.
func (s *Server) Facts() record.Model { return s.facts }

// Upstream is where the meter sends requests. It can change in Reset and Recover.
func (s *Server) Upstream() meter.Upstream { return s.client.Upstream }

// Reset waits until the server is idle, and empties its prompt cache if Facts
// says that it can. It fails if the server is no longer the one described there.
func (s *Server) Reset(ctx context.Context) error {
	if s.paid {
		return nil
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
	told := false
	// The first pause is long, to let llama-server notice that the last agent has gone.
	return poll(ctx, 1100*time.Millisecond, s.options.Patience, "the server to be idle; is something else using it?", func() (bool, error) {
		busy, err := s.driver.busy(ctx)
		if busy && !told && s.facts.Name == "" {
			told = true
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
	s.about.instance = about.instance
	// A model that was just loaded is slow at first. No agent's prompt starts as this one does.
	_, err = s.driver.probe(ctx, probeText('W', fillerWords), leastOutput)
	return err
}

// confirm checks that the server still runs the same model, and proves the reset again if it was restarted.
func (s *Server) confirm(ctx context.Context) error {
	if err := s.driver.load(ctx); err != nil {
		return err
	}
	now, err := s.driver.describe(ctx)
	if err != nil {
		return err
	}
	if what := difference(s.about.Model, now.Model); what != "" {
		return hint.With(fmt.Errorf("the server at %s has changed during the run: %s", s.client.URL, what), "start it as it was, and resume the run")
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

func difference(was, now record.Model) string {
	switch {
	case was.Loaded != now.Loaded:
		return fmt.Sprintf("it had %s loaded, and now has %s", was.Loaded, now.Loaded)
	case was.Context != now.Context && was.Context != 0 && now.Context != 0:
		return fmt.Sprintf("its context was %d tokens, and is now %d", was.Context, now.Context)
	case was.Build != now.Build:
		return fmt.Sprintf("its build was %s, and is now %s", was.Build, now.Build)
	case was.Digest != now.Digest || was.Template != now.Template || !slices.Equal(was.Flags, now.Flags):
		return "its model's digest, template or flags differ"
	}
	return ""
}

// Healthy returns an error if the server has died, or was restarted since Reset.
func (s *Server) Healthy(ctx context.Context) error {
	if s.client.Kind != meter.LlamaServer {
		_, err := s.client.get(ctx, "/v1/models")
		if status := statusOf(err); status != 0 && status < http.StatusInternalServerError {
			return nil
		}
		return err
	}
	now, err := s.driver.describe(ctx)
	if err != nil {
		return s.orDeath(fmt.Errorf("the model server does not answer: %w", err))
	}
	if now.instance != s.about.instance && !s.paid {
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
	s.options.logf("waiting up to %v for the server at %s", s.options.Patience, s.client.URL)
	err := poll(ctx, 50*time.Millisecond, s.options.Patience, "the server at "+s.client.URL.String(), func() (bool, error) {
		_, err := s.client.get(ctx, "/v1/models")
		return err == nil || statusOf(err) == http.StatusNotFound, nil
	})
	if err != nil {
		return hint.With(err, "start it again, and resume the run")
	}
	return s.Reset(ctx)
}

// Wait returns when ctx ends, or with the reason when a server that lab started exits.
func (s *Server) Wait(ctx context.Context) error {
	var exited <-chan struct{}
	if s.process != nil {
		exited = s.process.exited
	}
	select {
	case <-ctx.Done():
		return nil
	case <-exited:
		return s.process.death()
	}
}

// Close stops the server if lab started it.
func (s *Server) Close() {
	if s.client != nil {
		s.client.close()
	}
	if s.process != nil {
		s.process.stop()
	}
}
