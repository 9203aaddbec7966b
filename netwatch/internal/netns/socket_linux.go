package netns

import (
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/mdlayher/socket"
	"golang.org/x/sys/unix"
)

type option struct{ level, name, value int }

// open makes a socket with those options, holds it, and binds it if addr is not nil.
func (n *Namespace) open(domain, kind, protocol int, addr unix.Sockaddr, options ...option) (*socket.Conn, error) {
	conn, err := socket.Socket(domain, kind, protocol, "socket", nil)
	if err != nil {
		return nil, fmt.Errorf("open a socket: %w", err)
	}
	n.Hold(conn)
	for _, o := range options {
		err = errors.Join(err, conn.SetsockoptInt(o.level, o.name, o.value))
	}
	if err == nil && addr != nil {
		err = conn.Bind(addr)
	}
	if err != nil {
		return nil, fmt.Errorf("set up a socket: %w", err)
	}
	return conn, nil
}

// receiver is what the sockets that attempts arrive at share.
type receiver struct {
	conn    interface{ SetReadDeadline(time.Time) error }
	raw     syscall.RawConn
	stopped atomic.Pointer[time.Time]
}

// pump calls take for each item that arrives, until Stop has been called and
// nothing is queued. It reports whether it left the queue empty.
func (s *receiver) pump(take func(fd int) error) (drained bool) {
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
func (s *receiver) Stop() {
	now := time.Now()
	s.stopped.Store(&now)
	_ = s.conn.SetReadDeadline(now)
}

// Lost is how many packets the kernel dropped for want of room.
func (s *receiver) Lost() int {
	var info [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(info))
	_ = s.raw.Control(func(fd uintptr) {
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	})
	return int(info[unix.SK_MEMINFO_DROPS])
}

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
