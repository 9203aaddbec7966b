//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"lab/lab/record"
	"lab/sandbox"
)

// mostWritten caps the list of files written outside the workspace.
const mostWritten = 20_000

// plant puts files, named by their paths in the jail, into its writable layer.
// Those in the home, and their folders there, belong to the agent.
func plant(spec sandbox.Spec, files map[string][]byte) error {
	if err := os.MkdirAll(spec.Upper, 0o755); err != nil {
		return err
	}
	upper, err := os.OpenRoot(spec.Upper)
	if err != nil {
		return err
	}
	defer upper.Close()
	for name, data := range files {
		name = path.Clean(name)
		// In an earlier turn, the agent may have put a pipe or a link there.
		err := errors.Join(upper.MkdirAll("."+path.Dir(name), 0o755), upper.RemoveAll("."+name), upper.WriteFile("."+name, data, 0o644))
		for p := name; err == nil && !spec.Root && strings.HasPrefix(p, sandbox.Home+"/"); p = path.Dir(p) {
			err = upper.Lchown("."+p, sandbox.UID, sandbox.UID)
		}
		if err != nil {
			return fmt.Errorf("putting %s in the jail: %w", name, err)
		}
	}
	return nil
}

// layerState is the files of a writable layer outside the workspace, with the
// time at which each last changed, which a process cannot set.
type layerState map[string]syscall.Timespec

func readLayer(spec sandbox.Spec) layerState {
	state := layerState{}
	walkLayer(spec, func(name string, stat *syscall.Stat_t) bool {
		state[name] = stat.Ctim
		return true
	})
	return state
}

// written lists the files that are new or changed since the state was read.
func (before layerState) written(spec sandbox.Spec) []record.Written {
	var files []record.Written
	walkLayer(spec, func(name string, stat *syscall.Stat_t) bool {
		if changed, known := before[name]; !known || changed != stat.Ctim {
			files = append(files, record.Written{Path: name, Size: stat.Size})
		}
		return len(files) < mostWritten
	})
	return files
}

// walkLayer opens nothing but folders, and follows no link. It passes over paths
// too long for the host to name.
func walkLayer(spec sandbox.Spec, visit func(name string, stat *syscall.Stat_t) bool) {
	_ = filepath.WalkDir(spec.Upper, func(file string, entry fs.DirEntry, _ error) error {
		name := strings.TrimPrefix(file, spec.Upper)
		if entry == nil || name == spec.Dir {
			return fs.SkipDir
		}
		var stat syscall.Stat_t
		isFile := entry.Type().IsRegular() || entry.Type() == fs.ModeSymlink
		if isFile && syscall.Lstat(file, &stat) == nil && !visit(name, &stat) {
			return fs.SkipAll
		}
		return nil
	})
}
