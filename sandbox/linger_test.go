//go:build linux

package sandbox

import (
	"bytes"
	"os"
	"path/filepath"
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
	private := newDisk(t, 1<<20)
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
