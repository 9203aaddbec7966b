//go:build linux

package tasks

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"lab/sandbox"
)

// Linux has no namespace for the date, so each program has to be told of another one.

const jailClock = "/lab/clock"

// preloadClock keeps the times of files and the monotonic clock real, so that builds and timers work as usual.
// rustc's allocator hangs with the library, so the runner cargo preloads it only into test programs.
const preloadClock = `printf '#!/bin/sh\nunset LD_PRELOAD\nexec "$@"\n' >/tmp/lab-real-clock; chmod +x /tmp/lab-real-clock
export RUSTC_WRAPPER=/tmp/lab-real-clock NO_FAKE_STAT=1 DONT_FAKE_MONOTONIC=1 FAKETIME=+%d
export LAB_PRELOAD=` + jailClock + `/lib/faketime/libfaketimeMT.so.1
command -v cargo >/dev/null || export LD_PRELOAD=$LAB_PRELOAD
exec "$@"`

// overlayClock builds Go's tests with another package time, since Go does not ask the C library for the date.
const overlayClock = `source=$(go env GOROOT)/src/time/time.go
sed '/^func Now() Time/,/^}/s/^\tsec, nsec, mono := .*/&; sec += %d/' "$source" >/tmp/lab-time.go
! cmp -s "$source" /tmp/lab-time.go || exit
printf '{"Replace": {"%%s": "/tmp/lab-time.go"}}' "$source" >/tmp/lab-time.json
export GOFLAGS="$(go env GOFLAGS) -overlay=/tmp/lab-time.json"
exec "$@"`

// laterClock returns a change to a jail of tests, with which they see a later date.
func laterClock(ctx context.Context, sb *sandbox.Sandbox, runnerName string, by time.Duration) (func(*sandbox.Spec), error) {
	wrap := func(spec *sandbox.Spec, script string) {
		spec.Args = append([]string{"bash", "-c", fmt.Sprintf(script, int64(by.Seconds())), "bash"}, spec.Args...)
	}
	if runnerName == "go" {
		return func(spec *sandbox.Spec) { wrap(spec, overlayClock) }, nil
	}
	const library = "libfaketime"
	dir, err := sb.Cached(ctx, toolchainKind, jailClock+" "+library, func(dir string) error {
		_, err := sb.Conda(ctx, filepath.Join(dir, "tools"), jailClock, library)
		return err
	})
	return func(spec *sandbox.Spec) {
		spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: filepath.Join(dir, "tools"), Target: jailClock})
		wrap(spec, preloadClock)
	}, err
}
