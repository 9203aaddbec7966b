//go:build linux

package tasks

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/tasks/harbor"
	"lab/tasks/internal/exercism"
	"lab/tasks/internal/taskdir"
)

// maxPrompt leaves room below Linux's 128 KiB for one argument, which is how most agents take a prompt.
const maxPrompt = 120 << 10

// Load returns the named tasks, each once. A name is a suite, "all" for every
// suite, a built-in task, a task's folder, or a folder of task folders. It needs no sandbox.
func Load(names []string) ([]*Task, error) {
	set, err := LoadSet(names)
	if err == nil && len(set.LeftOut) > 0 {
		return nil, set.firstProblem
	}
	return set.Tasks, err
}

// A Set is the tasks that some names stand for.
type Set struct {
	Tasks    []*Task
	LeftOut  []record.LeftOutTask
	Optional map[string]bool // the tasks that came only with a folder of tasks
	Alone    map[string]bool // the tasks that were named by themselves, and not with a folder or a suite

	firstProblem error
}

// LoadSet is Load, except that in a folder of tasks, one that lab cannot run is left out and named.
func LoadSet(names []string) (Set, error) {
	set := Set{Optional: map[string]bool{}, Alone: map[string]bool{}}
	seen := map[string]*Task{}
	for _, name := range names {
		found, several, err := set.find(strings.TrimSpace(name))
		if err != nil {
			return Set{}, err
		}
		for _, t := range found {
			set.Alone[t.Name] = set.Alone[t.Name] || !several && len(found) == 1
			switch first := seen[t.Name]; {
			case first == nil:
				seen[t.Name], set.Optional[t.Name] = t, several
				set.Tasks = append(set.Tasks, t)
			case first.Digest != t.Digest:
				return Set{}, hint.With(hint.Usagef("two different tasks are named %q: in %s and in %s", t.Name, first.Source, t.Source),
					"rename one of the folders")
			case !several:
				set.Optional[t.Name] = false
			}
		}
	}
	if len(set.Tasks) == 0 && len(set.LeftOut) == 1 {
		return Set{}, set.firstProblem
	}
	return set, nil
}

// LeaveOut notes why a task cannot run.
func (s *Set) LeaveOut(name, source string, why error) {
	s.firstProblem = cmp.Or(s.firstProblem, why)
	left := record.LeftOutTask{Name: name, Source: source, Reason: strings.TrimPrefix(why.Error(), "task "+name+": ")}
	if !slices.Contains(s.LeftOut, left) {
		s.LeftOut = append(s.LeftOut, left)
	}
}

// find loads what one name stands for, and reports whether that is a folder of several tasks.
func (s *Set) find(name string) (found []*Task, several bool, err error) {
	bare, prefixed := strings.CutPrefix(strings.ToLower(name), BuiltIn)
	if found, err := builtIn(bare); found != nil || err != nil {
		return found, false, err
	} else if prefixed {
		return nil, false, hint.Unknown("built-in task or suite", bare, Names())
	}
	dirs, several, err := locate(name)
	if err != nil {
		return nil, false, err
	}
	found, errs := make([]*Task, len(dirs)), make([]error, len(dirs))
	var group errgroup.Group
	group.SetLimit(2 * runtime.NumCPU())
	for i, dir := range dirs {
		group.Go(func() error {
			found[i], errs[i] = loadFolder(dir)
			return errs[i]
		})
	}
	if err := group.Wait(); err != nil && !several {
		return nil, false, err
	}
	for i, err := range errs {
		if err != nil {
			s.LeaveOut(filepath.Base(dirs[i]), dirs[i], err)
		}
	}
	return slices.DeleteFunc(found, func(t *Task) bool { return t == nil }), several, nil
}

func loadFolder(dir string) (*Task, error) {
	if !exercism.Is(dir) {
		return FromFS(filepath.Base(dir), dir, os.DirFS(dir))
	}
	name, fsys, err := exercism.Task(dir)
	if err != nil {
		return nil, hint.Usage(fmt.Errorf("task %s: %w", filepath.Base(dir), err))
	}
	return FromFS(name, dir, fsys)
}

// locate returns the folders of the tasks at a path, and whether the path is a folder of them.
func locate(name string) (dirs []string, several bool, err error) {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !strings.ContainsAny(name, `/\`):
		return nil, false, hint.Unknown("task or suite", name, Names())
	case err != nil:
		return nil, false, hint.Usage(err)
	case !info.IsDir():
		return nil, false, hint.With(hint.Usagef("%s is a file, and a task is a folder", name), "name the folder that holds it")
	}
	dir, err := filepath.Abs(name)
	if err != nil {
		return nil, false, err
	}
	if is, err := isTask(dir); is || err != nil {
		return []string{dir}, false, hint.Usage(err)
	}
	if dirs, err = taskFolders(dir); err == nil && len(dirs) == 0 {
		err = hint.With(hint.Usagef("%s holds no task: neither it nor a folder in it has a prompt.txt or an instruction.md", name),
			"lab tasks new DIR makes one")
	}
	return dirs, true, hint.Usage(err)
}

// taskFolders lists the tasks directly in dir, and the exercises of an Exercism track that is there.
func taskFolders(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var dirs []string
	for _, e := range entries {
		child := filepath.Join(dir, e.Name())
		if info, err := os.Stat(child); err != nil || !info.IsDir() || strings.HasPrefix(e.Name(), ".") {
			continue
		}
		is, err := isTask(child)
		var more []string
		if is {
			more = []string{child}
		} else if err == nil && exercism.LeadsToExercises(child) {
			more, err = taskFolders(child)
		}
		if err != nil {
			return nil, err
		}
		dirs = append(dirs, more...)
	}
	return dirs, nil
}

// isTask also accepts half a task, so that it is reported and not silently left out of a run.
func isTask(dir string) (bool, error) {
	entries, err := os.ReadDir(dir)
	return exercism.Is(dir) || slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return slices.Contains([]string{taskdir.Prompt, taskdir.VerifySh, taskdir.VerifyPy, taskdir.Settings, taskdir.Instruction}, taskdir.Canonical(e.Name()))
	}), err
}

// FromFS reads a task whose folder is fsys, such as one that a program has made in memory.
func FromFS(name, source string, fsys fs.FS) (*Task, error) {
	t := &Task{Name: name, Source: source}
	if err := t.read(fsys); err != nil {
		return nil, hint.Usage(fmt.Errorf("task %s: %w", name, err))
	}
	return t, nil
}

func (t *Task) read(fsys fs.FS) (err error) {
	if t.files, err = taskdir.Scan(fsys); err != nil {
		return err
	}
	t.Digest = t.files.Digest
	if t.files.IsHarbor() {
		h, err := harbor.Read(t.Name, t.files)
		if err != nil {
			return err
		}
		t.format, t.Prompt, t.Axis, t.Timeout = h, h.Prompt, h.Axis, h.Timeout
	} else {
		if t.native, err = readNative(t); err != nil {
			return err
		}
		t.format = t.native
	}
	if script, _ := t.format.SolutionScript(); t.files.Has(script) {
		t.solution.path = script
	}
	if t.wrong, err = wrongAnswers(t.files); err != nil {
		return err
	}
	for i := range t.FollowUps {
		if err := tidyPrompt(&t.FollowUps[i]); err != nil {
			return fmt.Errorf("%s: follow_ups: prompt %d: %w", taskdir.Settings, i+1, err)
		}
	}
	return tidyPrompt(&t.Prompt)
}

// tidyPrompt trims a prompt, and refuses one that no agent could be given.
func tidyPrompt(prompt *string) error {
	switch *prompt = strings.TrimSpace(*prompt); {
	case *prompt == "":
		return errors.New("the prompt is empty")
	case len(*prompt) > maxPrompt:
		return hint.With(errors.New("the prompt is larger than the limit of 120 KiB"), "move the bulk into a file in the workspace")
	case !utf8.ValidString(*prompt) || strings.ContainsRune(*prompt, 0):
		return hint.With(errors.New("the prompt is not UTF-8 text"), "save it as UTF-8")
	}
	return nil
}

// wrongAnswers lists wrong/*.sh. Each one's first comment says which trap it stands for.
func wrongAnswers(f *taskdir.Files) ([]answer, error) {
	var answers []answer
	verifier, err := f.Text(f.Verifier())
	if err != nil && f.Has(taskdir.Wrong) {
		return nil, err
	}
	for _, path := range f.Paths {
		if filepath.Dir(path) != taskdir.Wrong || !taskdir.IsShell(path) {
			continue
		}
		script, err := f.Text(path)
		if err != nil {
			return nil, err
		}
		name := filepath.Base(path[:len(path)-len(".sh")])
		a := answer{name: name, about: name, path: path}
		a.named = strings.Contains(verifier, "TRAP: "+name) || f.Verifier() == taskdir.VerifyPy && strings.Contains(verifier, `"`+name+`"`)
		for line := range strings.Lines(script) {
			if line = strings.TrimSpace(line); line == "" || strings.HasPrefix(line, "#!") {
				continue
			}
			if comment, ok := strings.CutPrefix(line, "# "); ok {
				a.about = comment
			}
			break
		}
		answers = append(answers, a)
	}
	return answers, nil
}
