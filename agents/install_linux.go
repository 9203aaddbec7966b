package agents

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"golang.org/x/sync/errgroup"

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

// manifest says what an install holds.
type manifest struct {
	Version  string            `json:"version,omitempty"` // the agent's own
	Packages map[string]string `json:"packages,omitempty"`
	Sums     map[string]string `json:"sums,omitempty"` // of what was downloaded or copied
}

// plan is a recipe made ready for this machine.
type plan struct {
	recipe
	files  tree   // the local build, if it is one
	sum    string // its digest
	tagged string // its version, if that comes from git
	key    string
}

func (r recipe) plan() (plan, error) {
	r, err := r.forArch(runtime.GOARCH)
	p := plan{recipe: r}
	if err == nil && r.local() {
		if p.files, err = r.listLocal(); err == nil {
			p.sum, err = p.files.digest()
		}
		if r.PyPI != "" {
			p.tagged = taggedVersion(r.PyPI)
		}
		r.NPM, r.PyPI, r.Crate, r.Path = "", "", "", "" // where a build lies does not matter
	}
	label := cmp.Or(p.kind(), "other") // for people who look into the cache
	if p.fromRegistry() {
		label = path.Base(p.source()) + "@" + p.Version
	}
	p.key = label + " " + digest(layoutVersion, runtime.GOARCH, p.kind(), r, p.sum) + r.lockDigest() + p.tagged
	return p, err
}

// Installed reports whether [Install] would find p in the cache.
func (p *Profile) Installed() bool {
	if p.recipe.empty() {
		return true
	}
	plan, err := p.recipe.plan()
	if err != nil {
		return false
	}
	_, ok := sandbox.Lookup(kindInstall, plan.key)
	return ok
}

// KeepUnlocked makes p use the install that an earlier lab made without lock files, if the
// cache still has it. A run that began with that install can then go on.
func (p *Profile) KeepUnlocked() {
	unlocked := *p
	unlocked.recipe.lock = ""
	if unlocked.Installed() {
		*p = unlocked
	}
}

// announce says how much is to be downloaded.
func announce(profiles []*Profile, progress *log.Logger) {
	var count, unknown, megabytes int
	for _, p := range profiles {
		if p.recipe.local() || p.Installed() {
			continue
		}
		count, megabytes = count+1, megabytes+p.recipe.DiskMB
		if p.recipe.DiskMB == 0 {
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

// Install puts into the cache, side by side, those of profiles that are not
// there yet. Both results have an element for each profile, and one of the two
// is nil. Profiles with the same [install] table share one install.
func Install(ctx context.Context, sb *sandbox.Sandbox, profiles []*Profile, progress io.Writer) ([]*Agent, []error) {
	installed, errs := make([]*Agent, len(profiles)), make([]error, len(profiles))
	lines := log.New(progress, "", 0) // one writer at a time
	announce(profiles, lines)
	var group errgroup.Group
	group.SetLimit(min(runtime.NumCPU()+1, 6))
	for i, p := range profiles {
		group.Go(func() error {
			a, err := install(ctx, sb, p, lines)
			if err != nil {
				a, errs[i] = nil, fmt.Errorf("cannot install %s: %w", p.Name, err)
			}
			installed[i] = a
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return installed, errs
}

func install(ctx context.Context, sb *sandbox.Sandbox, p *Profile, progress *log.Logger) (*Agent, error) {
	if p.WantsLatest() {
		if err := resolveLatest(ctx, sb, p); err != nil {
			return nil, err
		}
		progress.Printf("The latest version of %s is %s", p.base, p.Version())
	}
	a := &Agent{Profile: p}
	if !p.recipe.empty() {
		plan, err := p.recipe.plan()
		if err != nil {
			return nil, err
		}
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
		if plan.local() { // in a cache that cannot be written, nothing is cleaned either
			_ = os.WriteFile(filepath.Join(dir, sourceFile), []byte(p.base+" "+plan.source()), 0o644)
		}
		data, err := os.ReadFile(filepath.Join(dir, manifestFile))
		if err == nil {
			err = json.Unmarshal(data, &a.manifest)
		}
		if err != nil {
			return nil, hint.With(err, "delete %s, and lab will install it again", hint.Quote(dir))
		}
		a.root = filepath.Join(dir, rootFolder)
	}
	if len(p.beside) > 0 {
		files := tree{files: p.beside}
		var err error
		if a.besideSum, err = files.digest(); err != nil {
			return nil, err
		}
		if a.besideRoot, err = sb.Cached(ctx, kindBeside, a.besideSum, files.copyTo); err != nil {
			return nil, err
		}
	}
	a.findProgram()
	return a, nil
}

func resolveLatest(ctx context.Context, sb *sandbox.Sandbox, p *Profile) error {
	r, err := p.recipe.forArch(runtime.GOARCH)
	if err != nil {
		return err
	}
	return withScratchBuilder(ctx, sb, r, func(b *builder) error {
		version, err := b.latestVersion(ctx)
		if err != nil {
			return err
		}
		return p.SetLatest(version)
	})
}

// findProgram looks for the command's first word in the install. The install's
// folders never join PATH, where its Python or Node would displace the task's;
// nor does a task's Node ever run the agent.
func (a *Agent) findProgram() {
	name, node := a.command[0], sandbox.NodeDir+"/bin/node"
	if a.peek(runtimeDir+"/bin/node") != nil {
		node = runtimeDir + "/bin/node"
	}
	if name == "node" {
		a.program = []string{node}
		return
	}
	for _, dir := range programDirs {
		program := name
		if !path.IsAbs(name) {
			program = path.Join(installDir, dir, name)
		}
		if head := a.peek(program); bytes.HasPrefix(head, []byte("#!/usr/bin/env node")) {
			a.program = []string{node, program}
			return
		} else if head != nil {
			a.program = []string{program}
			return
		}
	}
}

// peek returns the start of the file that a jail sees at name, or nil unless it is one of the agent's.
func (a *Agent) peek(name string) []byte {
	dir := a.besideRoot
	name, ours := strings.CutPrefix(name, besideDir+"/")
	if !ours {
		dir = a.root
		name, ours = strings.CutPrefix(name, installDir+"/")
	}
	if !ours || dir == "" {
		return nil
	}
	root, err := os.OpenRoot(dir) // a package's links must not lead to the host's files
	if err != nil {
		return nil
	}
	defer root.Close()
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	head := make([]byte, 64)
	n, err := f.Read(head)
	if err != nil {
		return nil
	}
	return head[:n]
}
