//go:build linux

package tasks

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/tools/txtar"

	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/internal/jailed"
)

// shared is opened on first use, so that tests without jails, and fuzzing, need no containerd.
var (
	opened *sandbox.Sandbox
	shared = sync.OnceValue(func() *sandbox.Sandbox {
		var err error
		if opened, err = sandbox.Open(context.Background(), sandbox.Options{Log: os.Stderr}); err != nil {
			panic(err)
		}
		return opened
	})
)

func TestMain(m *testing.M) {
	if !strings.Contains(fmt.Sprint(os.Args), "-test.fuzzworker") { // its pipes would not survive Enter
		sandbox.Enter()
	}
	m.Run()
	if opened != nil {
		opened.Close()
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// folder writes a txtar archive as a folder named demo, without run bits.
func folder(t testing.TB, archive string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "demo")
	must(t, os.Mkdir(dir, 0o755))
	for _, f := range txtar.Parse([]byte(archive)).Files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, f.Name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, f.Name), f.Data, 0o644))
	}
	return dir
}

func loaded(t testing.TB, name string) *Task {
	t.Helper()
	all, err := Load([]string{name})
	must(t, err)
	if len(all) != 1 {
		t.Fatalf("%s is %d tasks", name, len(all))
	}
	return all[0]
}

func prepared(t testing.TB, name string) *Task {
	t.Helper()
	task := loaded(t, name)
	must(t, task.Prepare(t.Context(), shared()))
	return task
}

// acted is a trial in which a script has played the agent. If solve is set, the solution ran first.
func acted(t testing.TB, task *Task, solve bool, script string) (disk *sandbox.Disk, output string) {
	t.Helper()
	disk, err := sandbox.NewDisk(1 << 30)
	must(t, err)
	t.Cleanup(func() { disk.Close() })
	spec, err := task.Stage(disk, solve)
	must(t, err)
	if solve {
		script = task.RehearsalCommand() + "\n" + script
	}
	if script == "" {
		return disk, ""
	}
	spec.Args = []string{"bash", "-ec", script}
	ran, err := jailed.Run(t.Context(), shared(), spec, 5*time.Minute)
	must(t, err)
	if ran.Running != nil {
		ran.Running.Close()
	}
	if ran.Failed() {
		t.Fatalf("the script %s\n%s", ran.Describe(), ran.Log)
	}
	return disk, ran.Log
}

// graded returns the verdict on what a script left, and the trial's folder.
func graded(t testing.TB, task *Task, solve bool, script string) (record.Verdict, string) {
	t.Helper()
	disk, _ := acted(t, task, solve, script)
	dir := t.TempDir()
	v, err := task.GradeBeside(t.Context(), shared(), disk, dir, nil)
	must(t, err)
	return v, dir
}

// gradingError returns why what a script left could not be graded.
func gradingError(t *testing.T, task *Task, script string) error {
	t.Helper()
	disk, _ := acted(t, task, false, script)
	v, err := task.GradeBeside(t.Context(), shared(), disk, t.TempDir(), nil)
	if err == nil {
		t.Fatalf("got the verdict %+v, want an error", v)
	}
	return err
}

func wantPass(t testing.TB, v record.Verdict) {
	t.Helper()
	if !v.Passed {
		t.Errorf("failed: %s", v.Reason)
	}
}

func wantFail(t testing.TB, v record.Verdict, reason string) {
	t.Helper()
	if v.Passed || !strings.Contains(v.Reason, reason) {
		t.Errorf("got %+v, want a fail with %q", v, reason)
	}
}

func wantText(t testing.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q is not in:\n%v", part, got)
		}
	}
}

func readFile(t testing.TB, elem ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(elem...))
	must(t, err)
	return string(data)
}
