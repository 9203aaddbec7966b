//go:build linux

package tasks

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/rogpeppe/go-internal/diff"

	"lab/tasks/internal/runner"
	"lab/tasks/internal/taskdir"
)

// mostShown is the size of the largest file whose text is shown.
const mostShown = 512 << 10

// encodedPatch matches the patch in a mined solution that had to be encoded, such as one with CRLF.
var encodedPatch = regexp.MustCompile(`base64 -d <<'END_OF_PATCH' \| (.*)\n(\S+)\nEND_OF_PATCH\n`)

// A Part is one thing to read of a task. Its title and text are as the task has them, and not yet safe for a terminal.
type Part struct{ Title, Text string }

// Parts returns the task's prompts, its tests and its solution, in that order. It needs no sandbox.
func (t *Task) Parts() ([]Part, error) {
	s := &showing{files: t.files}
	s.add("Prompt", t.Prompt)
	for i, prompt := range t.FollowUps {
		s.add(fmt.Sprintf("Follow-up %d", i+1), prompt)
	}
	switch {
	case t.native == nil:
		s.addFiles("Tests", taskdir.Tests)
	case t.native.Tests == nil:
		s.addFiles("Tests", t.files.Verifier())
		s.addFiles("Tests", taskdir.Hidden)
	default:
		s.addNamedTests(t.native.Tests)
	}
	switch {
	case !t.HasSolution():
		s.add("Solution", "The task has none.")
	case t.native == nil:
		s.addFiles("Solution", taskdir.SolutionDir)
	default:
		s.add("Solution: "+taskdir.Solution, readable(decodePatch(s.read(taskdir.Solution))))
	}
	return s.parts, s.err
}

type showing struct {
	files *taskdir.Files
	parts []Part
	err   error
}

func (s *showing) add(title, text string) { s.parts = append(s.parts, Part{title, text}) }

// under lists the files and links at a path of the task's folder.
func (s *showing) under(top string) (names []string) {
	for _, name := range s.files.Paths {
		if strings.HasPrefix(name+"/", top+"/") && !s.files.ByPath[name].Mode.IsDir() {
			names = append(names, name)
		}
	}
	return names
}

// read gives nil where there is no file, and does not follow a link.
func (s *showing) read(name string) []byte {
	mode := s.files.ByPath[name].Mode
	if !s.files.Has(name) || mode.IsDir() {
		return nil
	}
	data, err := s.files.Contents(name)
	s.err = errors.Join(s.err, err)
	if mode&fs.ModeSymlink != 0 {
		return fmt.Appendf(nil, "(a link to %s)\n", data)
	}
	return data
}

func (s *showing) addFiles(title, top string) {
	for _, name := range s.under(top) {
		s.add(title+": "+name, readable(s.read(name)))
	}
}

// addNamedTests shows how the hidden tests differ from the workspace's. If none is hidden, it shows the workspace's.
func (s *showing) addNamedTests(nt *namedTests) {
	about := "Command: " + nt.Command + "\n"
	if len(nt.Names) == 0 {
		about += "Must pass: every test that runs with the solution\n"
	}
	for _, name := range nt.Names {
		about += "Must pass: " + name + "\n"
	}
	if len(nt.KeepPassing) > 0 {
		about += fmt.Sprintf("Must keep passing: %d more\n", len(nt.KeepPassing))
	}
	for _, name := range nt.Remove {
		about += "Removed: " + name + "\n"
	}
	s.add("Tests", about)
	hidden := s.under(taskdir.Hidden)
	for _, file := range hidden {
		name := strings.TrimPrefix(file, taskdir.Hidden+"/")
		old, now := s.read(path.Join(taskdir.Workspace, name)), s.read(file)
		if path.Ext(name) == ".rs" && runner.AddsRustTests(now) { // only the tests inside of the file are replaced
			_, old = runner.SplitRust(old)
			_, now = runner.SplitRust(now)
		}
		s.add("Test change: "+name, readableChange(name, old, now))
	}
	if len(hidden) > 0 {
		return
	}
	for _, file := range s.under(taskdir.Workspace) {
		if name := strings.TrimPrefix(file, taskdir.Workspace+"/"); nt.ours.Match(name) && runner.LooksLikeTest(name) {
			s.add("Tests: "+file, readable(s.read(file)))
		}
	}
}

func isReadable(data []byte) bool { return len(data) <= mostShown && bytes.IndexByte(data, 0) < 0 }

func readable(data []byte) string {
	if !isReadable(data) {
		return fmt.Sprintf("(%s, binary or too large to show)", humanize.IBytes(uint64(len(data))))
	}
	return string(data)
}

func readableChange(name string, old, now []byte) string {
	switch {
	case bytes.Equal(old, now):
		return "(no change)"
	case !isReadable(old) || !isReadable(now):
		return readable(now)
	}
	_, hunks, _ := bytes.Cut(diff.Diff("a/"+name, old, "b/"+name, now), []byte("\n")) // its first line repeats the names
	return string(hunks)
}

func decodePatch(script []byte) []byte {
	return encodedPatch.ReplaceAllFunc(script, func(command []byte) []byte {
		m := encodedPatch.FindSubmatch(command)
		patch, err := base64.StdEncoding.AppendDecode(nil, m[2])
		if err != nil {
			return command
		}
		return fmt.Appendf(nil, "%s <<'END_OF_PATCH'\n%sEND_OF_PATCH\n", m[1], patch)
	})
}
