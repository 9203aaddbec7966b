package netwatch

import (
	"net/netip"
	"strconv"
	"testing"

	"lab/netwatch/internal/netns"
)

func TestNamesBeyondTheLimitAreTiedToNothing(t *testing.T) {
	var n names
	for i := range maxNames + 2 {
		name := strconv.Itoa(i)
		v4, v6 := n.addresses(name)
		if i >= maxNames {
			name = ""
		}
		for _, addr := range []netip.Addr{v4, v6} {
			if host, address := n.of(addr); host != name || address != "" || netns.Own(addr) {
				t.Fatalf("name %d got %s, which leads back to %q, %q", i, addr, host, address)
			}
		}
	}
}
