//go:build linux

package tasks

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

// The names in a task's folder that mean something to lab.
const (
	filePrompt   = "prompt.txt"
	fileVerifySh = "verify.sh"
	fileVerifyPy = "verify.py"
	fileSettings = "task.toml"
	fileSolution = "solution.sh"
	fileSetup    = "setup.sh"
	dirWorkspace = "workspace"
	dirHidden    = "hidden"
	dirWrong     = "wrong"

	fileInstruction = "instruction.md"
	dirEnvironment  = "environment"
	dirTests        = "tests"
	dirSolution     = "solution"
	fileTestSh      = "tests/test.sh"
	fileSolveSh     = "solution/solve.sh"
)

var (
	topNames = []string{
		filePrompt, fileVerifySh, fileVerifyPy, fileSettings, fileSolution, fileSetup, dirWorkspace, dirHidden, dirWrong,
		fileInstruction, dirEnvironment, dirTests, dirSolution,
	}
	litter    = []string{"__pycache__", ".pytest_cache", ".DS_Store", "Thumbs.db"}
	taskLimit = tree.Limit{Bytes: 1 << 30, Entries: 200_000}
)

// canonical spells one of lab's own top-level names as lab does.
func canonical(name string) string {
	if lower := strings.ToLower(strings.TrimSpace(name)); slices.Contains(topNames, lower) {
		return lower
	}
	return name
}

func isShell(name string) bool { return strings.EqualFold(path.Ext(name), ".sh") }

// files is a task's folder as it would be had no editor or checkout altered it.
type files struct {
	fsys     fs.FS
	paths    []string // each folder before what it holds
	byPath   map[string]file
	crlf     bool // the verifier has CRLF, so the whole folder was converted
	bitsLost bool // the verifier has no run bit, so no file can be expected to have its own
	digest   string
	start    string // the digest of what an agent starts with
}

type file struct {
	source string // its path in fsys
	mode   fs.FileMode
}

func scanFiles(fsys fs.FS) (*files, error) {
	f := &files{fsys: fsys, byPath: map[string]file{}}
	if err := f.scan(".", ".", &tree.Tally{Limit: taskLimit}); err != nil {
		if _, ok := errors.AsType[tree.LimitError](err); ok {
			return nil, fmt.Errorf("its folder %w", err)
		}
		return nil, err
	}
	slices.Sort(f.paths)
	name := f.verifier()
	if !f.has(name) && !f.isHarbor() { // the task names its tests
		name = fileSettings
	}
	if f.has(name) {
		raw, err := fs.ReadFile(fsys, f.byPath[name].source)
		if err != nil {
			return nil, err
		}
		f.crlf = onlyCRLF(raw)
		// Harbor sets its verifier's bit itself, so there a missing one means nothing.
		f.bitsLost = name != fileTestSh && f.byPath[name].mode&0o100 == 0
		if name == fileSettings {
			f.bitsLost = f.byPath[fileSolution].mode&0o100 == 0
		}
	}
	start := sha256.New()
	var err error
	f.digest, err = f.each(func(name string, mode fs.FileMode, data []byte) error {
		if top, _, _ := strings.Cut(name, "/"); !mode.IsDir() && (top == dirWorkspace || top == fileSetup || top == dirEnvironment) {
			fmt.Fprintf(start, "%q %x\n", name, sha256.Sum256(data))
		}
		return nil
	})
	f.start = fmt.Sprintf("sha256:%x", start.Sum(nil))
	return f, err
}

// verifier is the name of the script that grades, whether or not it is there.
func (f *files) verifier() string {
	switch {
	case f.isHarbor():
		return fileTestSh
	case f.has(fileVerifyPy) && !f.has(fileVerifySh):
		return fileVerifyPy
	}
	return fileVerifySh
}

func (f *files) isHarbor() bool {
	return !f.has(filePrompt) && (f.has(fileInstruction) || f.has(dirEnvironment))
}

func (f *files) scan(dir, source string, tally *tree.Tally) error {
	entries, err := fs.ReadDir(f.fsys, source)
	if err != nil {
		return err
	}
	for _, e := range entries {
		name, from := path.Join(dir, e.Name()), path.Join(source, e.Name())
		if name == ".git" || slices.Contains(litter, e.Name()) && !strings.HasPrefix(name, dirEnvironment+"/") {
			continue
		}
		info, err := e.Info()
		if dir == "." {
			name = canonical(name)
		}
		if slices.Contains(topNames, name) || isScript(name) { // tasks may share these by links
			info, err = fs.Stat(f.fsys, from)
		}
		switch {
		case err != nil:
			return err
		case f.has(name):
			return fmt.Errorf("%s and %s are the same name", f.byPath[name].source, from)
		case info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
			return fmt.Errorf("%s is not a file, a folder or a link", from)
		}
		if err := tally.Add(name, info.Size()); err != nil {
			return err
		}
		f.paths, f.byPath[name] = append(f.paths, name), file{source: from, mode: info.Mode()}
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
	return slices.Contains([]string{fileVerifySh, fileVerifyPy, fileSolution, fileSetup, fileTestSh, fileSolveSh}, name) ||
		path.Dir(name) == dirWrong && isShell(name)
}

func isProgram(name string, data []byte) bool {
	return isShell(name) || bytes.HasPrefix(data, []byte("#!")) || bytes.HasPrefix(data, []byte("\x7fELF"))
}

func onlyCRLF(data []byte) bool {
	n := bytes.Count(data, []byte("\r\n"))
	return n > 0 && n == bytes.Count(data, []byte("\n")) && bytes.IndexByte(data, 0) < 0
}

func (f *files) has(name string) bool {
	_, ok := f.byPath[name]
	return ok
}

// contents returns a file's bytes, or a link's target.
func (f *files) contents(name string) ([]byte, error) {
	entry := f.byPath[name]
	if entry.mode&fs.ModeSymlink != 0 {
		target, err := fs.ReadLink(f.fsys, entry.source)
		return []byte(target), err
	}
	data, err := fs.ReadFile(f.fsys, entry.source)
	switch {
	case err != nil:
		return nil, err
	case isScript(name) || name == filePrompt || name == fileSettings || name == fileInstruction:
		return userfile.Text(data), nil
	case f.crlf && onlyCRLF(data):
		return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), nil
	}
	return data, nil
}

// text returns one of the files that lab itself reads.
func (f *files) text(name string) (string, error) {
	if !f.has(name) {
		err := fmt.Errorf("%s is missing", name)
		if near := hint.Nearest(name, slices.DeleteFunc(slices.Clone(f.paths), isOurs)); near != "" {
			return "", hint.With(err, "should %s have that name?", near)
		}
		return "", hint.With(err, "lab tasks new DIR makes a whole task, to compare with")
	}
	data, err := f.contents(name)
	return string(data), err
}

func isOurs(name string) bool { return slices.Contains(topNames, name) }

// each visits every entry, and returns the digest of them all. Folders and run
// bits are not part of it, since checkouts and archives lose them.
func (f *files) each(visit func(name string, mode fs.FileMode, data []byte) error) (string, error) {
	sum := sha256.New()
	for _, name := range f.paths {
		mode := f.byPath[name].mode
		var data []byte
		if !mode.IsDir() {
			var err error
			if data, err = f.contents(name); err != nil {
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

// write copies the task into dir, each entry to where place puts it.
func (f *files) write(dir string, place func(name string) string) error {
	digest, err := f.each(func(name string, mode fs.FileMode, data []byte) error {
		to := filepath.Join(dir, place(name))
		switch {
		case mode.IsDir():
			return os.MkdirAll(to, 0o755)
		case mode&fs.ModeSymlink != 0:
			return os.Symlink(string(data), to)
		case mode&0o100 != 0, isScript(name), f.bitsLost && isProgram(name, data):
			return os.WriteFile(to, data, 0o755)
		}
		return os.WriteFile(to, data, 0o644)
	})
	if err == nil && digest != f.digest {
		return hint.With(errors.New("its files changed while lab was reading them"), "run the command again")
	}
	return err
}

// key names a cache entry that is made of these files, run bits included, and of the other parts.
func (f *files) key(parts ...string) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q", f.digest, parts)
	for _, name := range f.paths {
		fmt.Fprintln(sum, name, f.byPath[name].mode&0o100)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:12])
}
