//go:build linux

package sandbox

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"lab/internal/netthread"
)

// Access is a file that a process of a jail opened for reading, or a program that it started.
type Access struct {
	Path    string   // without links; "" if it could not be read from the process
	Command []string // set for a program
}

// observedCalls wait in the kernel until lab has seen them. That needs no root, and nothing in the jail.
var observedCalls = []string{"open", "openat", "openat2", "execve", "execveat"}

// cannotNotify matches the versions of runc, and of its library, that cannot hand over notifications.
var cannotNotify = regexp.MustCompile(`(?m)^(runc version (0|1\.0)|libseccomp: 2\.[0-4])\..*`)

// findUnobservable asks runc for its version, and the kernel for a listener. The filter
// that this leaves allows everything, and is on a thread that starts no program.
func (d *daemon) findUnobservable() (string, error) {
	runc := exec.Command("sh", "-c", "runc --version") // the shell searches containerd's PATH
	runc.Env = d.cmd.Env
	version, err := runc.Output()
	if err != nil {
		return "", fmt.Errorf("asking runc for its version: %w", err)
	}
	if old := cannotNotify.Find(version); old != nil {
		return fmt.Sprintf("it needs runc 1.1 with libseccomp 2.5, and has %s", old), nil
	}
	err = netthread.Do(func() error {
		allow := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW}}
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&allow)))
		if errno != 0 {
			return os.NewSyscallError("seccomp", errno)
		}
		return unix.Close(int(fd))
	})
	switch {
	case errors.Is(err, unix.EBUSY):
		return "another program already observes lab's system calls", nil
	case errors.Is(err, unix.EINVAL):
		return "its kernel has no seccomp notifications", nil
	}
	return "", err
}

// observeWith makes runc hand the filter's notifications to the socket.
func observeWith(filter *specs.LinuxSeccomp, socket string) {
	for i := range filter.Syscalls {
		rule := &filter.Syscalls[i]
		rule.Names = slices.DeleteFunc(slices.Clone(rule.Names), func(name string) bool { return slices.Contains(observedCalls, name) })
	}
	filter.Syscalls = append(filter.Syscalls, specs.LinuxSyscall{Names: observedCalls, Action: specs.ActNotify})
	filter.ListenerPath = socket
}

type observer struct {
	listener *net.UnixListener
	report   func(Access)
	kept     bool // process 1 is lab's own shell, whose calls do not count
	stopped  atomic.Bool
	running  sync.WaitGroup
}

func startObserver(spec *Spec) (*observer, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: spec.observerSocket})
	if err != nil {
		return nil, err
	}
	o := &observer{listener: listener, report: spec.Observe, kept: spec.kept()}
	o.running.Go(func() {
		// Without an observer the calls fail, so a jail never runs unobserved.
		if fd, err := o.receive(); err == nil {
			defer unix.Close(fd)
			o.serve(fd)
		}
	})
	return o, nil
}

func (o *observer) stop() error {
	o.stopped.Store(true)
	err := o.listener.Close()
	o.running.Wait()
	return err
}

func (o *observer) receive() (int, error) {
	conn, err := o.listener.AcceptUnix()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 64<<10), control)
	if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil || len(messages) == 0 {
		return 0, errors.New("runc sent no descriptor")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return 0, err
	}
	return fds[0], nil
}

// A call is the kernel's struct seccomp_notif.
type call struct {
	id         uint64
	pid, flags uint32
	number     int32
	arch       uint32
	address    uint64
	args       [6]uint64
}

func (o *observer) serve(fd int) {
	ioctl := func(request uintptr, data unsafe.Pointer) bool {
		for {
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(data)); errno != unix.EINTR {
				return errno == 0
			}
		}
	}
	var first uint32 // process 1, which makes the first call
	for !o.stopped.Load() {
		waiting := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		_, _ = unix.Poll(waiting, 100) // an interrupted wait begins again
		if waiting[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var c call
		if waiting[0].Revents&unix.POLLIN == 0 || !ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c)) {
			continue
		}
		first = cmp.Or(first, c.pid)
		access, counts := c.describe()
		answer := struct {
			id, value    uint64
			errno, flags uint32
		}{id: c.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		// The answer fails if the process gave up the call meanwhile.
		if ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer)) && counts && (!o.kept || c.pid != first) {
			o.report(access)
		}
	}
}

// describe reports whether the call reads a file that exists, or starts one.
func (c *call) describe() (Access, bool) {
	dir, args := int32(c.args[0]), c.args[1:]
	const open = 2 // on amd64; arm64 has only openat
	if c.number == unix.SYS_EXECVE || c.number == open && runtime.GOARCH == "amd64" {
		dir, args = unix.AT_FDCWD, c.args[:]
	}
	starts, flags := c.number == unix.SYS_EXECVE || c.number == unix.SYS_EXECVEAT, args[1]
	if c.number == unix.SYS_OPENAT2 {
		flags = c.word(args[1])
	}
	if !starts && (flags&unix.O_ACCMODE == unix.O_WRONLY || flags&(unix.O_PATH|unix.O_DIRECTORY|unix.O_TRUNC) != 0) {
		return Access{}, false
	}
	name, err := c.text(args[0])
	if err != nil {
		return Access{}, !errors.Is(err, unix.EFAULT) // with a wrong address, the call fails too
	}
	var access Access
	if access.Path = c.resolve(dir, name); access.Path == "" && starts && (name == "" || strings.HasPrefix(name, "/proc/")) {
		access.Path = cmp.Or(name, "a program without a name")
	}
	if starts && access.Path != "" {
		access.Command = []string{}
		for at := args[1]; len(access.Command) < 16 && c.word(at) != 0; at += 8 {
			arg, _ := c.text(c.word(at)) // the program is known, whatever its arguments
			access.Command = append(access.Command, arg)
		}
	}
	return access, access.Path != ""
}

func (c *call) read(p []byte, address uint64) error {
	local := []unix.Iovec{{Base: &p[0], Len: uint64(len(p))}}
	_, err := unix.ProcessVMReadv(int(c.pid), local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(p)}}, 0)
	return err
}

func (c *call) word(address uint64) uint64 {
	var p [8]byte
	_ = c.read(p[:], address) // an unreadable word is 0
	return binary.NativeEndian.Uint64(p[:])
}

// text reads a string in pieces that end with a page, since the next page may not exist.
func (c *call) text(address uint64) (string, error) {
	const page = 4096
	var text []byte
	for len(text) < unix.PathMax {
		piece := make([]byte, page-(address+uint64(len(text)))%page)
		if err := c.read(piece, address+uint64(len(text))); err != nil {
			return "", err
		}
		if end := bytes.IndexByte(piece, 0); end >= 0 {
			return string(append(text, piece[:end]...)), nil
		}
		text = append(text, piece...)
	}
	return string(text), nil
}

// resolve gives the jail's own path of the regular file that name leads to, or "".
func (c *call) resolve(dir int32, name string) string {
	process := fmt.Sprintf("/proc/%d/", c.pid)
	if !path.IsAbs(name) {
		link := process + "cwd"
		if dir != unix.AT_FDCWD {
			link = fmt.Sprint(process, "fd/", dir)
		}
		base, _ := os.Readlink(link) // without it, the call fails too
		name = strings.TrimSuffix(base+"/"+name, "/")
	}
	root, err := unix.Open(process+"root", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(root)
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
	file, err := unix.Openat2(root, name, how)
	for try := 0; errors.Is(err, unix.EAGAIN) && try < 8; try++ { // something was renamed or mounted meanwhile
		file, err = unix.Openat2(root, name, how)
	}
	if err != nil {
		return ""
	}
	defer unix.Close(file)
	var stat unix.Stat_t
	if unix.Fstat(file, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return ""
	}
	resolved, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", file)) // the descriptor is open
	return resolved
}
