//go:build linux

package sandbox

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"gopkg.in/ini.v1"
)

// A packageManager is how one family of systems installs programs.
type packageManager struct {
	systems []string          // as ID or ID_LIKE in os-release
	install string            // the command, without the package
	names   map[string]string // the package of each program that has none of its own name
	lacks   []string          // the programs that its usual repositories do not have
}

var packageManagers = []packageManager{
	{[]string{"debian", "ubuntu"}, "apt-get install", map[string]string{"newuidmap": "uidmap"}, nil},
	{[]string{"fedora", "rhel", "centos"}, "dnf install", map[string]string{"newuidmap": "shadow-utils"}, []string{"mmdebstrap"}},
	{[]string{"arch"}, "pacman -S", map[string]string{"newuidmap": "shadow"}, []string{"mmdebstrap"}},
	{[]string{"suse", "opensuse"}, "zypper install", map[string]string{"newuidmap": "shadow"}, []string{"mmdebstrap"}},
	{[]string{"alpine"}, "apk add", map[string]string{"newuidmap": "shadow-subids"}, []string{"mmdebstrap"}},
}

// HowToInstall says how to get a program on this system.
func HowToInstall(program string) string {
	// The programs on PATH would mislead: Fedora and Arch can have apt too.
	release, _ := os.ReadFile("/etc/os-release") // without it, the advice is general
	return howToInstall(program, release)
}

func howToInstall(program string, osRelease []byte) string {
	var systems []string
	if file, err := ini.Load(osRelease); err == nil {
		systems = strings.Fields(file.Section("").Key("ID").String() + " " + file.Section("").Key("ID_LIKE").String())
	}
	for _, system := range systems {
		for _, m := range packageManagers {
			if slices.Contains(m.systems, system) && !slices.Contains(m.lacks, program) {
				return "sudo " + m.install + " " + cmp.Or(m.names[program], program)
			}
		}
	}
	return "install " + program + " if your system has a package for it"
}
