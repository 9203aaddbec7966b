// Package install puts the packages of agents into lab's cache.
//
// Jails that download run only package clients. Whatever comes from a package runs later, in a jail without network.
package install

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"golang.org/x/sync/errgroup"

	"lab/agents"
	"lab/internal/hint"
	"lab/sandbox"
)

// The kinds of folder that this package keeps in the cache.
const (
	kindInstall   = "agents"
	kindBeside    = "agent-files"
	kindToolchain = "toolchains"
)

// layoutVersion is part of every key. Raise it when an old install would no longer work.
const layoutVersion = 1

// An install's folder holds the manifest and, beside it, the part that jails see.
const (
	manifestFile = "manifest.json"
	rootFolder   = "root"
	sourceFile   = "source" // of a local build: where it came from; its time is that of the last use
)

// announce says how much is to be downloaded.
func announce(profiles []*agents.Profile, progress *log.Logger) {
	var count, unknown, megabytes int
	for _, p := range profiles {
		if p.Recipe.Local() || Cached(p) {
			continue
		}
		count, megabytes = count+1, megabytes+p.Recipe.DiskMB
		if p.Recipe.DiskMB == 0 {
			unknown++
		}
	}
	size := "about " + humanize.Bytes(uint64(max(megabytes, 0))*1e6) + " of disk"
	if unknown == count {
		size = "an unknown amount of disk"
	} else if unknown > 0 {
		size += fmt.Sprintf(", and more for %d of unknown size", unknown)
	}
	if count > 0 {
		progress.Printf("Downloading %s, which will take %s", english.Plural(count, "agent", ""), size)
	}
}

// RemoveSuperseded removes all but the last used build of each local agent, and returns how many it removed.
func RemoveSuperseded() (int, error) {
	return sandbox.Prune(kindInstall, func(dirs []string) (superseded []string) {
		used := func(dir string) time.Time {
			if info, err := os.Stat(filepath.Join(dir, sourceFile)); err == nil {
				return info.ModTime()
			}
			return time.Time{}
		}
		slices.SortFunc(dirs, func(a, b string) int { return used(b).Compare(used(a)) })
		seen := map[string]bool{}
		for _, dir := range dirs {
			if source, err := os.ReadFile(filepath.Join(dir, sourceFile)); err == nil && seen[string(source)] {
				superseded = append(superseded, dir)
			} else if err == nil {
				seen[string(source)] = true
			}
		}
		return superseded
	})
}

// Agents puts into the cache, side by side, those of profiles that are not
// there yet. Both results have an element for each profile, and one of the two
// is nil. Profiles with the same [install] table share one install.
func Agents(ctx context.Context, sb *sandbox.Sandbox, profiles []*agents.Profile, progress io.Writer) ([]*agents.Agent, []error) {
	installed, errs := make([]*agents.Agent, len(profiles)), make([]error, len(profiles))
	lines := log.New(progress, "", 0) // one writer at a time
	announce(profiles, lines)
	var group errgroup.Group
	group.SetLimit(min(runtime.NumCPU()+1, 6))
	for i, p := range profiles {
		group.Go(func() error {
			a, err := install(ctx, sb, p, lines)
			if err != nil {
				errs[i] = fmt.Errorf("cannot install %s: %w", p.Name, err)
			}
			installed[i] = a
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return installed, errs
}

func install(ctx context.Context, sb *sandbox.Sandbox, p *agents.Profile, progress *log.Logger) (*agents.Agent, error) {
	if p.WantsLatest() {
		if err := withScratchBuilder(ctx, sb, p, runtime.GOARCH, func(b *builder) error { return b.setLatest(ctx, p) }); err != nil {
			return nil, err
		}
		progress.Printf("The latest version of %s is %s", p.Base, p.Version())
	}
	plan, err := planFor(p)
	if err != nil {
		return nil, err
	}
	in := agents.Installation{Locked: plan.lockDigest() != ""}
	if !plan.empty() {
		dir, err := sb.Cached(ctx, kindInstall, plan.key, func(dir string) error {
			began := time.Now()
			b := &builder{sb: sb, plan: plan, dir: dir, say: func(doing string) { progress.Printf("%s: %s", p.Name, doing) }}
			if err := b.build(ctx); err != nil {
				b.say("failed")
				return err
			}
			b.say("installed in " + time.Since(began).Round(time.Second).String())
			return nil
		})
		if err != nil {
			return nil, err
		}
		if plan.Local() { // in a cache that cannot be written, nothing is cleaned either
			_ = os.WriteFile(filepath.Join(dir, sourceFile), []byte(p.Base+" "+plan.Source()), 0o644)
		}
		data, err := os.ReadFile(filepath.Join(dir, manifestFile))
		if err == nil {
			err = json.Unmarshal(data, &in.Manifest)
		}
		if err != nil {
			return nil, hint.With(err, "delete %s, and lab will install it again", hint.Quote(dir))
		}
		in.Root = filepath.Join(dir, rootFolder)
	}
	if len(p.Beside) > 0 {
		files := tree{files: p.Beside}
		if in.BesideSum, err = files.digest(); err != nil {
			return nil, err
		}
		if in.BesideRoot, err = sb.Cached(ctx, kindBeside, in.BesideSum, files.copyTo); err != nil {
			return nil, err
		}
	}
	return agents.New(p, in), nil
}
