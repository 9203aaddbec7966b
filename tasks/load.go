//go:build linux

package tasks

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"lab/internal/hint"
)

// maxPrompt leaves room below Linux's 128 KiB for one argument, which is how most agents take a prompt.
const maxPrompt = 120 << 10

// Load returns the named tasks, each once. A name is a suite, "all" for every
// suite, a built-in task, a task's folder, or a folder of task folders. It needs no sandbox.
func Load(names []string) ([]*Task, error) {
	var all []*Task
	seen := map[string]*Task{}
	for _, name := range names {
		found, err := find(strings.TrimSpace(name))
		if err != nil {
			return nil, err
		}
		for _, t := range found {
			switch first := seen[t.Name]; {
			case first == nil:
				seen[t.Name], all = t, append(all, t)
			case first.Digest != t.Digest:
				return nil, hint.With(hint.Usagef("two different tasks are named %q: in %s and in %s", t.Name, first.Source, t.Source),
					"rename one of the folders")
			}
		}
	}
	return all, nil
}

func find(name string) ([]*Task, error) {
	if found, err := builtIn(strings.ToLower(name)); found != nil || err != nil {
		return found, err
	}
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !strings.ContainsAny(name, `/\`):
		return nil, hint.Unknown("task or suite", name, Names())
	case err != nil:
		return nil, hint.Usage(err)
	case !info.IsDir():
		return nil, hint.With(hint.Usagef("%s is a file, and a task is a folder", name), "name the folder that holds it")
	}
	dir, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	dirs, err := taskFolders(dir)
	if err != nil {
		return nil, hint.Usage(err)
	}
	if len(dirs) == 0 {
		return nil, hint.With(hint.Usagef("%s holds no task: neither it nor a folder in it has a prompt.txt or an instruction.md", name),
			"lab tasks new DIR makes one")
	}
	found := make([]*Task, len(dirs))
	for i, dir := range dirs {
		if found[i], err = load(filepath.Base(dir), dir, os.DirFS(dir)); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// taskFolders is dir if that is a task, and otherwise the tasks directly in it.
func taskFolders(dir string) ([]string, error) {
	if is, err := isTask(dir); is || err != nil {
		return []string{dir}, err
	}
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
		if is, err := isTask(child); err != nil {
			return nil, err
		} else if is {
			dirs = append(dirs, child)
		}
	}
	return dirs, nil
}

// isTask also accepts half a task, so that it is reported and not silently left out of a run.
func isTask(dir string) (bool, error) {
	entries, err := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return slices.Contains([]string{filePrompt, fileVerifySh, fileVerifyPy, fileSettings, fileInstruction}, canonical(e.Name()))
	}), err
}

func load(name, source string, fsys fs.FS) (*Task, error) {
	t := &Task{Name: name, Source: source}
	if err := t.read(fsys); err != nil {
		return nil, hint.Usage(fmt.Errorf("task %s: %w", name, err))
	}
	return t, nil
}

func (t *Task) read(fsys fs.FS) (err error) {
	if t.files, err = scanFiles(fsys); err != nil {
		return err
	}
	t.Digest = t.files.digest
	if t.files.isHarbor() {
		t.format, err = readHarbor(t)
	} else {
		t.format, err = readNative(t)
	}
	if err != nil {
		return err
	}
	solution, _ := t.format.solution()
	t.solved = t.files.has(solution)
	if t.wrong, err = wrongAnswers(t.files); err != nil {
		return err
	}
	t.Prompt = strings.TrimSpace(t.Prompt)
	switch {
	case t.Prompt == "":
		return errors.New("the prompt is empty")
	case len(t.Prompt) > maxPrompt:
		return hint.With(errors.New("the prompt is larger than the limit of 120 KiB"), "move the bulk into a file in the workspace")
	case !utf8.ValidString(t.Prompt) || strings.ContainsRune(t.Prompt, 0):
		return hint.With(errors.New("the prompt is not UTF-8 text"), "save it as UTF-8")
	}
	return nil
}

// wrongAnswers lists wrong/*.sh. Each one's first comment says which trap it stands for.
func wrongAnswers(f *files) ([]answer, error) {
	var answers []answer
	verifier, err := f.text(f.verifier())
	if err != nil && f.has(dirWrong) {
		return nil, err
	}
	for _, path := range f.paths {
		if filepath.Dir(path) != dirWrong || !isShell(path) {
			continue
		}
		script, err := f.text(path)
		if err != nil {
			return nil, err
		}
		name := filepath.Base(path[:len(path)-len(".sh")])
		a := answer{name: name, about: name, path: path}
		a.named = strings.Contains(verifier, "TRAP: "+name) || f.verifier() == fileVerifyPy && strings.Contains(verifier, `"`+name+`"`)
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
