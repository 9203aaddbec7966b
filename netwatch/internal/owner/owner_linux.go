// Package owner finds the process behind a connection or a packet. It asks the
// kernel which socket has the sender's port, and which process of the
// namespace has that socket open. In any doubt it names nobody.
package owner

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"lab/netwatch/internal/netns"
	"lab/netwatch/internal/sniff"
)

// Finder finds processes in one network namespace.
type Finder struct {
	mu        sync.Mutex
	diag      *netlink.Conn
	tables    map[byte]*table // by IP protocol
	ephemeral [2]uint16       // the ports that the kernel picks from
	processes processes
}

// Open must be called on a thread that is in the namespace ns, which then holds the finder's files.
func (f *Finder) Open(ns *netns.Namespace) error {
	if err := unix.Fstat(int(ns.File.Fd()), &f.processes.namespace); err != nil {
		return err
	}
	ports, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if err != nil {
		return err
	}
	if _, err := fmt.Sscan(string(ports), &f.ephemeral[0], &f.ephemeral[1]); err != nil {
		return err
	}
	f.tables = map[byte]*table{}
	for protocol, names := range map[byte][]string{sniff.UDP: {"udp", "udp6"}, sniff.ICMP: {"icmp"}, sniff.ICMPv6: {"icmp6"}} {
		t := new(table)
		f.tables[protocol] = t
		for _, name := range names {
			file, err := ns.Open("/proc/thread-self/net/" + name)
			if err != nil {
				return err
			}
			t.files = append(t.files, file)
		}
	}
	if f.diag, err = netlink.Dial(unix.NETLINK_SOCK_DIAG, nil); err == nil {
		ns.Hold(f.diag)
	}
	return err
}

// Stream finds the client of a TCP connection. The answer holds only if the
// connection has not been reset by the time it returns: until then, no other
// socket can have the same addresses.
func (f *Finder) Stream(from, to netip.AddrPort) Lineage {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.processes.holder(f.streamInode(from, to))
}

// streamInode asks for one socket with an inet_diag_req_v2, and reads an inet_diag_msg.
func (f *Finder) streamInode(from, to netip.AddrPort) uint64 {
	const requestSize, stateAt, inodeAt = 56, 1, 68
	request := make([]byte, requestSize)
	request[0], request[1] = unix.AF_INET6, unix.IPPROTO_TCP
	if from.Addr().Is4() {
		request[0] = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request[8:], from.Port())
	binary.BigEndian.PutUint16(request[10:], to.Port())
	copy(request[12:], from.Addr().AsSlice())
	copy(request[28:], to.Addr().AsSlice())
	binary.NativeEndian.PutUint32(request[44:], 1)          // loopback, for sockets bound to it
	binary.NativeEndian.PutUint64(request[48:], ^uint64(0)) // any cookie
	found, err := f.diag.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request}, Data: request})
	// Without such a connection, the kernel offers a listener on the same port.
	if err != nil || len(found) == 0 || len(found[0].Data) < inodeAt+4 || found[0].Data[stateAt] == unix.BPF_TCP_LISTEN {
		return 0
	}
	return uint64(binary.NativeEndian.Uint32(found[0].Data[inodeAt:]))
}

// Packet finds the sender of a UDP packet or an echo request.
//
// The sender may have closed its socket, and another may have the port by now.
// So the socket must be known to have had the port when the packet was sent,
// unless the kernel drew the port at random and the packet was still fresh.
func (f *Finder) Packet(p sniff.Packet, sent time.Time) Lineage {
	const fresh = time.Second
	f.mu.Lock()
	defer f.mu.Unlock()
	t := f.tables[p.Protocol]
	if t == nil {
		return nil
	}
	if !t.read.After(sent) {
		t.refresh()
	}
	port := p.From.Port()
	s := t.ports[port]
	if s == nil || s.shared || s.peerPort != 0 && p.Protocol == sniff.UDP && s.peerPort != p.To.Port() {
		return nil
	}
	drawn := port >= f.ephemeral[0] && port <= f.ephemeral[1] || p.Protocol != sniff.UDP // echo identifiers are counted up
	if late := s.since.Sub(sent); late > fresh || late > 0 && !drawn {
		return nil
	}
	if !s.searched {
		s.holder, s.searched = f.processes.holder(s.inode), true
	}
	if len(s.holder) == 0 || s.holder[0].Started.After(sent) {
		return nil
	}
	return s.holder
}

// table is a reading of the namespace's datagram sockets. One reading serves
// every packet sent before it, so a backlog costs little.
type table struct {
	files []*os.File
	read  time.Time
	ports map[uint16]*datagramSocket
}

type datagramSocket struct {
	inode    uint64
	peerPort uint16
	shared   bool      // another socket has the same port
	since    time.Time // when it was first seen with the port to itself
	searched bool
	holder   Lineage
}

func (t *table) refresh() {
	t.read = time.Now()
	ports := map[uint16]*datagramSocket{}
	for _, file := range t.files {
		for lines := bufio.NewScanner(io.NewSectionReader(file, 0, 1<<62)); lines.Scan(); {
			fields := strings.Fields(lines.Text())
			if len(fields) < 10 {
				continue
			}
			inode, err := strconv.ParseUint(fields[9], 10, 64)
			if err != nil {
				continue // the heading
			}
			if port := portOf(fields[1]); ports[port] == nil {
				ports[port] = &datagramSocket{inode: inode, peerPort: portOf(fields[2])}
			} else if ports[port].inode != inode {
				ports[port].shared = true
			}
		}
	}
	now := time.Now()
	for port, s := range ports {
		s.since = now
		if old := t.ports[port]; old != nil && old.inode == s.inode && !old.shared {
			s.since = old.since
		}
	}
	t.ports = ports
}

func portOf(address string) uint16 {
	_, hex, _ := strings.Cut(address, ":")
	port, _ := strconv.ParseUint(hex, 16, 16)
	return uint16(port)
}
