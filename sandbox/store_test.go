//go:build linux

package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestCachedKeepsOnlyWholeBuilds(t *testing.T) {
	t.Setenv("LAB_CACHE", t.TempDir())
	broken := errors.New("broken")
	_, err := shared.Cached(t.Context(), "things", "a", func(dir string) error {
		return errors.Join(os.WriteFile(dir+"/half", nil, 0o644), broken)
	})
	if _, ok := Lookup("things", "a"); ok || !errors.Is(err, broken) {
		t.Fatalf("after a failed build: found %v, error %v", ok, err)
	}
	var builds atomic.Int32
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() {
			dir, err := shared.Cached(t.Context(), "things", "a", func(dir string) error {
				builds.Add(1)
				if _, err := Sweep(); err != nil { // it must leave a running build alone
					return err
				}
				return os.WriteFile(dir+"/whole", nil, 0o644)
			})
			if files, _ := os.ReadDir(dir); err != nil || len(files) != 1 || files[0].Name() != "whole" {
				t.Errorf("files %v, error %v", files, err)
			}
		})
	}
	all.Wait()
	if builds.Load() != 1 {
		t.Errorf("built %d times", builds.Load())
	}
}

func TestSweepTakesOnlyWhatIsDeadAndOurs(t *testing.T) {
	t.Setenv("LAB_CACHE", t.TempDir())
	groups := t.TempDir()
	live, err1 := newLease([]string{groups})
	dead, err2 := newLease([]string{groups})
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	dead.lock.Close() // as the kernel does when a process is killed
	stays := map[string]bool{
		live.dir: true, filepath.Join(groups, live.name+"-1"): true, filepath.Join(groups, "other"): true, entryDir("things", "a"): true,
		dead.dir: false, filepath.Join(groups, dead.name+"-1"): false, entryDir("things", "b") + partialSuffix: false,
	}
	for dir := range stays {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if n, err := Sweep(); n != 2 || err != nil {
		t.Errorf("swept %d, error %v", n, err)
	}
	if err := Purge(); err == nil {
		t.Error("the cache was purged under a live process")
	}
	for dir, want := range stays {
		if _, err := os.Stat(dir); (err == nil) != want {
			t.Errorf("%s: exists = %v, want %v", dir, err == nil, want)
		}
	}
	if err := errors.Join(live.release(), Purge()); err != nil {
		t.Fatal(err)
	}
	if _, ok := Lookup("things", "a"); ok {
		t.Error("an entry survived the purge")
	}
}

func TestChecksExplainRootlessProblems(t *testing.T) {
	root := t.TempDir() + "/"
	write := func(name, text string) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(root+name), 0o755), os.WriteFile(root+name, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	write("subuid", "someone-else:100000:65536\n")
	if c := subordinateIDs(root+"subuid", "--add-subuids"); c.Problem == "" || !strings.Contains(c.Fix, "--add-subuids 165536-231071") {
		t.Errorf("without ids: %+v", c)
	}
	write("subuid", "0:100000:65536\n")
	if c := subordinateIDs(root+"subuid", "--add-subuids"); c.Problem != "" {
		t.Errorf("with ids: %+v", c)
	}
	write("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n")
	if c := userNamespaces(root); !strings.Contains(c.Problem, "AppArmor") {
		t.Errorf("on Ubuntu: %+v", c)
	}
	write("etc/apparmor.d/rootlesskit", "")
	if c := userNamespaces(root); c.Problem != "" {
		t.Errorf("with a profile: %+v", c)
	}
}
