package netns

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"lab/netwatch/internal/sniff"
)

// Datagram is one packet, and when it was sent.
type Datagram struct {
	sniff.Packet
	Sent time.Time
}

// Resolver receives every UDP packet for port 53.
type Resolver struct{ socket }

// ListenResolver must be called inside New.
func ListenResolver() (*Resolver, error) {
	r := new(Resolver)
	err := r.open(unix.AF_INET6, unix.SOCK_DGRAM, 0, &unix.SockaddrInet6{Port: PortDNS}, marked, dualStack, transparent,
		option{unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1}, option{unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW, 1})
	if err != nil {
		return nil, err
	}
	if err := r.deepen(); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Serve hands over each packet until Stop, and reports whether none was left behind.
func (r *Resolver) Serve(handle func(Datagram)) bool {
	buf, oob := make([]byte, 1<<16), make([]byte, 128)
	return r.pump(func(fd int) error {
		n, oobn, _, from, err := unix.Recvmsg(fd, buf, oob, 0)
		if err != nil {
			return err
		}
		d := Datagram{Packet: sniff.Packet{Protocol: sniff.UDP, From: addrPort(from), Payload: bytes.Clone(buf[:n])}, Sent: time.Now()}
		messages, _ := unix.ParseSocketControlMessage(oob[:oobn])
		for _, m := range messages {
			switch {
			case len(m.Data) < 16:
			case m.Header.Level == unix.SOL_IPV6:
				d.To = netip.AddrPortFrom(netip.AddrFrom16([16]byte(m.Data)).Unmap(), PortDNS)
			case m.Header.Level == unix.SOL_SOCKET:
				d.Sent = time.Unix(int64(binary.NativeEndian.Uint64(m.Data)), int64(binary.NativeEndian.Uint64(m.Data[8:])))
			}
		}
		handle(d)
		return nil
	})
}

// Reply answers d from the address that it was sent to. Like any packet, the answer may be lost.
func (r *Resolver) Reply(d Datagram, answer []byte) {
	var source unix.Inet6Pktinfo
	source.Addr = d.To.Addr().As16()
	_ = r.control(func(fd int) error {
		return unix.Sendmsg(fd, answer, unix.PktInfo6(&source), &unix.SockaddrInet6{Addr: d.From.Addr().As16(), Port: int(d.From.Port())}, 0)
	})
}

// From linux/netfilter/nfnetlink_log.h.
const (
	nflogConfig        = unix.NFNL_SUBSYS_ULOG<<8 | 1
	nflogConfigCommand = 1
	nflogBind          = 1
	nflogConfigMode    = 2
	nflogCopyPacket    = 2
	nflogTimestamp     = 3
	nflogPayload       = 9
)

// Log receives the packets of one NFLOG group.
type Log struct{ socket }

// ListenLog must be called inside New.
func ListenLog(group uint16) (*Log, error) {
	l := new(Log)
	err := l.open(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER, &unix.SockaddrNetlink{Family: unix.AF_NETLINK},
		option{unix.SOL_NETLINK, unix.NETLINK_NO_ENOBUFS, 1})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(l.deepen(), l.control(func(fd int) error { return bind(fd, group) })); err != nil {
		return nil, errors.Join(fmt.Errorf("listen to NFLOG: %w", err), l.Close())
	}
	return l, nil
}

func bind(fd int, group uint16) error {
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: nflogConfigCommand, Data: []byte{nflogBind}},
		{Type: nflogConfigMode, Data: []byte{0, 0, 0xff, 0xff, nflogCopyPacket, 0}},
	})
	if err != nil {
		return err
	}
	body := append(binary.BigEndian.AppendUint16([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0}, group), attributes...)
	request, err := netlink.Message{
		Header: netlink.Header{Length: uint32(unix.NLMSG_HDRLEN + len(body)), Type: nflogConfig, Flags: netlink.Request | netlink.Acknowledge},
		Data:   body,
	}.MarshalBinary()
	if err != nil {
		return err
	}
	if _, err := unix.Write(fd, request); err != nil {
		return err
	}
	ack := make([]byte, 256)
	if _, err := unix.Read(fd, ack); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(ack[unix.NLMSG_HDRLEN:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}

// Serve hands over each packet until Stop, and reports whether none was left behind.
func (l *Log) Serve(handle func(Datagram)) bool {
	buf := make([]byte, 1<<16+1024)
	return l.pump(func(fd int) error {
		n, from, err := unix.Recvfrom(fd, buf, 0)
		if sender, ok := from.(*unix.SockaddrNetlink); err != nil || !ok || sender.Pid != 0 {
			return err // only the kernel is believed
		}
		messages, _ := syscall.ParseNetlinkMessage(buf[:n])
		for _, m := range messages {
			if m.Header.Type == unix.NFNL_SUBSYS_ULOG<<8 {
				handle(logged(m.Data[4:]))
			}
		}
		return nil
	})
}

func logged(data []byte) Datagram {
	d := Datagram{Sent: time.Now()}
	attributes, _ := netlink.UnmarshalAttributes(data)
	for _, a := range attributes {
		switch a.Type {
		case nflogTimestamp:
			d.Sent = time.Unix(int64(binary.BigEndian.Uint64(a.Data)), 1000*int64(binary.BigEndian.Uint64(a.Data[8:])))
		case nflogPayload:
			d.Packet = sniff.ParsePacket(a.Data)
		}
	}
	return d
}

// Refuser tells the senders of logged packets that nobody is there.
type Refuser struct{ v4, v6 socket }

// NewRefuser must be called inside New.
func NewRefuser() (*Refuser, error) {
	r := new(Refuser)
	deaf := option{unix.SOL_SOCKET, unix.SO_RCVBUF, 0}
	if err := r.v4.open(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_ICMP, nil, marked, deaf); err != nil {
		return nil, err
	}
	if err := r.v6.open(unix.AF_INET6, unix.SOCK_RAW, unix.IPPROTO_ICMPV6, nil, marked, deaf); err != nil {
		return nil, errors.Join(err, r.v4.Close())
	}
	return r, nil
}

// Refuse sends an ICMP error for p. Like any packet, it may be lost.
func (r *Refuser) Refuse(p sniff.Packet) {
	switch from := p.From.Addr(); {
	case from.Is4():
		_ = r.v4.control(func(fd int) error { return unix.Sendto(fd, p.Unreachable(), 0, &unix.SockaddrInet4{Addr: from.As4()}) })
	case from.Is6():
		_ = r.v6.control(func(fd int) error { return unix.Sendto(fd, p.Unreachable(), 0, &unix.SockaddrInet6{Addr: from.As16()}) })
	}
}

// Close releases the sockets.
func (r *Refuser) Close() error { return errors.Join(r.v4.Close(), r.v6.Close()) }
