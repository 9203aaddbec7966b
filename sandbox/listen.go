//go:build linux

package sandbox

import (
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"lab/internal/netthread"
)

// Listen opens a TCP port on the loopback of a jail that has been created, for this program to answer on.
func (j *Jail) Listen(address string) (listener net.Listener, err error) {
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", j.PID()))
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	err = netthread.Do(func() (err error) {
		if err = unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err == nil {
			listener, err = net.Listen("tcp4", address)
		}
		return err
	})
	return listener, err
}
