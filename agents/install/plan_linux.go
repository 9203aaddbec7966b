package install

import (
	"cmp"
	"path"
	"runtime"
	"slices"
	"strings"

	"lab/agents"
	"lab/sandbox"
)

// The kinds of lock file. Crates bring their own Cargo.lock.
const (
	lockNPM   = "package-lock.json"
	lockPyPI  = "requirements.txt"
	lockConda = "conda.txt"
)

// plan is a recipe made ready for this machine.
type plan struct {
	agents.Recipe
	files  tree   // the local build, if it is one
	sum    string // its digest
	tagged string // its version, if that comes from git
	key    string
}

func newPlan(r agents.Recipe) (plan, error) {
	r, err := r.ForArch(runtime.GOARCH)
	p := plan{Recipe: r}
	if err == nil && r.Local() {
		if p.files, err = listLocal(r); err == nil {
			p.sum, err = p.files.digest()
		}
		if r.PyPI != "" {
			p.tagged = taggedVersion(r.PyPI)
		}
		r.NPM, r.PyPI, r.Crate, r.Path = "", "", "", "" // where a build lies does not matter
	}
	label := cmp.Or(p.Kind(), "other") // for people who look into the cache
	if p.FromRegistry() {
		label = path.Base(p.Source()) + "@" + p.Version
	}
	p.key = label + " " + agents.Digest(layoutVersion, runtime.GOARCH, p.Kind(), r, p.sum) + p.lockDigest() + p.tagged
	return p, err
}

// planFor prefers the profile's recipe without lock files, if it has one whose install is in the cache.
func planFor(p *agents.Profile) (plan, error) {
	if p.Unlocked != nil {
		if unlocked, err := newPlan(*p.Unlocked); err == nil && unlocked.cached() {
			return unlocked, nil
		}
	}
	return newPlan(p.Recipe)
}

func (r plan) cached() bool {
	_, ok := sandbox.Lookup(kindInstall, r.key)
	return ok || r.empty()
}

// Cached reports whether [Agents] would find p in the cache.
func Cached(p *agents.Profile) bool {
	plan, err := planFor(p)
	return err == nil && plan.cached()
}

// empty reports whether the agent runs from the image alone.
func (r plan) empty() bool {
	return r.Source()+r.Script == "" && len(r.NPMExtra)+len(r.PyPIExtra)+len(r.Runtime) == 0
}

// npmArgs are the arguments that say what npm is to install.
func (r plan) npmArgs(localSource string) []string {
	args := slices.Clone(r.NPMFlags)
	if r.Before != "" {
		args = append(args, "--before="+r.Before)
	}
	if r.NPM != "" && r.Local() {
		args = append(args, localSource)
	} else if r.NPM != "" {
		args = append(args, r.NPM+"@"+r.Version)
	}
	return append(args, r.NPMExtra...)
}

// lockDigest identifies the lock files. It is "" if there are none.
func (r plan) lockDigest() string {
	npm, pypi, conda := r.Locked(lockNPM), r.Locked(lockPyPI), r.Locked(lockConda)
	if len(npm)+len(pypi)+len(conda) == 0 {
		return ""
	}
	return agents.Digest(npm, pypi, conda)
}

// runtimeSpecs are the conda-forge packages that the recipe asks for.
func (r plan) runtimeSpecs() []string {
	specs := slices.Clone(r.Runtime)
	if r.PyPI != "" || len(r.PyPIExtra) > 0 {
		if !slices.ContainsFunc(specs, func(s string) bool { return strings.TrimRight(s, " =<>!~.,*0123456789") == "python" }) {
			specs = append(specs, "python=3.12")
		}
		specs = append(specs, "pip")
	}
	return specs
}
