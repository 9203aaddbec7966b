//go:build linux

package tree

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// An overlay's upper folder marks a folder that hides the one below it with an
// extended attribute: a trusted one when root mounted it, and a user one
// otherwise. Both are restored, so that either kind of lab can grade again.
const (
	trustedOpaque = "trusted.overlay.opaque"
	userOpaque    = "user.overlay.opaque"
	opaqueRecord  = "LAB.opaque" // in an archive
)

func isOpaque(dir string) bool {
	var value [1]byte
	for _, name := range []string{trustedOpaque, userOpaque} {
		if _, err := unix.Lgetxattr(dir, name, value[:]); err == nil && value[0] == 'y' {
			return true
		}
	}
	return false
}

func setOpaque(dir *os.File) error {
	trusted := unix.Fsetxattr(int(dir.Fd()), trustedOpaque, []byte("y"), 0)
	user := unix.Fsetxattr(int(dir.Fd()), userOpaque, []byte("y"), 0)
	if trusted != nil && user != nil {
		return fmt.Errorf("marking %s for overlayfs: %w", dir.Name(), user)
	}
	return nil
}

// whiteout marks name as deleted from the layers below.
func whiteout(root *os.Root, name string) error { return makeNode(root, name, unix.S_IFCHR) }

func makeNode(root *os.Root, name string, kind uint32) error {
	parent, err := root.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer parent.Close()
	return unix.Mknodat(int(parent.Fd()), filepath.Base(name), kind, 0)
}
