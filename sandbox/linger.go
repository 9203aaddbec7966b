//go:build linux

package sandbox

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const statusPipe = "/opt/lab/status"

// lingerScript is process 1 of a jail that may linger. A shell reaps orphans while
// it waits for a command, and no signal from inside the jail can end process 1.
// "kill -0 -1" asks whether any other process is left.
const lingerScript = `"$@"; status=$?
kill -0 -1 2>/dev/null || exit $status
echo $status >` + statusPipe + `
while :; do sh -c 'kill -STOP $$'; done`

// guardCapability is held by every process of a jail that runs beside another.
// Linux shows a process's files in /proc only to one that has all its
// capabilities. This one allows nothing new, since a jail may use any port.
const guardCapability = "CAP_NET_BIND_SERVICE"

// Lingering reports whether [Jail.Run] has returned and left processes running.
func (j *Jail) Lingering() bool { return j.lingering }

// PID is the jail's first process, as this program sees it.
func (j *Jail) PID() int { return int(j.task.Pid()) }

// openStatusPipe makes the pipe on which lingerScript reports. Any process of the
// jail can write to it, and so end its own turn, as it could by exiting.
func (j *Jail) openStatusPipe() error {
	name := j.spec.Upper + ".status"
	if err := unix.Mkfifo(name, 0o600); err != nil {
		return err
	}
	j.undo = append(j.undo, func(context.Context) error { return os.Remove(name) })
	pipe, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	j.undo = append(j.undo, func(context.Context) error { return pipe.Close() })
	j.spec.Mounts = append(j.spec.Mounts, Mount{Source: name, Target: statusPipe, Writable: true})
	j.reported = make(chan int, 1)
	go func() {
		for lines := bufio.NewScanner(pipe); lines.Scan(); {
			if status, err := strconv.ParseUint(lines.Text(), 10, 8); err == nil {
				j.reported <- int(status)
				return
			}
		}
	}()
	return pipe.Chown(j.spec.user(), j.spec.user())
}

// liveRoot is the root folder of the running jail, where containerd has mounted it.
func (j *Jail) liveRoot(d *daemon) (mount.Mount, error) {
	if !j.lingering {
		return mount.Mount{}, errors.New("the jail to run beside is not lingering")
	}
	source := filepath.Join(d.dir, "state", "io.containerd.runtime.v2.task", namespace, j.id, "rootfs")
	return mount.Mount{Type: "bind", Source: source, Options: []string{"bind"}}, nil
}

// join puts a jail in the namespaces of the one that it runs beside. It keeps its own mounts.
func (spec *Spec) join(s *oci.Spec) {
	shared := map[specs.LinuxNamespaceType]string{specs.PIDNamespace: "pid", specs.IPCNamespace: "ipc", specs.NetworkNamespace: "net"}
	for i, ns := range s.Linux.Namespaces {
		if name, ok := shared[ns.Type]; ok {
			s.Linux.Namespaces[i].Path = fmt.Sprintf("/proc/%d/ns/%s", spec.Beside.PID(), name)
		}
	}
	guard := []string{guardCapability}
	held := append(guard, s.Process.Capabilities.Permitted...)
	s.Process.Capabilities = &specs.LinuxCapabilities{Bounding: held, Permitted: held, Effective: held, Inheritable: guard, Ambient: guard}
}
