//go:build linux

package sandbox

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"lab/internal/hint"
)

// OfflineVariable names the variable that makes every download by a jail fail at once. A bundle sets it.
const OfflineVariable = "LAB_OFFLINE"

func mayDownload() error {
	if os.Getenv(OfflineVariable) == "" {
		return nil
	}
	return hint.With(hint.Usage(errors.New("it would have to be downloaded, and "+OfflineVariable+" is set")), "name it to lab bundle, and use the new bundle")
}

// Trace returns the cache's entries that work uses, and those that every jail
// does. Each folder is under the path that it must have in the cache of root on
// another machine. What builds an entry counts as used, so do the work once
// beforehand. Nothing else may use s meanwhile.
func (s *Sandbox) Trace(ctx context.Context, work func() error) (map[string]string, error) {
	if _, err := s.runtimeMounts(ctx); err != nil {
		return nil, err
	}
	s.used.Clear()
	s.used.Store(entryDir("tools", nodePackage), true)
	err := work()
	entries := map[string]string{}
	for key := range s.used.Range {
		dir := key.(string)
		if _, err := os.Stat(dir); err == nil { // else its build failed
			entries[filepath.Join(rootStore, filepath.Base(filepath.Dir(dir)), filepath.Base(dir))] = dir
		}
	}
	return entries, err
}

// Layers returns the image's folders, topmost last. Those above the first mark
// what they delete as overlayfs does.
func (i Image) Layers() []string { return slices.Concat(i.below, []string{i.Dir}) }
