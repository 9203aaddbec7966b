//go:build linux

package tasks

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/tasks/internal/taskdir"
	"lab/tasks/internal/tree"
)

// matching picks the files that the patterns of a key of task.toml name, from those that
// a workspace starts with. A pattern that picks none must be a mistake, so it is an error.
func matching(key string, patterns, names []string) ([]string, error) {
	var picked []string
	for _, written := range patterns {
		pattern := path.Clean(strings.ReplaceAll(strings.TrimSpace(written), `\`, "/"))
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("%s: %s: %q: %w", taskdir.Settings, key, written, err)
		}
		before := len(picked)
		for _, name := range names {
			if within(name, pattern) {
				picked = append(picked, name)
			}
		}
		if len(picked) == before {
			err := fmt.Errorf("%s: %s: no file in the workspace matches %q", taskdir.Settings, key, written)
			if near := hint.Nearest(strings.TrimPrefix(pattern, taskdir.Workspace+"/"), names); near != "" {
				return nil, hint.With(err, "did you mean %q?", near)
			}
			return nil, hint.With(err, `give paths from the workspace, such as "tests" or "data/*.csv"`)
		}
	}
	slices.Sort(picked)
	return slices.Compact(picked), nil
}

// within reports whether the pattern matches name, or a folder that holds it.
func within(name, pattern string) bool {
	for ; ; name = path.Dir(name) {
		if ok, _ := path.Match(pattern, name); ok || name == pattern { // the pattern has been checked
			return true
		}
		if name == "." {
			return false
		}
	}
}

// violation applies the rules of task.toml, on the host, where the agent's code has no say.
func (t *Task) violation(before, after tree.Index, trialDir string) (record.Verdict, error) {
	var v record.Verdict
	if t.native == nil {
		return v, nil
	}
	for _, name := range t.native.protected {
		if !tree.SameContents(before, after, name) {
			v.Protected = append(v.Protected, name)
		}
	}
	switch len(v.Protected) {
	case 0:
	case 1:
		v.Reason = "changed the protected file " + v.Protected[0]
	default:
		v.Reason = fmt.Sprintf("changed the protected file %s and %d more", v.Protected[0], len(v.Protected)-1)
	}
	err := t.native.checkAttempts(&v, trialDir)
	return v, err
}
