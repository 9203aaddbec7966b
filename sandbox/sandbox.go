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
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	containerd "github.com/containerd/containerd/v2/client"

	"lab/internal/plain"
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

const (
	namespace  = "lab"
	runtimeV2  = "io.containerd.runc.v2"
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// The plug-ins left out are those that reach outside containerd's own folders.
// Each release ignores the names that it does not know.
const daemonConfig = `version = 2
imports = []
root = "%[1]s/root"
state = "%[1]s/state"
disabled_plugins = [
  "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images",
  "io.containerd.nri.v1.nri", "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.overlayfs", "io.containerd.snapshotter.v1.zfs",
]
[grpc]
address = "%[1]s/containerd.sock"
`

type daemon struct {
	*containerd.Client
	dir    string
	cmd    *exec.Cmd
	exited chan struct{}
}

func startDaemon(ctx context.Context, name string) (*daemon, error) {
	d := &daemon{dir: filepath.Join(runDir, name), exited: make(chan struct{})}
	config := filepath.Join(d.dir, "config.toml")
	if err := errors.Join(os.Mkdir(d.dir, 0o711), os.WriteFile(config, fmt.Appendf(nil, daemonConfig, d.dir), 0o600)); err != nil {
		return nil, err
	}
	var log plain.Tail
	d.cmd = exec.Command("containerd", "--config", config, "--log-level", "error")
	d.cmd.Env = []string{"PATH=" + os.Getenv("PATH") + ":" + systemPath}
	d.cmd.Stderr, d.cmd.WaitDelay = &log, time.Second
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for us to handle
	if err := d.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = d.cmd.Wait() // stop kills it, and an early end is explained by its log
		close(d.exited)
	}()
	if err := d.connect(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("starting containerd: %w\n%s", err, log.Lines(40)), d.stop())
	}
	return d, nil
}

// connect waits for the socket itself, since gRPC would back off for a second.
func (d *daemon) connect(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	socket := filepath.Join(d.dir, "containerd.sock")
	for {
		if conn, err := net.Dial("unix", socket); err == nil {
			conn.Close()
			d.Client, err = containerd.New(socket, containerd.WithDefaultNamespace(namespace), containerd.WithDefaultRuntime(runtimeV2))
			return err
		}
		select {
		case <-d.exited:
			return errors.New("it exited")
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(3 * time.Millisecond):
		}
	}
}

// stop kills the daemon, whose state is in memory and of no further use.
func (d *daemon) stop() error {
	if d.Client != nil {
		_ = d.Close()
	}
	_ = d.cmd.Process.Kill()
	<-d.exited
	return os.RemoveAll(d.dir)
}
