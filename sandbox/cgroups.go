//go:build linux

package sandbox

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"lab/internal/home"
)

const (
	cgroupRoot  = "/sys/fs/cgroup"
	scopePrefix = "lab-scope-"
	leafGroup   = "lab-controller"
)

// cgroups is where jails' control groups go.
type cgroups struct {
	prefix  string   // what runc is given before a jail's name
	parents []string // the folders in which that makes a group
	whyNot  string   // set if there can be none
}

func unifiedCgroups() bool {
	var fs unix.Statfs_t
	return unix.Statfs(cgroupRoot, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC
}

// ownCgroups maps each hierarchy's name to our group in it. That of cgroup v2 is "".
func ownCgroups() map[string]string {
	data, _ := os.ReadFile("/proc/self/cgroup")
	own := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if f := strings.SplitN(strings.TrimSpace(line), ":", 3); len(f) == 3 {
			own[strings.TrimPrefix(f[1], "name=")] = f[2]
		}
	}
	return own
}

// delegation is the command, if there is one, that gives an ordinary user's
// program a control group to manage.
func delegation() []string {
	if !unifiedCgroups() || exec.Command("systemctl", "--user", "show-environment").Run() != nil {
		return nil
	}
	return []string{"systemd-run", "--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--unit=" + scopePrefix + rand.Text()}
}

// vacateCgroup makes room for jails in a group that is all ours: a delegated
// scope, or a container's. Under cgroup v2 a group that holds processes can have
// no limited children, so they move into a leaf. findCgroups reports a failure.
func vacateCgroup() {
	own := ownCgroups()[""]
	dir := filepath.Join(cgroupRoot, own)
	_, err := os.Stat(filepath.Join(dir, "cgroup.type")) // neither cgroup v1 nor the machine's true root has one
	if err != nil || own != "/" && !strings.HasPrefix(path.Base(own), scopePrefix) {
		return
	}
	pids, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	_ = os.Mkdir(filepath.Join(dir, leafGroup), 0o755)
	for pid := range strings.FieldsSeq(string(pids)) {
		_ = os.WriteFile(filepath.Join(dir, leafGroup, "cgroup.procs"), []byte(pid), 0)
	}
}

// findCgroups puts jails below our own group (v1) or beside it (v2), so that
// they stay within whatever limits lab itself was given.
func findCgroups() cgroups {
	own := ownCgroups()
	if unifiedCgroups() {
		if home.Rootless() && path.Base(own[""]) != leafGroup {
			return cgroups{whyNot: "an ordinary user can set them only within a systemd user session"}
		}
		parent := path.Dir(own[""])
		dir := filepath.Join(cgroupRoot, parent)
		if err := os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+memory +pids"), 0); err != nil {
			return cgroups{whyNot: "the memory and pids controllers are not available to lab"}
		}
		return cgroups{prefix: strings.TrimSuffix(parent, "/") + "/", parents: []string{dir}}
	}
	if home.Rootless() {
		return cgroups{whyNot: "cgroup v1 lets only root set them"}
	}
	var c cgroups
	for hierarchy, group := range own {
		if hierarchy == "" {
			hierarchy = "unified"
		}
		dir := filepath.Join(cgroupRoot, hierarchy, group)
		if _, err := os.Stat(dir); err != nil { // in a container, the mount starts at our group
			dir = filepath.Join(cgroupRoot, hierarchy)
		}
		c.parents = append(c.parents, dir)
	}
	return c
}

// counted reports whether a counter in one of a jail's control files has left zero.
func (c cgroups) counted(jail, file, counter string) bool {
	for _, parent := range c.parents {
		data, _ := os.ReadFile(filepath.Join(parent, jail, file))
		for line := range strings.Lines(string(data)) {
			if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); name == counter {
				return value != "0"
			}
		}
	}
	return false
}
