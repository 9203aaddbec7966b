package model

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"lab/internal/hint"
	"lab/netwatch/event"
)

// openCloud attaches to a server of an unknown kind that has the model "big". After that, later answers for it.
func openCloud(t *testing.T, o Options, later http.HandlerFunc) *Server {
	t.Helper()
	var opened atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method != http.MethodGet:
			t.Errorf("lab sent %s %s", r.Method, r.URL)
		case opened.Load() && later != nil:
			later(w, r)
		default:
			fmt.Fprint(w, `{"data":[{"id":"big"}]}`)
		}
	}))
	t.Cleanup(server.Close)
	s := openServer(t, Spec{Server: server.URL}, o)
	opened.Store(true)
	return s
}

func TestSwapShowsInTheList(t *testing.T) {
	s := openCloud(t, Options{}, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"data":[{"id":"tiny"}]}`) })
	for _, err := range []error{s.Healthy(t.Context()), s.Reset(t.Context()), s.Recover(t.Context())} {
		wantError(t, err, hint.StatusBroken, "listed the model big, and now lists tiny", "resume")
	}
}

func TestSwapShowsInTheReplies(t *testing.T) {
	s := openCloud(t, Options{}, nil)
	same := []event.Exchange{
		{API: "chat"}, {API: "chat", Model: "big-2026-01"}, {API: "messages", Model: "maker/big"},
		{API: "chat", Model: "scripted", Injected: "a fault"}, {API: "chat"}, {API: "chat", Model: "big-2026-01"},
	}
	if err := s.Review(same); err != nil {
		t.Fatal(err)
	}
	err := s.Review([]event.Exchange{{API: "chat", Model: "big-2026-06"}, {API: "chat", Model: "big-2026-01"}})
	for _, err := range []error{err, s.Reset(t.Context()), s.Recover(t.Context())} {
		wantError(t, err, hint.StatusBroken, "named the model big-2026-01, and now name big-2026-06")
	}
}

func TestOutageIsWaitedOut(t *testing.T) {
	var asked atomic.Int32
	s := openCloud(t, Options{}, func(w http.ResponseWriter, _ *http.Request) {
		switch asked.Add(1) {
		case 1, 2:
			http.Error(w, "", http.StatusBadGateway)
		case 3:
			fmt.Fprint(w, `{"data":[]}`)
		default:
			fmt.Fprint(w, `{"data":[{"id":"new"},{"id":"big"}]}`)
		}
	})
	wantError(t, s.Reset(t.Context()), hint.StatusBroken, "502")
	if err := s.Recover(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestOverloadIsWaitedOut(t *testing.T) {
	const patience = 256 * time.Millisecond
	var log strings.Builder
	s := openCloud(t, Options{Patience: patience, Log: &log}, nil)
	trial := func(statuses ...int) {
		var exchanges []event.Exchange
		for _, status := range statuses {
			exchanges = append(exchanges, event.Exchange{Status: status})
		}
		if err := s.Review(exchanges); err != nil {
			t.Fatal(err)
		}
		if err := s.Reset(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	start := time.Now()
	for _, status := range []int{503, 529, 429, 504} {
		trial(200, status)
	}
	if waited := time.Since(start); waited < patience {
		t.Errorf("waited only %v", waited)
	}
	trial(503, 200)
	trial(400)
	if n := strings.Count(log.String(), "overloaded or down"); n != 4 {
		t.Errorf("%d pauses:\n%s", n, &log)
	}
}
