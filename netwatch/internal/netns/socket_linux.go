package netns

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is what the kinds of socket share. Each is opened inside New.
type socket struct {
	file    *os.File
	raw     syscall.RawConn
	stopped atomic.Pointer[time.Time]
}

type option struct{ level, name, value int }

// open makes a non-blocking socket with those options, and binds it if addr is not nil.
func (s *socket) open(domain, kind, protocol int, addr unix.Sockaddr, options ...option) error {
	fd, err := unix.Socket(domain, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return fmt.Errorf("open a socket: %w", err)
	}
	for _, o := range options {
		err = errors.Join(err, unix.SetsockoptInt(fd, o.level, o.name, o.value))
	}
	if err == nil && addr != nil {
		err = unix.Bind(fd, addr)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("set up a socket: %w", err), unix.Close(fd))
	}
	s.file = os.NewFile(uintptr(fd), "socket")
	s.raw, err = s.file.SyscallConn()
	return err
}

func (s *socket) control(f func(fd int) error) error {
	var err error
	if closed := s.raw.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// deepen asks for room for a burst. Only the host's root may exceed net.core.rmem_max.
func (s *socket) deepen() error {
	const size = 8 << 20
	return s.control(func(fd int) error {
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, size) == nil {
			return nil
		}
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size)
	})
}

// pump calls take for each item that arrives, until Stop has been called and
// nothing is queued. It reports whether it left the queue empty.
func (s *socket) pump(take func(fd int) error) (drained bool) {
	const patience = 20 * time.Second // for a sender that outlives Stop
	drain := func(fd uintptr) bool {
		for {
			if at := s.stopped.Load(); at != nil && time.Since(*at) > patience {
				return false
			}
			switch err := take(int(fd)); {
			case errors.Is(err, unix.EAGAIN):
				return true
			case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE), errors.Is(err, unix.ENOMEM):
				time.Sleep(10 * time.Millisecond)
			}
		}
	}
	_ = s.raw.Read(func(fd uintptr) bool { return !drain(fd) }) // ends with Stop's deadline
	_ = s.raw.Control(func(fd uintptr) { drained = drain(fd) })
	return drained
}

// Stop makes Serve return, once it has handed over all that is queued.
func (s *socket) Stop() {
	now := time.Now()
	s.stopped.Store(&now)
	_ = s.file.SetReadDeadline(now)
}

// Lost is how many packets the kernel dropped for want of room.
func (s *socket) Lost() int {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_ = s.raw.Control(func(fd uintptr) {
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	})
	return int(info[unix.SK_MEMINFO_DROPS])
}

// Close releases the socket.
func (s *socket) Close() error { return s.file.Close() }

func addrPort(sa unix.Sockaddr) netip.AddrPort {
	if in, ok := sa.(*unix.SockaddrInet6); ok {
		return netip.AddrPortFrom(netip.AddrFrom16(in.Addr).Unmap(), uint16(in.Port))
	}
	return netip.AddrPort{}
}

var (
	marked      = option{unix.SOL_SOCKET, unix.SO_MARK, mark}
	dualStack   = option{unix.SOL_IPV6, unix.IPV6_V6ONLY, 0}
	transparent = option{unix.SOL_IPV6, unix.IPV6_TRANSPARENT, 1}
)
