//go:build linux

package tasks

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"lab/sandbox"
	"lab/tasks/internal/runner"
	"lab/tasks/internal/tree"
)

// maxSource bounds a file of the agent's that lab parses. The task's own version replaces a larger one that holds tests.
const maxSource = 4 << 20

// putBack undoes the agent's changes to tests and to their configuration, and adds the hidden files.
// It returns the files in which it undid something.
func (n *native) putBack(work string, before, after tree.Index) ([]string, error) {
	r := restoring{namedTests: n.Tests, before: before, after: after, changed: tree.Changed(before, after), merged: map[string][]byte{}}
	if err := r.plan(); err != nil {
		return nil, err
	}
	r.reset = append(r.reset, r.asAtStart...)
	// Bytecode could stand in for a test.
	byProducts, err := tree.Select(work, func(name string, _ bool) bool { return tree.IsByProduct(name) })
	for _, name := range byProducts {
		err = errors.Join(err, os.RemoveAll(filepath.Join(work, name)))
	}
	if err != nil {
		return nil, err
	}
	layer, err := tree.OpenLayer(work, sandbox.UID)
	if err != nil {
		return nil, err
	}
	defer layer.Close()
	slices.Sort(r.undone)
	return slices.Compact(r.undone), r.write(layer)
}

// restoring works out what to put back into one answer.
type restoring struct {
	*namedTests
	before, after tree.Index
	changed       []string

	reset  []string          // files that become as they were at the start, or go if they are new
	merged map[string][]byte // files that get parts from both the agent and the task
	undone []string
}

func (r *restoring) plan() error {
	files := r.testFiles(r.before)
	imported, err := files.importedBy(r.after, r.changed)
	if err != nil {
		return err
	}
	for _, name := range r.changed {
		_, hidden := r.hidden[name]
		switch {
		case files.holds(name, imported):
			err = errors.Join(err, r.undo(name, files.inTestFolder(name)))
		case hidden && path.Ext(name) != ".rs":
			r.undone = append(r.undone, name)
		default:
			err = errors.Join(err, r.joinTests(name))
		}
	}
	for name := range r.hidden {
		if path.Ext(name) == ".rs" && !files.holds(name, nil) {
			err = errors.Join(err, r.joinHidden(name))
		}
	}
	return err
}

// undo resets a file, except for the changes to a manifest that the agent is free to make.
func (r *restoring) undo(name string, isFixture bool) error {
	r.reset = append(r.reset, name)
	whole := false
	if now, ok := r.after[name]; ok && !now.Link && now.Size <= maxSource && !isFixture {
		start, agent, err := tree.ReadBoth(r.before, r.after, name)
		if err != nil {
			return err
		}
		task, err := r.hidden.Read(name)
		if err != nil {
			return err
		} else if task == nil {
			task = start
		}
		var merged []byte
		if merged, whole = runner.MergeManifest(path.Base(name), start, task, agent); merged != nil {
			r.merged[name] = merged
		}
	}
	if !whole {
		r.undone = append(r.undone, name)
	}
	return nil
}

// joinTests puts back the tests that a changed source file holds beside its code.
func (r *restoring) joinTests(name string) error {
	now, exists := r.after[name]
	if ext := path.Ext(name); !exists || ext != ".rs" && ext != ".py" {
		return nil
	}
	start, err := r.before.Read(r.origin(name))
	if err != nil {
		return err
	}
	var agent []byte
	opaque := now.Link || now.Size > maxSource
	if !opaque {
		if agent, err = r.after.Read(name); err != nil {
			return err
		}
	}
	var joined []byte
	if names := slices.Concat(r.Names, r.KeepPassing); path.Ext(name) == ".rs" {
		joined = runner.JoinRust(agent, start, names)
	} else {
		joined = runner.JoinPython(name, agent, start, names)
	}
	if bytes.Equal(joined, agent) {
		return nil
	} else if opaque {
		joined = start
	}
	r.merged[name], r.undone = joined, append(r.undone, name)
	return nil
}

// joinHidden gives a Rust file the agent's code and the hidden tests.
func (r *restoring) joinHidden(name string) error {
	start, hidden, err := tree.ReadBoth(r.before, r.hidden, name)
	if err != nil {
		return err
	}
	if !runner.AddsRustTests(hidden) {
		if slices.Contains(r.changed, name) {
			r.undone = append(r.undone, name)
		}
		delete(r.merged, name)
		return nil
	}
	source, joined := r.merged[name]
	if !joined && r.after[name].Size <= maxSource {
		source, err = r.after.Read(name)
	}
	r.merged[name] = runner.JoinHiddenRust(source, start, hidden)
	return err
}

// origin is the starting file of a Rust module that may have moved between a.rs and a/mod.rs,
// or that has become the root of its crate. Of any other file, it is name.
func (r *restoring) origin(name string) string {
	if _, started := r.before[name]; started || path.Ext(name) != ".rs" {
		return name
	}
	for dir := name; dir != "."; {
		dir = path.Dir(dir)
		if manifest := path.Join(dir, "Cargo.toml"); crateRoot(r.after, manifest) == name {
			return crateRoot(r.before, manifest)
		}
	}
	if path.Base(name) == "mod.rs" {
		return path.Dir(name) + ".rs"
	}
	return path.Join(name[:len(name)-len(".rs")], "mod.rs")
}

// crateRoot is the first file of the library that a manifest describes, or "" if the manifest cannot be read.
func crateRoot(files tree.Index, manifest string) string {
	var crate struct{ Lib struct{ Path string } }
	if files[manifest].Size > maxSource {
		return ""
	}
	if text, _ := files.Read(manifest); text == nil || toml.Unmarshal(text, &crate) != nil {
		return ""
	}
	return path.Join(path.Dir(manifest), cmp.Or(crate.Lib.Path, "src/lib.rs"))
}

func (r *restoring) write(layer *tree.Layer) (err error) {
	// What the agent added goes first, since it may stand where a folder of tests belongs.
	for _, name := range r.reset {
		if _, started := r.before[name]; !started {
			err = errors.Join(err, layer.Forget(name))
		}
	}
	for _, name := range r.reset {
		if entry, started := r.before[name]; started {
			err = errors.Join(err, layer.PutEntry(name, entry))
		}
	}
	for _, name := range r.Remove {
		err = errors.Join(err, layer.Delete(path.Clean(name)))
	}
	for name, entry := range r.hidden {
		err = errors.Join(err, layer.PutEntry(name, entry))
	}
	for _, name := range slices.Sorted(maps.Keys(r.merged)) {
		err = errors.Join(err, layer.Put(name, r.merged[name], r.after[name].Executable))
	}
	return err
}
