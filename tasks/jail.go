//go:build linux

package tasks

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"lab/internal/plain"
	"lab/sandbox"
)

// logHalf is how much of each end of a long output is kept.
const logHalf = 128 << 10

// finished is how a script's jail ended.
type finished struct {
	sandbox.Exit
	timeout time.Duration // set if it was stopped for taking this long
	log     string
	running *sandbox.Jail // set if the jail lingers; the caller must close it
}

// runJail runs one of a task's scripts. The error is the jail's or ctx's, never the script's.
func runJail(ctx context.Context, sb *sandbox.Sandbox, spec sandbox.Spec, timeout time.Duration) (finished, error) {
	return runServed(ctx, sb, spec, timeout, nil)
}

// runServed is runJail, with proxy answering at proxyAddress in the jail, unless it is nil.
func runServed(ctx context.Context, sb *sandbox.Sandbox, spec sandbox.Spec, timeout time.Duration, proxy http.Handler) (ran finished, err error) {
	var log bothEnds
	spec.Output = &log
	jail, err := sb.Create(ctx, spec)
	if err != nil {
		return finished{}, err
	}
	defer func() {
		if ran.running == nil {
			err = errors.Join(err, jail.Close())
		}
	}()
	if proxy != nil {
		listener, err := jail.Listen(proxyAddress)
		if err != nil {
			return finished{}, fmt.Errorf("opening the proxy for downloads: %w", err)
		}
		server := &http.Server{Handler: proxy, ReadHeaderTimeout: time.Minute}
		go func() { _ = server.Serve(listener) }() // it ends with Close
		defer server.Close()
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	exit, err := jail.Run(limited)
	if ctx.Err() != nil {
		return finished{}, ctx.Err()
	}
	ran = finished{Exit: exit, log: log.String()}
	if exit.Killed && limited.Err() != nil {
		ran.timeout = timeout
	}
	if jail.Lingering() {
		ran.running = jail
	}
	return ran, err
}

func (f finished) cutShort() bool { return f.timeout > 0 || f.Limit != "" }

func (f finished) failed() bool { return f.Status != 0 || f.cutShort() }

// describe completes a sentence about a script that failed.
func (f finished) describe() string {
	switch {
	case f.timeout > 0:
		return fmt.Sprintf("did not finish within %s", f.timeout)
	case f.Limit != "":
		return f.Limit
	}
	text := strings.TrimSpace(f.log)
	if text == "" {
		return fmt.Sprintf("exited with status %d", f.Status)
	}
	return fmt.Sprintf("exited with status %d: %s", f.Status, oneLine(text[strings.LastIndexByte(text, '\n')+1:]))
}

// oneLine makes a reason of text that the agent's code may have written.
func oneLine(text string) string { return plain.Line(text, 300) }

// bothEnds keeps the start and the end of what is written to it.
type bothEnds struct {
	mu         sync.Mutex
	head, tail []byte
	total      int
}

func (b *bothEnds) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total += len(p)
	n := min(len(p), logHalf-len(b.head))
	b.head, b.tail = append(b.head, p[:n]...), append(b.tail, p[n:]...)
	if len(b.tail) > 2*logHalf {
		b.tail = slices.Delete(b.tail, 0, len(b.tail)-logHalf)
	}
	return len(p), nil
}

func (b *bothEnds) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.total <= 2*logHalf {
		return string(b.head) + string(b.tail)
	}
	return fmt.Sprintf("%s\n[%d bytes left out]\n%s", b.head, b.total-2*logHalf, b.tail[len(b.tail)-logHalf:])
}
