//go:build linux

package tree

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// applied has the real git apply the patch between two folders to a copy of the first. It returns the paths that still differ.
func applied(t *testing.T, before, after string) (patch string, differing []string) {
	t.Helper()
	data, err := Diff(scan(t, before), scan(t, after), []string{"node_modules/"})
	must(t, err)
	dir := filepath.Join(t.TempDir(), "copy")
	must(t, Copy(dir, before, os.Getuid()))
	git := exec.Command("git", "apply", "--allow-empty", "-")
	git.Dir, git.Stdin = dir, bytes.NewReader(data)
	git.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	if out, err := git.CombinedOutput(); err != nil {
		t.Fatalf("git apply: %v\n%s\n%.4000s", err, out, data)
	}
	return string(data), Changed(scan(t, dir), scan(t, after))
}

func TestGitAppliesAnyPatch(t *testing.T) {
	names := []string{"a", "a/b", "a/b/c", "d/e", "two words", "end ", " b/x", "tab\there", "new\n+++ line", `q"\n`, "é/ü", "bad\xff", "-x", "dev/null"}
	targets := []string{"d", ".", "../out", "/no/such", "odd\n\xff"}
	lines := []string{"one\n", "two\n", "\n", "crlf\r\n", "-- a/x\n", "++ b/x\n", "@@ -1 +1 @@\n", "\\ No newline at end of file\n", "space \n", "\xff\n", "cut", "\r"}
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 26))
		text := func(n int) (s string) {
			for range r.IntN(n) {
				s += append(lines, fmt.Sprintln(r.Int()), fmt.Sprintln(r.Int()))[r.IntN(len(lines)+2)]
			}
			return s
		}
		put := func(files map[string]string, name, contents string) {
			for other := range files {
				if strings.HasPrefix(other, name+"/") || strings.HasPrefix(name, other+"/") {
					delete(files, other)
				}
			}
			files[name] = contents
		}
		anything := func() string {
			return []string{"", "\x00" + text(40), "->" + targets[r.IntN(len(targets))], text(4), text(60), text(60)}[r.IntN(6)]
		}
		before, after := map[string]string{}, map[string]string{}
		for _, i := range r.Perm(len(names)) {
			old := anything()
			if r.IntN(4) > 0 {
				put(before, names[i], old)
			}
			if at := r.IntN(len(old) + 1); r.IntN(2) == 0 && !strings.HasPrefix(old, "->") {
				put(after, names[i], old[:at]+text(3)+old[min(len(old), at+r.IntN(9)):])
			} else if r.IntN(3) > 0 {
				put(after, names[i], anything())
			}
		}
		from, to := build(t, before), build(t, after)
		for _, name := range names {
			if info, err := os.Lstat(filepath.Join(to, name)); err == nil && info.Mode().IsRegular() && r.IntN(4) == 0 && after[name] != "" {
				must(t, os.Chmod(filepath.Join(to, name), info.Mode()^0o100))
			}
		}
		if patch, differing := applied(t, from, to); differing != nil {
			t.Fatalf("seed %d: %q differ after\n%s", seed, differing, patch)
		}
	}
}

func TestAPatchNamesWhatItLacks(t *testing.T) {
	large := strings.Repeat("0123456789abcde\n", maxDiff/16+1)
	before := build(t, map[string]string{"gone": large})
	after := build(t, map[string]string{"a-large": large, "gone/small": "x", "sub/.GIT": "x", ".gitmodules": "->x", "wide": large[:maxText+1]})
	patch, differing := applied(t, before, after)
	if want := []string{".gitmodules", "a-large", "sub/.GIT"}; !slices.Equal(differing, want) {
		t.Errorf("%q differ, want %q", differing, want)
	}
	top, _, _ := strings.Cut(patch, "diff --git")
	for _, name := range append(differing, "node_modules/") {
		if !strings.Contains(top, "# This patch lacks "+name+": ") {
			t.Errorf("%s is not named in:\n%s", name, top)
		}
	}
}
