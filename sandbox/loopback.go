//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"lab/internal/netthread"
)

// addOwnAddresses gives the loopback of a jail without network the two addresses that an agent's has. Without
// them, getaddrinfo with AI_ADDRCONFIG does not even find localhost. No route leads to any other address.
func (j *Jail) addOwnAddresses() error {
	add := func(address string) error {
		lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
		return netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(address)), Flags: unix.IFA_F_NODAD})
	}
	return j.inNetwork(func() error {
		if err := add("198.19.255.254"); err != nil {
			return err
		}
		err := add("2001:2::ffff:fffe")
		if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EACCES) { // the kernel has IPv6 turned off
			return nil
		}
		return err
	})
}

// inNetwork runs job in the network namespace of a jail that has been created.
func (j *Jail) inNetwork(job func() error) error {
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", j.PID()))
	if err != nil {
		return err
	}
	defer ns.Close()
	return netthread.Do(func() error {
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return job()
	})
}
