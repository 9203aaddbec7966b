//go:build linux

// Package jailed runs a task's scripts in jails, and reads what they leave. Both formats of task use it.
package jailed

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

const (
	// SetupTimeout bounds a script that prepares files.
	SetupTimeout = 5 * time.Minute
	// logHalf is how much of each end of a long output is kept.
	logHalf = 128 << 10
)

// Finished is how a script's jail ended.
type Finished struct {
	sandbox.Exit
	timeout time.Duration // set if it was stopped for taking this long
	Log     string
	Running *sandbox.Jail // set if the jail lingers; the caller must close it
}

// Run runs one of a task's scripts. The error is the jail's or ctx's, never the script's.
func Run(ctx context.Context, sb *sandbox.Sandbox, spec sandbox.Spec, timeout time.Duration) (Finished, error) {
	var log Log
	spec.Output = &log
	jail, err := sb.Create(ctx, spec)
	if err != nil {
		return Finished{}, err
	}
	return finish(ctx, jail, timeout, &log)
}

// RunProxied is Run for a script that downloads, through a proxy that hands each request to transport.
// It returns a line for each request that failed, and adds the last of them to the log.
func RunProxied(ctx context.Context, sb *sandbox.Sandbox, spec sandbox.Spec, timeout time.Duration, transport http.RoundTripper) (Finished, []string, error) {
	var log, problems Log
	spec.Output = &log
	jail, err := sb.CreateProxied(ctx, spec, transport, &problems)
	if err != nil {
		return Finished{}, nil, err
	}
	ran, err := finish(ctx, jail, timeout, &log)
	text := strings.TrimSpace(problems.String())
	if text == "" {
		return ran, nil, err
	}
	ran.Log += "\n" + LastLines(text, 5) + "\n"
	return ran, strings.Split(text, "\n"), err
}

func finish(ctx context.Context, jail *sandbox.Jail, timeout time.Duration, log *Log) (ran Finished, err error) {
	defer func() {
		if ran.Running == nil {
			err = errors.Join(err, jail.Close())
		}
	}()
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	exit, err := jail.Run(limited)
	if ctx.Err() != nil {
		return Finished{}, ctx.Err()
	}
	ran = Finished{Exit: exit, Log: log.String()}
	if exit.Killed && limited.Err() != nil {
		ran.timeout = timeout
	}
	if jail.Lingering() {
		ran.Running = jail
	}
	return ran, err
}

// CutShort reports whether lab stopped the script.
func (f Finished) CutShort() bool { return f.timeout > 0 || f.Limit != "" }

// Failed reports whether the script did not end well.
func (f Finished) Failed() bool { return f.Status != 0 || f.CutShort() }

// Describe completes a sentence about a script that failed.
func (f Finished) Describe() string {
	switch {
	case f.timeout > 0:
		return fmt.Sprintf("did not finish within %s", f.timeout)
	case f.Limit != "":
		return f.Limit
	}
	text := strings.TrimSpace(f.Log)
	if text == "" {
		return fmt.Sprintf("exited with status %d", f.Status)
	}
	return fmt.Sprintf("exited with status %d: %s", f.Status, OneLine(text[strings.LastIndexByte(text, '\n')+1:]))
}

// OneLine makes a reason of text that the agent's code may have written.
func OneLine(text string) string { return plain.Line(text, 300) }

// LastLines returns the end of a script's output, as plain text.
func LastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(plain.Text(text)), "\n")
	return strings.Join(lines[max(len(lines)-n, 0):], "\n")
}

// Log keeps the start and the end of what is written to it.
type Log struct {
	mu         sync.Mutex
	head, tail []byte
	total      int
}

func (b *Log) Write(p []byte) (int, error) {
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

func (b *Log) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.total <= 2*logHalf {
		return string(b.head) + string(b.tail)
	}
	return fmt.Sprintf("%s\n[%d bytes left out]\n%s", b.head, b.total-2*logHalf, b.tail[len(b.tail)-logHalf:])
}
