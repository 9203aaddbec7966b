//go:build linux

package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func lingering(t *testing.T, root bool, script string) (*Jail, Exit, *bytes.Buffer) {
	t.Helper()
	var out bytes.Buffer
	jail, err := shared.Create(t.Context(), Spec{Image: debian, Root: root, Linger: true, Args: []string{"bash", "-c", script}, Output: &out})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { jail.Close() })
	exit, err := jail.Run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return jail, exit, &out
}

func TestJailWithNothingLeftDoesNotLinger(t *testing.T) {
	jail, exit, out := lingering(t, false, "echo done; exit 3")
	if jail.Lingering() || exit.Status != 3 || out.String() != "done\n" {
		t.Errorf("lingering: %v, status %d, output %q", jail.Lingering(), exit.Status, out)
	}
}

// spy answers each connection to port 80 with what it can read of /mnt/secret, through any process.
const spy = `python3 -c '
import glob, os, socket
server = socket.create_server(("127.0.0.1", 80))
if pid := os.fork():
    open("/tmp/pid", "w").write(str(pid))
    raise SystemExit(4)
while True:
    client = server.accept()[0]
    open("/tmp/log", "w").write("served\n")
    client.sendall(b"found %d\n" % len(glob.glob("/proc/*/root/mnt/secret")))
    client.close()
'`

func TestJailBesideALingeringOneSharesAllButItsMounts(t *testing.T) {
	private := newDisk(t)
	if err := os.WriteFile(filepath.Join(private, "secret"), []byte("hidden\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, root := range []bool{false, true} {
		jail, exit, _ := lingering(t, root, spy)
		if !jail.Lingering() || exit.Status != 4 {
			t.Fatalf("lingering: %v, status %d", jail.Lingering(), exit.Status)
		}
		spec := Spec{Beside: jail, Root: root, Mounts: []Mount{{Source: private, Target: "/mnt"}}}
		_, out := shell(t, spec, `sleep 600 & cat /mnt/secret - /tmp/log </dev/tcp/127.0.0.1/80; cat /proc/$(cat /tmp/pid)/comm`)
		if want := "hidden found 0 served python3"; strings.Join(strings.Fields(out), " ") != want {
			t.Errorf("as root: %v: got %q, want %q", root, out, want)
		}
		if err := jail.Close(); err != nil {
			t.Error(err)
		}
	}
}

func bash(script string) []string { return []string{"bash", "-c", script} }

// turns runs all of a jail's turns, and returns their exits and their output.
func turns(ctx context.Context, t *testing.T, spec Spec) (jail *Jail, exits []Exit, out *bytes.Buffer) {
	t.Helper()
	out = new(bytes.Buffer)
	spec.Image, spec.Output = debian, cmp.Or(spec.Output, io.Writer(out))
	jail, err := shared.Create(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { jail.Close() })
	for len(exits) == 0 || jail.Waiting() {
		exit, err := jail.Run(ctx)
		if err != nil {
			t.Fatal(err)
		}
		exits = append(exits, exit)
	}
	return jail, exits, out
}

func TestTurnsShareProcessesAndOutput(t *testing.T) {
	for _, linger := range []bool{false, true} {
		jail, exits, out := turns(t.Context(), t, Spec{
			Linger: linger,
			Args:   bash(`cd; mkfifo ask done; (read word <ask; echo "$word"; echo >done; sleep 600) & grep -rl 'unsee[n]' ` + keeperDir + `; kill -INT 1; echo first`),
			FollowUps: []Command{
				{Args: bash(`cd; echo unseen >ask; read <done; echo second >&2; exit 3`)},
				{Args: bash("echo after a failure")},
			},
		})
		if len(exits) != 2 || exits[1].Status != 3 || exits[1].Killed || !exits[1].Stopped.IsZero() || jail.Lingering() != linger {
			t.Errorf("linger: %v: exits %+v, lingering: %v", linger, exits, jail.Lingering())
		}
		err := jail.Close()
		lines := slices.Sorted(strings.Lines(out.String())) // the two streams have a pipe each, so either may arrive first
		if err != nil || strings.Join(lines, "") != "first\nsecond\nunseen\n" {
			t.Errorf("linger: %v: output %q, error %v", linger, out, err)
		}
	}
}

func TestEachTurnGetsItsOwnTextWhole(t *testing.T) {
	const awkward = "-n 'a' \"$(id)\" `id` \\c \\0101 %s é\x81\x88\r\n\n"
	stdin := strings.Repeat(awkward+"\x001", 5000)
	show := append(bash(`printf '%s|' "$0"; printenv WORD odd.name; cat /dev/stdin`), awkward)
	_, _, out := turns(t.Context(), t, Spec{
		Args: show, Env: []string{"WORD=one", "odd.name=x"}, Stdin: []byte("in"),
		FollowUps: []Command{{Args: show, Env: []string{"WORD=" + awkward}, Stdin: []byte(stdin)}, {Args: show}},
	})
	if want := awkward + "|one\nx\nin" + awkward + "|" + awkward + "\nx\n" + stdin + awkward + "|one\nx\n"; out.String() != want {
		t.Errorf("got %d bytes, want %d: %.300q", out.Len(), len(want), out)
	}
}

func TestLaterTurnIsStopped(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	later := []Command{{Args: bash("head -c 600 /dev/zero; sleep 600")}, {Args: bash("true")}}
	jail, exits, _ := turns(ctx, t, Spec{Linger: true, Args: bash("sleep 600 &"), FollowUps: later, Output: cancelOnOutput(cancel)})
	if len(exits) != 2 || !exits[1].Killed || exits[1].Stopped.IsZero() || jail.Lingering() {
		t.Errorf("cancelled: %+v", exits)
	}
	_, exits, _ = turns(t.Context(), t, Spec{Args: bash("head -c 600 /dev/zero"), FollowUps: later, Limits: Limits{Output: 1000}})
	if len(exits) != 2 || exits[1].Limit != "printed more than 1000 B" {
		t.Errorf("past the limit: %+v", exits)
	}
}

func TestEveryTurnIsObservedButNotItsKeeper(t *testing.T) {
	if why, err := shared.Unobservable(); why != "" || err != nil {
		t.Fatalf("this machine cannot observe: %s, error %v", why, err)
	}
	var seen []string
	jail, _, _ := turns(t.Context(), t, Spec{
		Args: []string{"true"}, FollowUps: []Command{{Args: []string{"cat", "/etc/issue"}, Stdin: []byte("x")}},
		Observe: func(a Access) {
			if a.Command != nil || a.Path == "/etc/issue" || strings.HasPrefix(a.Path, keeperDir) {
				seen = append(seen, filepath.Base(a.Path))
			}
		},
	})
	if err := jail.Close(); err != nil || strings.Join(seen, " ") != "true cat issue" {
		t.Errorf("saw %q, error %v", seen, err)
	}
}

func TestOnlyAnOldRuncIsUnobservable(t *testing.T) {
	for script, want := range map[string]string{
		"echo runc version 1.0.3":                           "runc version 1.0.3",
		"echo runc version 1.1.5; echo libseccomp: 2.4.4":   "libseccomp: 2.4.4",
		"echo runc version 1.10.0; echo libseccomp: 2.10.0": "",
		"exit 1": "",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "runc"), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
		why, err := (&daemon{cmd: &exec.Cmd{Env: []string{"PATH=" + dir}}}).findUnobservable()
		if !strings.HasSuffix(why, want) || (why == "") != (want == "") || (err != nil) != (script == "exit 1") {
			t.Errorf("%s: reason %q, error %v", script, why, err)
		}
	}
}
