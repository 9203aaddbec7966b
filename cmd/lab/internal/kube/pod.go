//go:build linux

package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"lab/internal/hint"
)

// indexVariable is set by Kubernetes, and counts from 0.
const indexVariable = "JOB_COMPLETION_INDEX"

// RunPod starts or resumes this pod's shard, in a folder under results, and
// returns the exit status of that lab run.
func RunPod(ctx context.Context, results string, shards int, flags []string, stdout, stderr io.Writer) (int, error) {
	index, err := strconv.Atoi(os.Getenv(indexVariable))
	if err != nil || index < 0 || index >= shards {
		return 0, hint.With(hint.Usagef("%s is not a number below %d", indexVariable, shards), "outside a Job, use lab run --shard I/N")
	}
	shard := index + 1
	lock, err := takeTurn(ctx, results, shard, stderr)
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	if err := unlockCgroups(); err != nil {
		return 0, hint.With(err, "if the cluster allows no less, describe the Job with lab kube --privileged")
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	run := exec.CommandContext(ctx, self, slices.Concat([]string{"run"}, flags, []string{
		fmt.Sprintf("--shard=%d/%d", shard, shards), "--out=" + filepath.Join(results, fmt.Sprint("shard-", shard)), "--continue", "--retry-errors",
	})...)
	run.Stdout, run.Stderr = stdout, stderr
	run.Cancel = func() error { return run.Process.Signal(syscall.SIGTERM) }
	err = run.Run()
	if state := run.ProcessState; state != nil && state.Exited() {
		return state.ExitCode(), nil
	}
	return 0, err
}

// takeTurn waits for a pod of the same shard that the cluster has given up on,
// but that still runs. lab run would refuse its folder, and never be retried.
func takeTurn(ctx context.Context, results string, shard int, log io.Writer) (*flock.Flock, error) {
	if err := os.MkdirAll(results, 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(results, fmt.Sprintf(".shard-%d.lock", shard)), flock.SetFlag(os.O_CREATE|os.O_RDWR))
	free, err := lock.TryLock()
	if err == nil && !free {
		fmt.Fprintf(log, "Waiting for the former pod of shard %d to end\n", shard)
		_, err = lock.TryLockContext(ctx, time.Second)
	}
	return lock, err
}

// unlockCgroups lets jails have limits. A container that is not privileged sees
// only its own control groups, and gets them read-only.
func unlockCgroups() error {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	for _, m := range mounts {
		const flags = unix.MS_REMOUNT | unix.MS_BIND | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
		if strings.HasPrefix(m.Options, "ro") {
			err = errors.Join(err, unix.Mount("", m.Mountpoint, "", flags, ""))
		}
	}
	if err != nil {
		return fmt.Errorf("making the pod's control groups writable: %w", err)
	}
	return nil
}
