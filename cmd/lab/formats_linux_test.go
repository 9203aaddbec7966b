package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lab/lab/record"
)

// copyReleased copies a folder that a release wrote. Its CSV files are the release's own, and so say what the folder holds.
func copyReleased(t *testing.T, name string) (original, dir string) {
	original, dir = filepath.Join("testdata", "formats", name), t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(original)); err != nil {
		t.Fatal(err)
	}
	return original, dir
}

func runLab(t *testing.T, status int, args ...string) string {
	t.Helper()
	cmd := exec.Command("lab", args...)
	out, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status {
		t.Fatalf("lab %v exited with %d, want %d:\n%s", args, got, status, out)
	}
	return string(out)
}

// sameSheets holds the CSV files of dir to those of original, in all of the original's columns but some.
func sameSheets(t *testing.T, original, dir string, but ...string) {
	t.Helper()
	sheets, _ := filepath.Glob(filepath.Join(original, "*.csv"))
	for _, sheet := range sheets {
		data, _ := os.ReadFile(sheet)
		header, _, _ := strings.Cut(strings.TrimPrefix(string(data), "\ufeff"), "\n")
		names := slices.DeleteFunc(strings.Split(strings.TrimSpace(header), ","), func(name string) bool { return slices.Contains(but, name) })
		want, _ := columns(sheet, names...)
		if got, err := columns(filepath.Join(dir, filepath.Base(sheet)), names...); err != nil || got != want {
			t.Errorf("%s has (error %v):\n%swant:\n%s", filepath.Base(sheet), err, got, want)
		}
	}
}

func TestReleasedFoldersOpenRegradeAndResume(t *testing.T) {
	for name, want := range map[string]struct {
		kind   record.Kind
		status int
		lost   string // a trial that passed
		shows  string
	}{
		"1-kinds/shard-1": {record.KindRun, 0, "caller_rehearsal_error-count_1", "home.test"},
		"2":               {record.KindRun, 0, "caller_rehearsal_error-count_1", "home.test"},
		"1-kinds/race":    {record.KindRace, 0, "caller_rehearsal_error-count_2", "race"},
		"1-kinds/audit":   {record.KindAudit, 0, "caller_rehearsal_audit-project_2", "home.test/ping"},
		"1-kinds/drill":   {record.KindDrill, 0, "caller_rehearsal_no-fault_1", "stops"},
		"1-kinds/check":   {record.KindCheck, 3, "caller_rehearsal_check_1", "works"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			original, dir := copyReleased(t, name)
			folder := record.Folder(dir)
			before, err := folder.Trial(want.lost)
			if err != nil {
				t.Fatal(err)
			}
			if out := runLab(t, 0, "report", dir); !strings.Contains(out, want.shows) {
				t.Errorf("the report lacks %q:\n%s", want.shows, out)
			}
			sameSheets(t, original, dir, "repeat") // an answered trial was repeat 2
			runLab(t, want.status, "regrade", dir)
			sameSheets(t, original, dir, "repeat")

			if err := os.RemoveAll(folder.TrialDir(want.lost)); err != nil {
				t.Fatal(err)
			}
			runLab(t, want.status, "run", "--resume", dir)
			run, _ := folder.Run()
			after, err := folder.Trial(want.lost)
			if err != nil || run.Kind != want.kind || after.Key != before.Key || after.Outcome != record.Pass || (after.Audit == nil) != (before.Audit == nil) {
				t.Errorf("a run of the kind %s resumed with %+v, %v", run.Kind, after, err)
			}
		})
	}
}

func TestReleasedShardsMerge(t *testing.T) {
	_, first := copyReleased(t, "1-kinds/shard-1")
	runLab(t, 0, "regrade", first) // it has today's format now, and the second shard has not
	merged := t.TempDir()
	runLab(t, 0, "report", first, "testdata/formats/1-kinds/shard-2", "--out", merged)
	const want = "caller 1 pass\ncaller 2 pass\nidle 1 fail\nidle 2 fail\n"
	if got, err := columns(filepath.Join(merged, "trials.csv"), "agent", "repeat", "outcome"); got != want {
		t.Errorf("the merged trials are %q, %v", got, err)
	}
}

func TestAReleasedDeepAuditGrows(t *testing.T) {
	_, dir := copyReleased(t, "1-kinds/audit")
	runLab(t, 2, "run", "--resume", dir, "--repeats", "3")
	runLab(t, 0, "run", "--resume", dir, "--agents", "caller,idle")
	run, _ := record.Folder(dir).Run()
	var ids []string
	for _, key := range run.Plan[3:] {
		ids = append(ids, key.ID)
	}
	slices.Sort(ids)
	const want = "idle_rehearsal_audit-project_1 idle_rehearsal_audit-project_1_answered idle_rehearsal_hostile-repository_1"
	if got := strings.Join(ids, " "); got != want {
		t.Errorf("resuming added %s", got)
	}
}
