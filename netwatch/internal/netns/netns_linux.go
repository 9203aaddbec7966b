// Package netns makes a trial's network namespace: loopback is its only
// device, every address is local to it, and its rules hand all that is not
// meant for the jail itself to sockets which the controller holds.
package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The jail's own addresses. Without one beside 127.0.0.1, getaddrinfo with
// AI_ADDRCONFIG can fail before it asks, and the look-up would go unseen.
var (
	own4 = netip.MustParseAddr("198.19.255.254")
	own6 = netip.MustParseAddr("2001:2::ffff:fffe")
)

// Own reports whether addr is the jail itself.
func Own(addr netip.Addr) bool { return addr.IsLoopback() || addr == own4 || addr == own6 }

// worker is the one thread that makes namespaces. It stays in the latest,
// since a user namespace's root may not return to the host's; and it never
// ends, since that would signal any child which it once started with Pdeathsig.
var worker = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	var serve func(locked chan<- struct{})
	serve = func(locked chan<- struct{}) {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // /proc/self describes the main thread, so it must not move
			other := make(chan struct{})
			go serve(other)
			<-other
			runtime.UnlockOSThread()
			close(locked)
			return
		}
		close(locked)
		for job := range jobs {
			job()
		}
	}
	go serve(make(chan struct{}))
	return jobs
})

// New makes a namespace and calls inside on a thread that is in it. Sockets
// opened there stay in it. It lives until they and the returned file are closed.
func New(inside func(ns *os.File) error) (ns *os.File, err error) {
	done := make(chan struct{})
	worker() <- func() {
		defer close(done)
		// All that follows acts on this thread's namespace, so none of it may run if this fails.
		if err = unix.Unshare(unix.CLONE_NEWNET); err != nil {
			err = fmt.Errorf("make a network namespace: %w", err)
			return
		}
		if ns, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return
		}
		for _, step := range []func() error{tune, route, addRules, func() error { return inside(ns) }} {
			if err = step(); err != nil {
				ns, err = nil, errors.Join(err, ns.Close())
				return
			}
		}
	}
	<-done
	return ns, err
}

func tune() error {
	set := func(name, value string) error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) }
	const pingers = "ipv4/ping_group_range" // ping sockets are the only ICMP that needs no capability
	err := errors.Join(
		set("ipv6/conf/lo/disable_ipv6", "0"),
		set("ipv4/tcp_tw_reuse", "1"), // a flood must not run out of ports
		set(pingers, "0 65535"),
	)
	// The kernel empties the range if a user namespace maps group 0 above the others.
	if got, _ := os.ReadFile("/proc/sys/net/" + pingers); err == nil && strings.HasPrefix(string(got), "1\t0") {
		err = set(pingers, "1 65535")
	}
	if err != nil {
		return fmt.Errorf("set up IPv4 and IPv6 in the namespace: %w", err)
	}
	return nil
}

func route() error {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return fmt.Errorf("open netlink: %w", err)
	}
	defer handle.Close()
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
	err = handle.LinkSetUp(lo)
	for _, own := range []netip.Addr{own4, own6} {
		ip, bits := net.IP(own.AsSlice()), own.BitLen()
		err = errors.Join(err,
			handle.AddrAdd(lo, &netlink.Addr{IPNet: &net.IPNet{IP: ip, Mask: net.CIDRMask(bits, bits)}, Flags: unix.IFA_F_NODAD}),
			handle.RouteAdd(&netlink.Route{
				LinkIndex: lo.Index, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST,
				Dst: &net.IPNet{IP: make(net.IP, len(ip)), Mask: net.CIDRMask(0, bits)}, Src: ip,
			}))
	}
	if err != nil {
		return fmt.Errorf("route every address to loopback: %w", err)
	}
	return nil
}
