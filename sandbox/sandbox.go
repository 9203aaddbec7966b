//go:build linux

// Package sandbox runs programs in jails, on a private containerd. It knows
// nothing of agents or tasks.
//
// A program calls [Enter] before anything else, then [Open]:
//
//	sandbox.Enter()
//	sb, err := sandbox.Open(ctx, sandbox.Options{Log: os.Stderr})
//	defer sb.Close()
//	image, err := sb.DefaultImage(ctx)
//	exit, err := sb.Run(ctx, sandbox.Spec{Image: image, Args: []string{"id"}, Output: os.Stdout})
//
// Images are unpacked folders in lab's cache, which any number of processes may
// share. All that belongs to a running jail is in memory, in namespaces that end
// with the process.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
)

// Options configures a Sandbox.
type Options struct {
	// Log is told of slow work, such as building an image. It may be nil.
	Log io.Writer
	// Base is a Debian image or archive from which to make the default image,
	// in place of mmdebstrap.
	Base string
}

// Sandbox makes jails. It is safe for concurrent use.
type Sandbox struct {
	opts    Options
	lease   *lease
	daemon  *daemon
	cgroups cgroups
	jails   atomic.Int64
	warmed  sync.Map // of folders
	used    sync.Map // of the cache's entries

	unobservable func() (string, error)
}

// Open sweeps up after killed processes, and starts a private containerd.
func Open(ctx context.Context, opts Options) (*Sandbox, error) {
	if !entered {
		return nil, errors.New("sandbox.Open was called before sandbox.Enter")
	}
	if err := firstProblem(runtimeChecks()); err != nil {
		return nil, err
	}
	if _, err := Sweep(); err != nil {
		return nil, err
	}
	s := &Sandbox{opts: opts, cgroups: findCgroups()}
	var err error
	if s.lease, err = newLease(s.cgroups.parents); err != nil {
		return nil, err
	}
	if s.daemon, err = startDaemon(ctx, s.lease.name); err != nil {
		return nil, errors.Join(err, s.lease.release())
	}
	s.unobservable = sync.OnceValues(s.daemon.findUnobservable)
	return s, nil
}

// Close stops containerd. All jails must have been closed.
func (s *Sandbox) Close() error { return errors.Join(s.daemon.stop(), s.lease.release()) }

// Unenforced says why limits on memory and processes do not hold here, or is "" if they do.
func (s *Sandbox) Unenforced() string { return s.cgroups.whyNot }

// Unobservable says why [Spec.Observe] cannot work on this machine, or is "" if it can.
func (s *Sandbox) Unobservable() (string, error) { return s.unobservable() }

// Logf tells the user of slow work, in one line.
func (s *Sandbox) Logf(format string, args ...any) {
	if s.opts.Log != nil {
		fmt.Fprintf(s.opts.Log, format+"\n", args...)
	}
}
