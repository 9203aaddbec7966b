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
	"strings"
	"syscall"
	"time"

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
	files tree   // the local build, if it is one
	sum   string // its digest
	key   string
}

func (r recipe) plan() (plan, error) {
	r, err := r.forArch(runtime.GOARCH)
	p := plan{recipe: r}
	if err == nil && r.local() {
		if p.files, err = r.listLocal(); err == nil {
			p.sum, err = p.files.digest()
		}
		r.NPM, r.PyPI, r.Crate, r.Path = "", "", "", "" // where a build lies does not matter
	}
	label := cmp.Or(p.kind(), "other") // for people who look into the cache
	if p.fromRegistry() {
		label = path.Base(p.source()) + "@" + p.Version
	}
	p.key = label + " " + digest(layoutVersion, runtime.GOARCH, p.kind(), r, p.sum)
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

// Install puts into the cache, side by side, those of profiles that are not
// there yet. Both results have an element for each profile, and one of the two
// is nil. Profiles with the same [install] table share one install.
func Install(ctx context.Context, sb *sandbox.Sandbox, profiles []*Profile, progress io.Writer) ([]*Agent, []error) {
	installed, errs := make([]*Agent, len(profiles)), make([]error, len(profiles))
	lines := log.New(progress, "", 0) // one writer at a time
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
