//go:build linux

package lab

import (
	"cmp"
	"os"
	"regexp"
	"runtime"

	"golang.org/x/sys/unix"

	"lab/internal/home"
	"lab/lab/record"
)

func describeHost() record.Host {
	var memory unix.Sysinfo_t
	_ = unix.Sysinfo(&memory) // it cannot fail with a valid pointer
	return record.Host{
		OS:   cmp.Or(setting("/etc/os-release", `PRETTY_NAME="?([^"\n]+)`), runtime.GOOS),
		Arch: runtime.GOARCH, Cores: runtime.NumCPU(), Rootless: home.Rootless(),
		CPU:         cmp.Or(setting("/proc/cpuinfo", `(?:model name|Model)\s*: (.+)`), "unknown"),
		MemoryBytes: int64(memory.Totalram) * int64(memory.Unit),
	}
}

// setting returns the first group of the first line in file that matches.
func setting(file, pattern string) string {
	data, _ := os.ReadFile(file)
	if match := regexp.MustCompile(`(?m)^` + pattern).FindSubmatch(data); match != nil {
		return string(match[1])
	}
	return ""
}
