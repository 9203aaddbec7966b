package agents

import (
	"embed"
	"path"
	"runtime"
)

// The lock files of a built-in profile are in locks/NAME. Where architectures differ,
// each has its own file, such as arm64.conda.txt.
//
//go:embed locks
var locks embed.FS

// Locked returns a lock file for this machine, or nil if the recipe has none of that kind.
func (r Recipe) Locked(file string) []byte {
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

// KeepUnlocked makes p use the install that an earlier lab made without lock files, if the
// cache still has it. A run that began with that install can then go on.
func (p *Profile) KeepUnlocked() {
	unlocked := p.Recipe
	unlocked.lock = ""
	p.Unlocked = &unlocked
}
