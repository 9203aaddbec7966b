//go:build linux

package tasks

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitignore"

	"lab/internal/userfile"
	"lab/tasks/internal/taskdir"
	"lab/tasks/internal/tree"
)

// dependencyFolders hold what tools have downloaded or built, even if a task comes with one.
var dependencyFolders = []string{"node_modules", "target", "vendor", "venv", ".venv", ".tox"}

// ignoring says which parts of a workspace are not the agent's work.
type ignoring struct {
	rules   []gitignore.Pattern // of the starting .gitignore files
	written map[string]bool     // the files and folders in the task's own workspace folder
	fresh   map[string]bool     // what is ignored at the start; the verifier gets these as they were
}

// readIgnoring reads the starting workspace, and what the install step has put under it.
func (n *native) readIgnoring(start string) (*ignoring, error) {
	ig := &ignoring{written: n.written, fresh: map[string]bool{}}
	if n.installLayer != "" {
		installed, err := tree.Select(filepath.Join(n.installLayer, taskdir.Workspace), func(name string, _ bool) bool { return !ig.written[name] })
		if err != nil {
			return nil, err
		}
		for _, name := range installed {
			ig.fresh[name] = true
		}
	}
	errs := []error{ig.readRules(start, ".")}
	_, err := tree.Select(start, func(name string, isDir bool) bool {
		switch {
		case ig.ignores(name, isDir):
			ig.fresh[name] = true
			return true
		case isDir && path.Base(name) != ".git":
			errs = append(errs, ig.readRules(start, name))
		}
		return false
	})
	return ig, errors.Join(append(errs, err)...)
}

func (ig *ignoring) readRules(start, dir string) error {
	file := filepath.Join(start, dir, ".gitignore")
	if info, err := os.Lstat(file); errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil
	}
	text, err := userfile.Read(file)
	var domain []string
	if dir != "." {
		domain = strings.Split(dir, "/")
	}
	for line := range strings.SplitSeq(string(text), "\n") {
		if strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "#") {
			ig.rules = append(ig.rules, gitignore.ParsePattern(line, domain))
		}
	}
	return err
}

// ignores follows git, which does not ignore a folder whose files it tracks.
func (ig *ignoring) ignores(name string, isDir bool) bool {
	switch {
	case ig.fresh[name]:
		return true
	case !isDir, ig.written[name] && !isDependency(name), name == ".git", strings.HasPrefix(name, ".git/"):
		return false
	}
	return gitignore.NewMatcher(ig.rules).Match(strings.Split(name, "/"), true)
}

func isDependency(name string) bool { return slices.Contains(dependencyFolders, path.Base(name)) }

// drop removes the ignored folders from finished work. With keepOutput, it keeps
// the new ones that hold no dependencies, such as dist, if the work is within its limit with them.
func (ig *ignoring) drop(work string, keepOutput bool) error {
	if len(ig.rules) == 0 && len(ig.fresh) == 0 {
		return nil
	}
	isInput := func(name string, isDir bool) bool {
		return ig.fresh[name] || isDependency(name) && ig.ignores(name, isDir)
	}
	unwanted := ig.ignores
	if keepOutput && tree.Measure(work, workspaceLimit, isInput) == nil {
		unwanted = isInput
	}
	return removeFrom(work, unwanted)
}

func removeFrom(dir string, unwanted tree.Filter) error {
	names, err := tree.Select(dir, unwanted)
	for _, name := range names {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
	}
	return err
}
