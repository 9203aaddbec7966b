//go:build linux

package tasks

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A verifier that downloads its tools fails every answer. The kernel's counters
// show that it tried to go online, even if it said nothing of it.

const (
	fileCounters = ".lab-network"
	needsNetwork = "the verifier needs the network, whatever the answer, and is given none"
)

// counted is a shell script that runs a program, and then saves the counters in the jail's folder dir.
func counted(program, dir string) string {
	return fmt.Sprintf("%s; status=$?; cat /proc/net/snmp >%s/%s; exit $status", program, dir, fileCounters)
}

// countLookUps points a jail's resolver at an address that no route leads to, so
// that a look-up fails at once, and is counted.
func countLookUps(upper string) error {
	etc := filepath.Join(upper, "etc")
	return errors.Join(
		os.MkdirAll(etc, 0o755),
		os.WriteFile(filepath.Join(etc, "hosts"), []byte("127.0.0.1 localhost\n::1 localhost\n"), 0o644),
		os.WriteFile(filepath.Join(etc, "resolv.conf"), []byte("nameserver 192.0.2.53\n"), 0o644))
}

// triedNetwork reads the counters that were saved in dir. A jail that was cut short has saved none.
func triedNetwork(dir string) bool {
	snmp, err := readSmall(dir, fileCounters)
	return err == nil && unroutable(string(snmp))
}

// unroutable reports whether /proc/net/snmp counts a packet that had no route.
func unroutable(snmp string) bool {
	lines := strings.SplitN(snmp, "\n", 3)
	if len(lines) < 2 {
		return false
	}
	i, values := slices.Index(strings.Fields(lines[0]), "OutNoRoutes"), strings.Fields(lines[1])
	return i >= 0 && i < len(values) && values[i] != "0"
}
