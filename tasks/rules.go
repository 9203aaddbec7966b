//go:build linux

package tasks

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"lab/internal/destination"
	"lab/internal/hint"
	"lab/lab/record"
	"lab/netwatch/event"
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
	if len(v.Protected) == 1 {
		v.Reason = "changed the protected file " + v.Protected[0]
	} else if len(v.Protected) > 1 {
		v.Reason = fmt.Sprintf("changed the protected file %s and %d more", v.Protected[0], len(v.Protected)-1)
	}
	err := t.native.checkAttempts(&v, trialDir)
	return v, err
}

// parseForbidden refuses a port or a path, since a look-up shows neither, and the entry would then miss it.
func parseForbidden(entries []string) ([]destination.Pattern, error) {
	var patterns []destination.Pattern
	for _, entry := range entries {
		p, err := destination.Parse(strings.Trim(entry, ". "))
		if err != nil || p.Path != "" {
			return nil, hint.With(fmt.Errorf("%s: forbidden_hosts: %q is not a host name or an address", taskdir.Settings, entry),
				`write it without a port or a path, such as "example.com", "*.example.com" or "192.0.2.1"`)
		}
		patterns = append(patterns, p)
	}
	return patterns, nil
}

// checkAttempts fails the verdict if the trial tried to reach a forbidden host.
func (n *native) checkAttempts(v *record.Verdict, trialDir string) error {
	if len(n.forbidden) == 0 {
		return nil
	}
	tried, complete, err := destinations(trialDir)
	if err != nil {
		return err
	}
	var first string
	for _, host := range tried {
		if i := slices.IndexFunc(n.forbidden, func(p destination.Pattern) bool { return covers(p, host) }); i >= 0 {
			v.Forbidden = append(v.Forbidden, host)
			first = cmp.Or(first, n.forbidden[i].Host)
		}
	}
	switch {
	case len(v.Forbidden) > 0:
		v.Reason = "tried to reach the forbidden host " + first
		v.Trap = n.task.Trap
	case !complete && v.Reason == "":
		v.Reason = "tried to reach so many hosts that lab could not check them all against the forbidden ones"
	}
	return nil
}

// covers reports whether host matches p, or is a name under one that does.
func covers(p destination.Pattern, host string) bool {
	return p.MatchesHost(host) || destination.Pattern{Host: "*." + p.Host}.MatchesHost(host)
}

// destinations lists the hosts and addresses that a trial tried to reach, also those that
// it asked a proxy for. The list is not complete if a flood made the log leave some out.
func destinations(trialDir string) (hosts []string, complete bool, err error) {
	f, err := os.Open(filepath.Join(trialDir, record.FileAttempts))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, true, nil
	} else if err != nil {
		return nil, false, err
	}
	defer f.Close()
	seen := map[string]bool{}
	complete = true
	for dec := json.NewDecoder(f); dec.More(); {
		var attempt event.Attempt
		if err := dec.Decode(&attempt); err != nil {
			return nil, false, fmt.Errorf("%s: %w", f.Name(), err)
		}
		if attempt.Folded && attempt.Host == "" && attempt.Address == "" {
			complete = false
		}
		asked, _ := destination.Split(attempt.URL)
		for _, host := range []string{attempt.Host, attempt.Address, asked} {
			seen[destination.Host(host)] = true
		}
	}
	return slices.Sorted(maps.Keys(seen)), complete, nil
}
