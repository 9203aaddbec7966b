//go:build linux

package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"lab/internal/home"
)

var (
	shared *Sandbox
	debian Image
)

func TestMain(m *testing.M) {
	Enter()
	ctx := context.Background()
	var err error
	if shared, err = Open(ctx, Options{Log: os.Stderr}); err == nil {
		debian, err = shared.DefaultImage(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer shared.Close()
	m.Run()
}

func shell(t *testing.T, spec Spec, script string) (Exit, string) {
	t.Helper()
	var out bytes.Buffer
	if spec.Image.Dir == "" {
		spec.Image = debian
	}
	spec.Args, spec.Output = []string{"bash", "-c", script}, &out
	exit, err := shared.Run(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return exit, out.String()
}

func newDisk(t *testing.T) string {
	t.Helper()
	disk, err := NewDisk(1 << 20)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { disk.Close() })
	return disk.Dir
}

func TestJailIsConfined(t *testing.T) {
	t.Setenv("HOST_SECRET", "x")
	readOnly := t.TempDir()
	if err := os.Chmod(readOnly, 0o777); err != nil {
		t.Fatal(err)
	}
	exit, out := shell(t, Spec{Mounts: []Mount{{Source: readOnly, Target: "/mnt"}}}, `
		id -u
		grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | tr -d '\t'
		ls /sys/class/net
		tr '\0' '\n' < /proc/1/environ | cut -d= -f1 | sort | xargs
		cat /proc/1/comm
		cat && echo stdin ended
		touch /mnt/x 2>/dev/null || echo read-only
		unshare --user true 2>/dev/null || echo no namespaces
		python -c 'import socket; socket.socket(socket.AF_TIPC)' 2>&1 | tail -1
		bash -lc 'node -v' | cut -d. -f1
		exit 7`)
	want := `1000
CapEff:0000000000000000
CapBnd:0000000000000000
NoNewPrivs:1
Seccomp:2
lo
HOME LANG PATH
init
stdin ended
read-only
no namespaces
PermissionError: [Errno 1] Operation not permitted
v24
`
	if out != want || exit.Status != 7 {
		t.Errorf("status %d, output:\n%s\nwant 7 and:\n%s", exit.Status, out, want)
	}
}

func TestStdinArrivesWhole(t *testing.T) {
	for _, size := range []int{1, 300_000} {
		if _, out := shell(t, Spec{Stdin: bytes.Repeat([]byte("x"), size)}, "timeout 60 wc -c"); out != fmt.Sprintln(size) {
			t.Errorf("the jail read %q of %d bytes", out, size)
		}
	}
	if exit, _ := shell(t, Spec{Stdin: make([]byte, 300_000)}, "exit 4"); exit.Status != 4 {
		t.Errorf("without reading: %+v", exit)
	}
}

func TestUpperKeepsChangesAndBecomesALayer(t *testing.T) {
	upper := filepath.Join(newDisk(t), "upper")
	shell(t, Spec{Upper: upper, Root: true}, "echo kept > /etc/new; rm /etc/issue")
	_, out := shell(t, Spec{Layers: []string{upper}}, "cat /etc/new; test -e /etc/issue || echo gone")
	if out != "kept\ngone\n" {
		t.Errorf("over the layer: %q", out)
	}
	_, out = shell(t, Spec{}, "test -e /etc/issue && test ! -e /etc/new && echo untouched")
	if out != "untouched\n" {
		t.Error("a jail changed the image")
	}
}

// cancelOnOutput ends a jail once it says that it is ready.
type cancelOnOutput func()

func (c cancelOnOutput) Write(p []byte) (int, error) { c(); return len(p), nil }

func TestCancelKillsEveryChild(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	script := `trap '' TERM; setsid sleep 98765 & (nohup sleep 98765 &) >/dev/null 2>&1; until [ $(pgrep -c sleep) = 2 ]; do :; done; echo ready; wait`
	exit, err := shared.Run(ctx, Spec{Image: debian, Args: []string{"bash", "-c", script}, Output: cancelOnOutput(cancel)})
	if err != nil || !exit.Killed {
		t.Fatalf("exit %+v, error %v", exit, err)
	}
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range commands {
		if command, _ := os.ReadFile(file); bytes.Contains(command, []byte("98765")) {
			t.Errorf("%q still runs", command)
		}
	}
	mounts, _ := os.ReadFile("/proc/self/mounts")
	if bytes.Contains(mounts, []byte(shared.lease.name)) {
		t.Errorf("a mount is left:\n%s", mounts)
	}
}

func TestUnstartedJailCloses(t *testing.T) {
	j, err := shared.Create(t.Context(), Spec{Image: debian, Args: []string{"true"}})
	if err != nil {
		t.Fatal(err)
	}
	if err := j.Close(); err != nil {
		t.Fatal(err)
	}
	if left, err := shared.daemon.Containers(t.Context()); err != nil || len(left) > 0 {
		t.Errorf("containers left: %v, error %v", left, err)
	}
}

// Each script stops by itself, a little past its limit.
func TestLimits(t *testing.T) {
	if shared.Unenforced() != "" && !home.Rootless() {
		t.Fatalf("root cannot set limits: %s", shared.Unenforced())
	}
	for _, c := range []struct {
		name, script, want string
		spec               Spec
		needsCgroup        bool
	}{
		{"output", "head -c 9000000 /dev/zero; sleep 20", "printed more than 1.0 MiB", Spec{Limits: Limits{Output: 1 << 20}}, false},
		{"bytes", "head -c 9000000 /dev/zero > ~/big; sleep 20", "filled the jail's disk", Spec{Upper: newDisk(t) + "/u"}, false},
		{"files", "cd; touch {1..3000}; sleep 20", "filled the jail's disk", Spec{Upper: newDisk(t) + "/u"}, false},
		{"memory", `python -c 'b"x" * 200_000_000'`, "used more than 64 MiB of memory", Spec{Limits: Limits{Memory: 64 << 20}}, true},
		{"processes", "seq 60 | timeout 2 xargs -P 60 -I{} sleep 1", "started more than 20 processes and threads", Spec{Limits: Limits{Processes: 20}}, true},
		{"none", "true", "", Spec{}, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.needsCgroup && shared.Unenforced() != "" {
				c.want = "" // and the run is warned that it is so
			}
			if exit, _ := shell(t, c.spec, c.script); exit.Limit != c.want || exit.Killed {
				t.Errorf("exit %+v, want the limit %q", exit, c.want)
			}
		})
	}
}
