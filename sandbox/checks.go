//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"lab/internal/hint"
)

// Check is one prerequisite of jails.
type Check struct {
	Name    string
	Problem string // "" if it is met
	Fix     string
}

// Checks tests this machine, for the user who runs it. It needs no [Enter].
func Checks() []Check {
	checks := runtimeChecks()
	if !DefaultImageBuilt() {
		checks = append(checks, imageChecks()...)
	}
	if os.Geteuid() != 0 { // once RootlessKit runs, these have been met
		checks = append(checks, rootlessChecks()...)
	}
	return checks
}

func firstProblem(checks []Check) error {
	for _, c := range checks {
		if c.Problem != "" {
			return hint.With(errors.New(c.Name+" "+c.Problem), "%s", c.Fix)
		}
	}
	return nil
}

func runtimeChecks() []Check {
	kernel := Check{Name: "Linux 5.11 or later", Fix: "upgrade the kernel"}
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name) // it cannot fail with a valid pointer
	release := unix.ByteSliceToString(name.Release[:])
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && major*1000+minor < 5011 {
		kernel.Problem = "is needed, and this is " + release
	}
	return []Check{kernel, program("containerd"), program("runc")}
}

func imageChecks() []Check {
	builder := program("mmdebstrap")
	builder.Fix += ", or name a Debian image or archive with --base-image, such as debian:12"
	return []Check{builder}
}

func rootlessChecks() []Check {
	return []Check{
		program("rootlesskit"),
		program("newuidmap"),
		subordinateIDs("/etc/subuid", "--add-subuids"),
		subordinateIDs("/etc/subgid", "--add-subgids"),
		userNamespaces("/"),
	}
}

func program(name string) Check {
	c := Check{Name: name, Fix: HowToInstall(name)}
	_, onPath := exec.LookPath(name)
	_, inSbin := os.Stat("/usr/sbin/" + name) // an ordinary user's PATH lacks it
	if onPath != nil && inSbin != nil {
		c.Problem = "is not installed"
	}
	return c
}

// subordinateIDs checks that the user has a range of ids for the jail's own users.
func subordinateIDs(file, flag string) Check {
	const needed = 65536
	id := strconv.Itoa(os.Getuid())
	name := id
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	data, _ := os.ReadFile(file)
	have, free := 0, 100000
	for line := range strings.Lines(string(data)) {
		if f := strings.Split(strings.TrimSpace(line), ":"); len(f) == 3 {
			first, _ := strconv.Atoi(f[1])
			count, _ := strconv.Atoi(f[2])
			free = max(free, first+count)
			if f[0] == name || f[0] == id {
				have += count
			}
		}
	}
	c := Check{Name: "subordinate ids in " + file, Fix: fmt.Sprintf("sudo usermod %s %d-%d %s", flag, free, free+needed-1, hint.Quote(name))}
	if have < needed {
		c.Problem = fmt.Sprintf("number %d for %s; the users inside a jail are mapped to %d of them", have, name, needed)
	}
	return c
}

// userNamespaces checks the switches that keep ordinary users from making one.
func userNamespaces(root string) Check {
	setting := func(name string) string {
		data, _ := os.ReadFile(root + "proc/sys/" + name)
		return strings.TrimSpace(string(data))
	}
	c := Check{Name: "user namespaces"}
	_, noProfile := os.Stat(root + "etc/apparmor.d/rootlesskit")
	switch {
	case setting("user/max_user_namespaces") == "0":
		c.Problem, c.Fix = "are switched off", "sudo sysctl -w user.max_user_namespaces=28633"
	case setting("kernel/unprivileged_userns_clone") == "0":
		c.Problem, c.Fix = "are for root only", "sudo sysctl -w kernel.unprivileged_userns_clone=1"
	case setting("kernel/apparmor_restrict_unprivileged_userns") == "1" && noProfile != nil:
		c.Problem = "are restricted by AppArmor, as on Ubuntu since 23.10, to programs whose profile allows them, and RootlessKit has none"
		c.Fix = `echo 'abi <abi/4.0>, profile rootlesskit /usr/bin/rootlesskit flags=(unconfined) { userns, }' | ` +
			`sudo tee /etc/apparmor.d/rootlesskit && sudo apparmor_parser -r /etc/apparmor.d/rootlesskit`
	}
	return c
}
