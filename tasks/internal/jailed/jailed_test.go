//go:build linux

package jailed

import (
	"strings"
	"testing"
)

func FuzzUnroutable(f *testing.F) {
	f.Add("Ip: Forwarding OutNoRoutes\nIp: 2 1\n")
	f.Fuzz(func(t *testing.T, snmp string) {
		if unroutable(snmp) && !strings.Contains(snmp, "OutNoRoutes") {
			t.Errorf("%q has no such counter", snmp)
		}
	})
}
