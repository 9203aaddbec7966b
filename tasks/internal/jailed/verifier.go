//go:build linux

package jailed

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/internal/runner"
)

// A Candidate is an answer as a verifier gets it.
type Candidate struct {
	Scratch *sandbox.Disk
	Work    string        // a copy of the stored work, on scratch
	Running *sandbox.Jail // the answer's own jail, if it has left processes running
}

// Grading is what one run of a verifier says. Its Trap is still the name of a wrong answer.
type Grading struct {
	record.Verdict
	Log   string
	Tests map[string]runner.Status // if the task names its tests

	// Suspect is set on a fail that might be no fault of the answer's. The agent's
	// code can bring that about, so it counts only if a control confirms it.
	Suspect bool
	// Broken says why the verifier cannot work. It is believed only of the control.
	Broken string
}

// OpenToAll makes a folder to which any user of a jail can write.
func OpenToAll(parent, name string) error {
	dir := filepath.Join(parent, name)
	return errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o777))
}

// ReadSmall reads a regular file from a folder that an ended jail wrote to.
func ReadSmall(dir, name string) ([]byte, error) {
	info, err := os.Lstat(filepath.Join(dir, name))
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > 1<<20 {
		return nil, fmt.Errorf("%s is not a small file", name)
	}
	return os.ReadFile(filepath.Join(dir, name))
}

// A verifier that downloads its tools fails every answer. The kernel's counters
// show that it tried to go online, even if it said nothing of it.

const fileCounters = ".lab-network"

// NeedsNetwork is why such a verifier is broken.
const NeedsNetwork = "the verifier needs the network, whatever the answer, and is given none"

// Counted is a shell script that runs a program, and then saves the counters in the jail's folder dir.
func Counted(program, dir string) string {
	return fmt.Sprintf("%s; status=$?; cat /proc/net/snmp >%s/%s; exit $status", program, dir, fileCounters)
}

// CountLookUps points a jail's resolver at an address that no route leads to, so
// that a look-up fails at once, and is counted.
func CountLookUps(upper string) error {
	etc := filepath.Join(upper, "etc")
	return errors.Join(
		os.MkdirAll(etc, 0o755),
		os.WriteFile(filepath.Join(etc, "hosts"), []byte("127.0.0.1 localhost\n::1 localhost\n"), 0o644),
		os.WriteFile(filepath.Join(etc, "resolv.conf"), []byte("nameserver 192.0.2.53\n"), 0o644))
}

// TriedNetwork reads the counters that were saved in dir. A jail that was cut short has saved none.
func TriedNetwork(dir string) bool {
	snmp, err := ReadSmall(dir, fileCounters)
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
