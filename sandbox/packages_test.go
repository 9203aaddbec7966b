//go:build linux

package sandbox

import "testing"

func TestFixNamesTheHostsPackageManager(t *testing.T) {
	for _, c := range []struct{ release, program, want string }{
		{"ID=ubuntu\nID_LIKE=debian\n", "newuidmap", "sudo apt-get install uidmap"},
		{"ID=debian\n", "mmdebstrap", "sudo apt-get install mmdebstrap"},
		{"NAME=\"Fedora Linux\"\nID=fedora\n", "runc", "sudo dnf install runc"},
		{"ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n", "newuidmap", "sudo dnf install shadow-utils"},
		{"ID=manjaro\nID_LIKE=arch\n", "newuidmap", "sudo pacman -S shadow"},
		{"# openSUSE\nID=\"opensuse-tumbleweed\"\nID_LIKE=\"opensuse suse\"\n", "buildah", "sudo zypper install buildah"},
		{"ID=alpine\n", "containerd", "sudo apk add containerd"},
		{"ID=arch\n", "mmdebstrap", "install mmdebstrap if your system has a package for it"},
		{"", "runc", "install runc if your system has a package for it"},
	} {
		if got := howToInstall(c.program, []byte(c.release)); got != c.want {
			t.Errorf("%q: got %q, want %q", c.release, got, c.want)
		}
	}
}
