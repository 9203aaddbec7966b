//go:build linux

package tasks

import (
	_ "embed" // for the scaffold
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/internal/home"
)

//go:embed scaffold.txtar
var scaffold []byte

// Scaffold writes a small working task into dir, which must be new or empty. With
// from, it is a copy of that built-in task instead. It returns the files' paths in dir.
func Scaffold(dir, from string) ([]string, error) {
	source, err := scaffoldSource(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(from)), BuiltIn))
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if len(entries) > 0 {
		return nil, hint.With(hint.Usagef("%s is not empty", dir), "name a new folder")
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, hint.Usage(err)
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := home.MkdirAll(dir); err != nil {
		return nil, err
	}
	written := slices.DeleteFunc(slices.Clone(source.files.Paths), func(name string) bool { return source.files.ByPath[name].Mode.IsDir() })
	return written, errors.Join(source.files.Write(dir, nil), home.Give(dir))
}

func scaffoldSource(from string) (*Task, error) {
	if from == "" {
		return fromArchive("scaffold", "", scaffold)
	}
	found, err := builtIn(from)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 || found[0].Name != from {
		return nil, hint.Unknown("built-in task", from, Names()[1+len(suites):])
	}
	return found[0], nil
}
