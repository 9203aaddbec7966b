package netns

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEagerStreamLeavesNothingUnacknowledged(t *testing.T) {
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(nil, err)
	defer listener.Close()
	client, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	must(nil, err)
	defer client.Close()
	accepted, err := listener.AcceptTCP()
	must(nil, err)
	defer accepted.Close()
	server, b := Stream{Conn: accepted}.Eager(), make([]byte, 1)

	for range 5 { // taking turns makes the kernel wait for a reply to carry its acknowledgement
		must(server.Write(b))
		must(client.Read(b))
		must(client.Write(b))
		must(server.Read(b))
	}
	var info *unix.TCPInfo
	Stream{Conn: client}.control(func(fd int) { info, err = unix.GetsockoptTCPInfo(fd, unix.SOL_TCP, unix.TCP_INFO) })
	must(nil, err)
	if info.Unacked != 0 {
		t.Errorf("the client still waits for %d acknowledgements", info.Unacked)
	}
}
