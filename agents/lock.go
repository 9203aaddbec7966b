package agents

import (
	"embed"
	"path"
	"runtime"
	"slices"
	"strings"
)

// The lock files of a built-in profile are in locks/NAME. Where architectures differ,
// each has its own file, such as arm64.conda.txt. Crates bring their own Cargo.lock.
const (
	lockNPM   = "package-lock.json"
	lockPyPI  = "requirements.txt"
	lockConda = "conda.txt"
)

//go:embed locks
var locks embed.FS

// locked returns a lock file for this machine, or nil if the recipe has none of that kind.
func (r recipe) locked(file string) []byte {
	if r.lock == "" {
		return nil
	}
	for _, name := range []string{runtime.GOARCH + "." + file, file} {
		if data, err := locks.ReadFile(path.Join("locks", r.lock, name)); err == nil {
			return data
		}
	}
	return nil
}

// lockDigest identifies the lock files. It is "" if there are none.
func (r recipe) lockDigest() string {
	npm, pypi, conda := r.locked(lockNPM), r.locked(lockPyPI), r.locked(lockConda)
	if len(npm)+len(pypi)+len(conda) == 0 {
		return ""
	}
	return digest(npm, pypi, conda)
}

// runtimeSpecs are the conda-forge packages that the recipe asks for.
func (r recipe) runtimeSpecs() []string {
	specs := slices.Clone(r.Runtime)
	if r.PyPI != "" || len(r.PyPIExtra) > 0 {
		if !slices.ContainsFunc(specs, func(s string) bool { return strings.TrimRight(s, " =<>!~.,*0123456789") == "python" }) {
			specs = append(specs, "python=3.12")
		}
		specs = append(specs, "pip")
	}
	return specs
}
