//go:build linux

package tasks

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"lab/sandbox"
)

// An install step cannot remove files of the image or the toolchains. It lists them in /tmp/lab-hide, one on each line,
// and later jails have an empty file or folder there. Those are kept in dirHidden, beside the step's layer.
const (
	hideList  = "tmp/lab-hide"
	dirHidden = "hidden"
)

// noteHidden makes the empty files and folders for what the step has listed. A folder's name ends in a slash.
func noteHidden(layer string) error {
	root, err := os.OpenRoot(layer)
	if err != nil {
		return err
	}
	defer root.Close()
	if info, err := root.Lstat(hideList); err != nil || !info.Mode().IsRegular() {
		return nil //nolint:nilerr // most steps hide nothing
	}
	list, err := root.ReadFile(hideList)
	for line := range strings.Lines(string(list)) {
		name := path.Clean(strings.TrimSpace(line))
		if !strings.HasPrefix(name, "/usr/") && !strings.HasPrefix(name, jailTools+"/") {
			continue
		}
		empty := filepath.Join(filepath.Dir(layer), dirHidden, name)
		if strings.HasSuffix(strings.TrimSpace(line), "/") {
			err = errors.Join(err, os.MkdirAll(empty, 0o755))
		} else {
			err = errors.Join(err, os.MkdirAll(filepath.Dir(empty), 0o755), os.WriteFile(empty, nil, 0o644))
		}
	}
	return err
}

// hidingMounts returns the mounts that cover what the install step of a layer has listed.
func hidingMounts(layer string) (mounts []sandbox.Mount) {
	top := filepath.Join(filepath.Dir(layer), dirHidden)
	_ = filepath.WalkDir(top, func(name string, _ fs.DirEntry, err error) error { // the folder is missing if nothing is hidden
		if inside, _ := os.ReadDir(name); err == nil && len(inside) == 0 {
			mounts = append(mounts, sandbox.Mount{Source: name, Target: strings.TrimPrefix(name, top)})
		}
		return err
	})
	return mounts
}
