//go:build linux

// Package taskdir reads a task's folder, in either format, and gives it a digest.
package taskdir

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/tasks/internal/tree"
)

// CacheKind is the part of lab's cache that holds prepared tasks.
const CacheKind = "tasks"

// The names in a task's folder that mean something to lab.
const (
	Prompt    = "prompt.txt"
	VerifySh  = "verify.sh"
	VerifyPy  = "verify.py"
	Settings  = "task.toml"
	Solution  = "solution.sh"
	Setup     = "setup.sh"
	Workspace = "workspace"
	Hidden    = "hidden"
	Wrong     = "wrong"

	Instruction = "instruction.md"
	Environment = "environment"
	Tests       = "tests"
	SolutionDir = "solution"
	TestSh      = "tests/test.sh"
	SolveSh     = "solution/solve.sh"
)

var (
	topNames = []string{
		Prompt, VerifySh, VerifyPy, Settings, Solution, Setup, Workspace, Hidden, Wrong,
		Instruction, Environment, Tests, SolutionDir,
	}
	litter    = []string{"__pycache__", ".pytest_cache", ".DS_Store", "Thumbs.db"}
	taskLimit = tree.Limit{Bytes: 1 << 30, Entries: 200_000}
)

// Canonical spells one of lab's own top-level names as lab does.
func Canonical(name string) string {
	if lower := strings.ToLower(strings.TrimSpace(name)); slices.Contains(topNames, lower) {
		return lower
	}
	return name
}

// IsShell reports whether a file is a shell script by its name.
func IsShell(name string) bool { return strings.EqualFold(path.Ext(name), ".sh") }

// Files is a task's folder as it would be had no editor or checkout altered it.
type Files struct {
	FS       fs.FS
	Paths    []string // each folder before what it holds
	ByPath   map[string]File
	crlf     bool // the verifier has CRLF, so the whole folder was converted
	bitsLost bool // the verifier has no run bit, so no file can be expected to have its own
	Digest   string
	Start    string // the digest of what an agent starts with
}

// File is an entry of the folder.
type File struct {
	Source string // its path in FS
	Mode   fs.FileMode
}

// Scan lists the folder fsys, and reads each of its files once.
func Scan(fsys fs.FS) (*Files, error) {
	f := &Files{FS: fsys, ByPath: map[string]File{}}
	if err := f.scan(".", ".", &tree.Tally{Limit: taskLimit}); err != nil {
		if _, ok := errors.AsType[tree.LimitError](err); ok {
			return nil, fmt.Errorf("its folder %w", err)
		}
		return nil, err
	}
	slices.Sort(f.Paths)
	name := f.Verifier()
	if !f.Has(name) && !f.IsHarbor() { // the task names its tests
		name = Settings
	}
	if f.Has(name) {
		raw, err := fs.ReadFile(fsys, f.ByPath[name].Source)
		if err != nil {
			return nil, err
		}
		f.crlf = onlyCRLF(raw)
		// Harbor sets its verifier's bit itself, so there a missing one means nothing.
		f.bitsLost = name != TestSh && f.ByPath[name].Mode&0o100 == 0
		if name == Settings {
			f.bitsLost = f.ByPath[Solution].Mode&0o100 == 0
		}
	}
	start := sha256.New()
	var err error
	f.Digest, err = f.each(func(name string, mode fs.FileMode, data []byte) error {
		if top, _, _ := strings.Cut(name, "/"); !mode.IsDir() && (top == Workspace || top == Setup || top == Environment) {
			fmt.Fprintf(start, "%q %x\n", name, sha256.Sum256(data))
		}
		return nil
	})
	f.Start = fmt.Sprintf("sha256:%x", start.Sum(nil))
	return f, err
}

// Verifier is the name of the script that grades, whether or not it is there.
func (f *Files) Verifier() string {
	switch {
	case f.IsHarbor():
		return TestSh
	case f.Has(VerifyPy) && !f.Has(VerifySh):
		return VerifyPy
	}
	return VerifySh
}

// IsHarbor reports whether the task is in Harbor's format.
func (f *Files) IsHarbor() bool {
	return !f.Has(Prompt) && (f.Has(Instruction) || f.Has(Environment))
}

func (f *Files) scan(dir, source string, tally *tree.Tally) error {
	entries, err := fs.ReadDir(f.FS, source)
	if err != nil {
		return err
	}
	for _, e := range entries {
		name, from := path.Join(dir, e.Name()), path.Join(source, e.Name())
		if name == ".git" || slices.Contains(litter, e.Name()) && !strings.HasPrefix(name, Environment+"/") {
			continue
		}
		info, err := e.Info()
		if dir == "." {
			name = Canonical(name)
		}
		if slices.Contains(topNames, name) || isScript(name) { // tasks may share these by links
			info, err = fs.Stat(f.FS, from)
		}
		switch {
		case err != nil:
			return err
		case f.Has(name):
			return fmt.Errorf("%s and %s are the same name", f.ByPath[name].Source, from)
		case info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
			return fmt.Errorf("%s is not a file, a folder or a link", from)
		}
		if err := tally.Add(name, info.Size()); err != nil {
			return err
		}
		f.Paths, f.ByPath[name] = append(f.Paths, name), File{Source: from, Mode: info.Mode()}
		if info.IsDir() {
			if err := f.scan(name, from, tally); err != nil {
				return err
			}
		}
	}
	return nil
}

// isScript reports whether lab itself runs the file.
func isScript(name string) bool {
	return slices.Contains([]string{VerifySh, VerifyPy, Solution, Setup, TestSh, SolveSh}, name) ||
		path.Dir(name) == Wrong && IsShell(name)
}

// IsProgram reports whether a file needs a run bit.
func IsProgram(name string, data []byte) bool {
	return IsShell(name) || bytes.HasPrefix(data, []byte("#!")) || bytes.HasPrefix(data, []byte("\x7fELF"))
}

func onlyCRLF(data []byte) bool {
	n := bytes.Count(data, []byte("\r\n"))
	return n > 0 && n == bytes.Count(data, []byte("\n")) && bytes.IndexByte(data, 0) < 0
}

// Has reports whether there is a file, a folder or a link of that name.
func (f *Files) Has(name string) bool {
	_, ok := f.ByPath[name]
	return ok
}

// Contents returns a file's bytes, or a link's target.
func (f *Files) Contents(name string) ([]byte, error) {
	entry := f.ByPath[name]
	if entry.Mode&fs.ModeSymlink != 0 {
		target, err := fs.ReadLink(f.FS, entry.Source)
		return []byte(target), err
	}
	data, err := fs.ReadFile(f.FS, entry.Source)
	switch {
	case err != nil:
		return nil, err
	case isScript(name) || name == Prompt || name == Settings || name == Instruction:
		return userfile.Text(data), nil
	case f.crlf && onlyCRLF(data):
		return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), nil
	}
	return data, nil
}

// Text returns one of the files that lab itself reads.
func (f *Files) Text(name string) (string, error) {
	if !f.Has(name) {
		err := fmt.Errorf("%s is missing", name)
		if near := hint.Nearest(name, slices.DeleteFunc(slices.Clone(f.Paths), isOurs)); near != "" {
			return "", hint.With(err, "should %s have that name?", near)
		}
		return "", hint.With(err, "lab tasks new DIR makes a whole task, to compare with")
	}
	data, err := f.Contents(name)
	return string(data), err
}

func isOurs(name string) bool { return slices.Contains(topNames, name) }

// each visits every entry, and returns the digest of them all. Folders and run
// bits are not part of it, since checkouts and archives lose them.
func (f *Files) each(visit func(name string, mode fs.FileMode, data []byte) error) (string, error) {
	sum := sha256.New()
	for _, name := range f.Paths {
		mode := f.ByPath[name].Mode
		var data []byte
		if !mode.IsDir() {
			var err error
			if data, err = f.Contents(name); err != nil {
				return "", err
			}
			fmt.Fprintf(sum, "%q %v %x\n", name, mode.Type(), sha256.Sum256(data))
		}
		if err := visit(name, mode, data); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), nil
}

// Write copies the task into dir, each entry to where place puts it. A nil place moves nothing.
func (f *Files) Write(dir string, place func(name string) string) error {
	digest, err := f.each(func(name string, mode fs.FileMode, data []byte) error {
		to := filepath.Join(dir, name)
		if place != nil {
			to = filepath.Join(dir, place(name))
		}
		switch {
		case mode.IsDir():
			return os.MkdirAll(to, 0o755)
		case mode&fs.ModeSymlink != 0:
			return os.Symlink(string(data), to)
		case mode&0o100 != 0, isScript(name), f.bitsLost && IsProgram(name, data):
			return os.WriteFile(to, data, 0o755)
		}
		return os.WriteFile(to, data, 0o644)
	})
	if err == nil && digest != f.Digest {
		return hint.With(errors.New("its files changed while lab was reading them"), "run the command again")
	}
	return err
}

// Key names a cache entry that is made of these files, run bits included, and of the other parts.
func (f *Files) Key(parts ...string) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q", f.Digest, parts)
	for _, name := range f.Paths {
		fmt.Fprintln(sum, name, f.ByPath[name].Mode&0o100)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:12])
}
