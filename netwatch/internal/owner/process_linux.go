package owner

import (
	"bytes"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxDescriptors = 20_000 // searched for one socket
	maxDepth       = 32
	maxCommand     = 8 << 10
	tick           = 10 * time.Millisecond // USER_HZ is 100 on every architecture that lab runs on
)

// processes reads the processes of one network namespace from /proc.
type processes struct {
	namespace unix.Stat_t
	members   []int
	newest    string // the last pid given out when members was listed
}

// holder returns the one program that has the socket open.
func (p *processes) holder(inode uint64) Lineage {
	if inode == 0 {
		return nil
	}
	link := "socket:[" + strconv.FormatUint(inode, 10) + "]"
	load := strings.Fields(string(readProc("/proc/loadavg", 128)))
	newest := strings.Join(load[min(4, len(load)):], "")
	var holders []int
	if newest == p.newest {
		holders = holding(p.members, link)
	}
	if len(holders) == 0 { // a process can also join the namespace without being new
		p.newest, p.members = newest, slices.DeleteFunc(numbered("/proc", -1), func(pid int) bool { return !p.inside(pid) })
		holders = holding(p.members, link)
	}

	// Forks share a socket, and are one program until one of them runs another.
	var found Lineage
	for _, pid := range holders {
		switch lineage := p.lineage(pid); {
		case len(lineage) == 0, found != nil && !slices.Equal(found[0].Command, lineage[0].Command):
			return nil
		case found == nil, len(lineage) < len(found):
			found = lineage
		}
	}
	// If it has run another program since, its sockets were closed with the old one.
	if found == nil || len(holding([]int{found[0].PID}, link)) == 0 {
		return nil
	}
	return found
}

func (p *processes) inside(pid int) bool {
	var ns unix.Stat_t
	return unix.Stat(procPath(pid, "ns/net"), &ns) == nil && ns.Ino == p.namespace.Ino && ns.Dev == p.namespace.Dev
}

// holding returns those of pids that have a descriptor for link, or none if there are too many to search.
func holding(pids []int, link string) []int {
	var holders []int
	buf, left := make([]byte, 64), maxDescriptors
	for _, pid := range pids {
		dir := procPath(pid, "fd/")
		fds := numbered(dir, left)
		if left -= len(fds); left <= 0 {
			return nil
		}
		for _, fd := range slices.Backward(fds) {
			if n, err := unix.Readlink(dir+strconv.Itoa(fd), buf); err == nil && string(buf[:n]) == link {
				holders = append(holders, pid)
				break
			}
		}
	}
	return holders
}

// isInit matches the status of the first process of a PID namespace below ours.
var isInit = regexp.MustCompile(`(?m)^NSpid:\t.*\t1$`)

func (p *processes) lineage(pid int) Lineage {
	var uptime unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return nil
	}
	boot := time.Now().Add(-time.Duration(uptime.Nano()))
	var lineage Lineage
	for len(lineage) < maxDepth && p.inside(pid) {
		name, fields := stat(procPath(pid, "stat"))
		if len(fields) < 20 {
			return lineage
		}
		parent, _ := strconv.Atoi(fields[1])
		ticks, _ := strconv.ParseInt(fields[19], 10, 64)
		process := Process{PID: pid, Started: boot.Add(time.Duration(ticks) * tick)}
		process.Name = name
		if command := bytes.TrimRight(readProc(procPath(pid, "cmdline"), maxCommand), "\x00"); len(command) > 0 {
			process.Command = strings.Split(string(command), "\x00")
			process.Name = programName(process.Command[0])
		}
		if n := len(lineage); n > 0 && process.Started.After(lineage[n-1].Started) {
			return lineage // the parent has gone, and its pid is another's
		}
		lineage, pid = append(lineage, process), parent
	}
	if n := len(lineage); n > 1 && isInit.Match(readProc(procPath(lineage[n-1].PID, "status"), 4096)) {
		return lineage[:n-1]
	}
	return lineage
}

// programName is better than the kernel's name for a process, which is cut at
// 15 bytes and often a thread's. A title such as "npm install x" gives "npm".
func programName(arg0 string) string {
	if !path.IsAbs(arg0) {
		arg0, _, _ = strings.Cut(arg0, " ")
	}
	name := path.Base(arg0)
	return name[:min(len(name), 64)]
}

// Busy reports whether the process is computing, or waiting for a processor or
// a disk, and so may yet speak without having been spoken to.
func (l Lineage) Busy() bool {
	if len(l) == 0 {
		return false
	}
	return slices.ContainsFunc(numbered(procPath(l[0].PID, "task"), 256), func(thread int) bool {
		_, fields := stat(procPath(l[0].PID, "task/"+strconv.Itoa(thread)+"/stat"))
		return len(fields) > 0 && (fields[0] == "R" || fields[0] == "D")
	})
}

// stat returns a process's name, which may hold anything, and the fields after it.
func stat(file string) (name string, fields []string) {
	line := string(readProc(file, 1024))
	from, to := strings.IndexByte(line, '('), strings.LastIndexByte(line, ')')
	if from < 0 || to < from {
		return "", nil
	}
	return line[from+1 : to], strings.Fields(line[to+1:])
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// readProc returns the start of a file, or nothing if its process has gone.
func readProc(file string, limit int) []byte {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	buf := make([]byte, limit)
	n, _ := unix.Read(fd, buf)
	return buf[:max(n, 0)]
}

// numbered lists the entries of dir whose names are numbers, among the first limit.
func numbered(dir string, limit int) []int {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(limit)
	numbers := make([]int, 0, len(names))
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
