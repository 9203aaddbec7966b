//go:build linux

package tasks

import (
	"errors"
	"maps"
	"path"
	"slices"

	"lab/sandbox"
	"lab/tasks/internal/runner"
	"lab/tasks/internal/tree"
)

// putBack undoes the agent's changes to tests and to their configuration, and adds the hidden files.
func (n *native) putBack(work string) error {
	nt := n.Tests
	if err := removeFrom(work, func(name string, _ bool) bool { return tree.IsByProduct(name) }); err != nil { // bytecode could stand in for a test
		return err
	}
	before, after, err := n.Compare(work)
	if err != nil {
		return err
	}
	layer, err := tree.OpenLayer(work, sandbox.UID)
	if err != nil {
		return err
	}
	defer layer.Close()
	changed := tree.Changed(before, after)
	modules, err := nt.testModules(before, after, changed)
	// What the agent added goes first, since it may stand where a folder of tests belongs.
	for _, name := range changed {
		if _, started := before[name]; !started && nt.ours.Match(name) {
			err = errors.Join(err, layer.Forget(name))
		}
	}
	for _, name := range changed {
		if entry, started := before[name]; started && nt.ours.Match(name) {
			err = errors.Join(err, layer.PutEntry(name, entry))
		}
	}
	for _, name := range nt.Remove {
		err = errors.Join(err, layer.Delete(path.Clean(name)))
	}
	for name, entry := range nt.hidden {
		err = errors.Join(err, layer.PutEntry(name, entry))
	}
	for name, source := range modules {
		err = errors.Join(err, layer.Put(name, source, false))
	}
	return err
}

// testModules returns the Rust files that hold both code and tests, each with the agent's code and the task's tests.
func (nt *namedTests) testModules(before, after tree.Index, changed []string) (map[string][]byte, error) {
	joined := map[string][]byte{}
	for _, name := range slices.AppendSeq(slices.Clone(changed), maps.Keys(nt.hidden)) {
		if path.Ext(name) != ".rs" || nt.ours.Match(name) {
			continue
		}
		source := before
		if _, ok := nt.hidden[name]; ok {
			source = nt.hidden
		}
		tests, code, err := tree.ReadBoth(source, after, name)
		if err != nil {
			return nil, err
		}
		if _, modules := runner.SplitRust(tests); len(modules) > 0 && (code != nil || nt.hidden[name].Size > 0) {
			joined[name] = runner.JoinRust(code, tests)
		}
	}
	return joined, nil
}
