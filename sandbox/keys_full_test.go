//go:build linux && full

package sandbox

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// oldHost leaves only Debian 11's keys where apt and mmdebstrap look, and then runs its arguments.
const oldHost = `set -e
cat /usr/share/keyrings/debian-archive-bullseye-*.gpg >"$LAB_CACHE/old.gpg"
for folder in /usr/share/keyrings /etc/apt/trusted.gpg.d; do
  mount -t tmpfs none $folder
  cp "$LAB_CACHE/old.gpg" $folder/debian-archive-keyring.gpg
done
exec "$@"
`

func TestImageBuildsOnAHostWithOldKeys(t *testing.T) {
	const inside = "LAB_TEST_OLD_KEYS"
	if os.Getenv(inside) == "" {
		cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-c", oldHost, "sh", os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), inside+"=1", "LAB_CACHE="+t.TempDir())
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "Building the jail's image") {
			t.Fatalf("%v:\n%s", err, out)
		}
		return
	}
	// TestMain has built the image, in the empty cache.
	if _, err := os.Stat(filepath.Join(debian.Dir, "usr/bin/git")); err != nil {
		t.Error(err)
	}
	// If lab carries the old keys too, the archive's signature must be refused.
	debianKeys = must(os.ReadFile("/usr/share/keyrings/debian-archive-keyring.gpg"))
	if err := shared.bootstrapDebian(t.Context(), t.TempDir()); err == nil || !strings.Contains(err.Error(), "is not signed") {
		t.Errorf("with no key that signs the archive: %v", err)
	}
}
