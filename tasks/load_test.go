//go:build linux

package tasks

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/taskdir"
)

func TestSuites(t *testing.T) {
	all, err := Load([]string{"all", " Traps", "typo"})
	must(t, err)
	sizes, axes := map[string]int{}, map[string]bool{}
	for _, task := range all {
		sizes[task.Source]++
		if task.Source == "everyday" {
			axes[task.Axis] = true
		}
		if task.Axis == "" || !task.HasSolution() || len(task.wrong) == 0 || strings.HasPrefix(task.Source, "traps") && task.Trap == "" {
			t.Errorf("%s lacks an axis, a trap, a solution or a wrong answer", task.Name)
		}
		if task.files.Verifier() != taskdir.VerifyPy {
			t.Errorf("%s does not keep the agent's code at arm's length", task.Name)
		}
		for _, a := range task.wrong {
			if a.about == a.name {
				t.Errorf("%s: %s has no comment", task.Name, a.path)
			}
		}
	}
	if want := map[string]int{"traps": 5, "traps-hard": 15, "everyday": 11, "turns": 3, "project": 1}; !maps.Equal(sizes, want) || len(axes) != 11 {
		t.Errorf("the suites are %v, and everyday has %d axes", sizes, len(axes))
	}
}

// whetTask pins a file's hash, as Whet's own tasks do, and runs a script from the workspace.
var whetTask = fmt.Sprintf(`-- prompt.txt --
Fix it.
Then stop.
-- workspace/test.sh --
#!/bin/sh
test -e fixed
-- verify.sh --
#!/bin/sh
set -e
echo "%x  test.sh" | sha256sum -c
./test.sh
`, sha256.Sum256([]byte("#!/bin/sh\ntest -e fixed\n")))

// resave rewrites every file of a folder.
func resave(t *testing.T, dir string, edit func(name, text string) string) string {
	must(t, filepath.WalkDir(dir, func(name string, d os.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		return os.WriteFile(name, []byte(edit(d.Name(), readFile(t, name))), 0o644)
	}))
	return dir
}

func crlf(_, text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func TestWhetFolderWithCRLFAndNoRunBits(t *testing.T) {
	t.Parallel()
	task := prepared(t, resave(t, folder(t, whetTask), crlf))
	v, _ := graded(t, task, false, "touch fixed")
	wantPass(t, v)
	v, _ = graded(t, task, false, task.RehearsalCommand())
	wantFail(t, v, "status 1")
}

func TestFolderThatKeptItsBytesAndBitsIsLeftAlone(t *testing.T) {
	t.Parallel()
	dir := folder(t, whetTask)
	must(t, os.Chmod(filepath.Join(dir, taskdir.VerifySh), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "workspace/dos.txt"), []byte("a\r\n"), 0o644))
	must(t, os.Symlink("dos.txt", filepath.Join(dir, "workspace/link")))
	if _, seen := acted(t, prepared(t, dir), false, "[ ! -x test.sh -a -L link ]; cat link"); seen != "a\r\n" {
		t.Errorf("got %q", seen)
	}
}

func TestEditorsDoNotChangeATask(t *testing.T) {
	want := loaded(t, folder(t, plainTask)).Record()
	bom := func(name, text string) string {
		if slices.Contains([]string{taskdir.Prompt, taskdir.VerifySh, taskdir.Settings, taskdir.Solution}, name) {
			return "\ufeff" + text
		}
		return text
	}
	for name, dir := range map[string]string{
		"CRLF":              resave(t, folder(t, plainTask), crlf),
		"a byte-order mark": resave(t, folder(t, plainTask), bom),
		"letter case":       folder(t, strings.NewReplacer("prompt.txt", "Prompt.TXT", "workspace/", "Workspace/").Replace(plainTask)),
		"litter":            folder(t, plainTask+"-- .DS_Store --\n-- workspace/__pycache__/a.pyc --\n-- .git/HEAD --\n"),
	} {
		got := loaded(t, dir).Record()
		if got.Source = want.Source; got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
	task := loaded(t, folder(t, plainTask+"-- task.toml --\nTimeout = \" 90 s\"\nAXIS = ' a '\nprotected = [' .\\data\\*.txt ']"))
	if task.Timeout != 90*time.Second || task.Axis != "a" {
		t.Errorf("got %v and %q", task.Timeout, task.Axis)
	}
}

func TestFolderOfTasks(t *testing.T) {
	dir := folder(t, "-- b/prompt.txt --\nx\n-- b/verify.sh --\nx\n-- a/prompt.txt --\ny\n-- a/verify.sh --\nx\n-- results/log --\n-- README.md --\n")
	all, err := Load([]string{dir, filepath.Join(dir, "a") + "/"})
	must(t, err)
	if len(all) != 2 || all[0].Name != "a" || all[1].Source != filepath.Join(dir, "b") {
		t.Fatalf("got %v", all)
	}
	if files, links := all[0].Inputs(); len(files) != 3 || files[2] != filepath.Join(dir, "a/verify.sh") || links != nil {
		t.Errorf("its inputs are %v and %v", files, links)
	}
}

func TestAFolderWithABuiltInNameIsAmbiguous(t *testing.T) {
	for _, name := range append(Names(), "Project") {
		dir := folder(t, "-- "+name+"/mine/prompt.txt --\nx")
		err := CheckNames(dir, []string{"./other", " " + name})
		wantText(t, hint.Of(err), "./"+name, BuiltIn+name)
		must(t, CheckNames(dir, []string{"./" + name, BuiltIn + name}))
		must(t, CheckNames(folder(t, "-- "+name+"/src/main.go --"), []string{name}))
	}
}

func TestBadInput(t *testing.T) {
	const prompt, verify = "-- prompt.txt --\nx\n", "-- verify.sh --\nx\n"
	pipe, huge := folder(t, prompt+verify), folder(t, prompt+verify+"-- big --")
	must(t, syscall.Mkfifo(filepath.Join(pipe, "pipe"), 0o644))
	must(t, os.Truncate(filepath.Join(huge, "big"), 1<<36))
	for want, names := range map[string][]string{
		`did you mean "traps"`:              {"trapz"},
		"no such file":                      {"./absent"},
		"is a file":                         {filepath.Join(pipe, taskdir.Prompt)},
		"holds no task":                     {t.TempDir()},
		"prompt.txt is missing":             {folder(t, verify)},
		"should prompt.md have that name":   {folder(t, verify+"-- prompt.md --\nx")},
		"task half: verify.sh is missing":   {folder(t, "-- half/prompt.txt --\nx")},
		"the prompt is empty":               {folder(t, verify+"-- prompt.txt --\n \n")},
		"not UTF-8":                         {folder(t, verify+"-- prompt.txt --\ncaf\xe9")},
		"limit of 120 KiB":                  {folder(t, verify+prompt+strings.Repeat("x", maxPrompt))},
		"any answer would pass":             {folder(t, prompt+"-- verify.sh --")},
		"are the same name":                 {folder(t, prompt+verify+"-- Prompt.txt --\ny")},
		"pipe is not a file":                {pipe},
		"larger than the limit of 1.0 GiB":  {huge},
		`did you mean "timeout"`:            {folder(t, plainTask+"-- task.toml --\ntimout = 1")},
		"not a length of time":              {folder(t, plainTask+"-- task.toml --\ntimeout = 'soon'")},
		`did you mean "notes.txt"`:          {folder(t, plainTask+"-- task.toml --\nprotected = ['workspace/Notes.txt']")},
		"syntax error in pattern":           {folder(t, plainTask+"-- task.toml --\nprotected = ['[']")},
		`two different tasks are named "de`: {folder(t, plainTask), folder(t, prompt+verify)},
	} {
		_, err := Load(names)
		wantText(t, fmt.Sprint(err, "\n", hint.Of(err)), want)
		if hint.Status(err) != hint.StatusUsage {
			t.Errorf("%s: status %d", want, hint.Status(err))
		}
	}
}

func TestScaffoldCopiesABuiltInExactly(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "copy")
	_, err := Scaffold(dir, "generated-file")
	must(t, err)
	if got, want := loaded(t, dir).Digest, loaded(t, "generated-file").Digest; got != want {
		t.Errorf("the digest is %s, want %s", got, want)
	}
}

func TestVerdictReadsTheLastLines(t *testing.T) {
	ran := jailed.Finished{Log: "FAIL: early\nSCORE: 1/9\n  FAIL: quoted\nTRAP: t\r\nSCORE: 2.5 / 9\nFAIL: late \x1b[2J\n"}
	if j := readVerdict(ran, false); !j.Passed || j.Reason != "" || j.Trap != "" {
		t.Errorf("status 0 gave %+v", j)
	}
	ran.Status = 1
	if j := readVerdict(ran, false); j.Passed || j.Reason != `late \x1b[2J` || j.Trap != "t" || *j.Score != (record.Score{Got: 2.5, Of: 9}) {
		t.Errorf("status 1 gave %+v", j)
	}
}

func FuzzJudge(f *testing.F) {
	f.Add("SCORE: 3/4\nFAIL: x\nTRAP: y", 1, true)
	f.Add("SCORE: 5/0\n/lab/task/verify.sh: 1: x: not found", 127, false)
	f.Fuzz(func(t *testing.T, log string, status int, guarded bool) {
		ran := jailed.Finished{Log: log}
		ran.Status = status
		j := readVerdict(ran, guarded)
		if j.Passed != (status == 0) || j.Passed != (j.Reason == "") || strings.ContainsAny(j.Reason, "\n\x1b") {
			t.Errorf("%+v", j)
		}
		if s := j.Score; s != nil && (s.Got < 0 || s.Got > s.Of || s.Of == 0) {
			t.Errorf("%+v", s)
		}
	})
}

func FuzzLoad(f *testing.F) {
	f.Add("protected = ['a*']\ntimeout = '5m'", "# wrong", false)
	f.Add("artifacts = [{source = '/a', exclude = [1]}]\n[agent]\ntimeout_sec = 1e3\n[environment]\nmemory = '2G'", "", true)
	f.Fuzz(func(t *testing.T, settings, script string, harbor bool) {
		names := []string{taskdir.Prompt, taskdir.VerifySh, "workspace/a"}
		if harbor {
			names = []string{taskdir.Instruction, taskdir.TestSh, "environment/Dockerfile"}
		}
		fsys := fstest.MapFS{taskdir.Settings: {Data: []byte(settings)}, "wrong/w.sh": {Data: []byte(script)}}
		for _, name := range names {
			fsys[name] = &fstest.MapFile{Data: []byte("x")}
		}
		task, err := FromFS("fuzz", "fuzz", fsys)
		if err != nil && hint.Status(err) != hint.StatusUsage || err == nil && (task.Timeout < 0 || len(task.wrong) != 1) {
			t.Errorf("got %+v, %v", task, err)
		}
	})
}
