package agents

import (
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"lab/internal/hint"
)

// Recipe is a profile's [install] table. NPM, PyPI and Crate each hold a
// package's name, or the absolute path of a local build.
type Recipe struct {
	Version   string            `toml:"version" json:",omitempty"`
	NPM       string            `toml:"npm" json:",omitempty"`
	NPMExtra  []string          `toml:"npm_extra" json:",omitempty"`
	NPMFlags  []string          `toml:"npm_flags" json:",omitempty"`
	Before    string            `toml:"npm_before" json:",omitempty"`
	PyPI      string            `toml:"pypi" json:",omitempty"`
	PyPIExtra []string          `toml:"pypi_extra" json:",omitempty"`
	Crate     string            `toml:"crate" json:",omitempty"`
	URL       string            `toml:"url" json:",omitempty"`
	SHA256    map[string]string `toml:"sha256" json:",omitempty"` // by architecture
	Path      string            `toml:"path" json:",omitempty"`
	Runtime   []string          `toml:"runtime" json:",omitempty"`
	Script    string            `toml:"script" json:",omitempty"`

	PyPIProvided []string `toml:"pypi_provided" json:",omitempty"` // dependencies without a wheel, which Runtime has

	DiskMB int    `toml:"disk_mb" json:"-"` // about how much the install takes
	lock   string // the built-in profile whose lock files hold for these packages, or ""
}

// derive applies a variant's table, whose relative paths start at dir.
func (r Recipe) derive(v Recipe, dir string) Recipe {
	local := func(spec string) string {
		if spec = strings.TrimSpace(spec); strings.HasPrefix(spec, ".") || strings.HasPrefix(spec, "~/") {
			return hostPath(dir, spec)
		}
		return spec
	}
	v.NPM, v.PyPI, v.Crate, v.URL = local(v.NPM), local(v.PyPI), local(v.Crate), strings.TrimSpace(v.URL)
	if v.Path != "" {
		v.Path = hostPath(dir, v.Path)
	}
	if v.Kind() != "" {
		if v.Kind() != r.Kind() {
			r = Recipe{} // its extras and its script were for another kind of package
		}
		r.NPM, r.PyPI, r.Crate, r.URL, r.Path, r.SHA256, r.Before = v.NPM, v.PyPI, v.Crate, v.URL, v.Path, nil, ""
	}
	if v.Kind()+v.Version+v.Before != "" || len(v.NPMExtra)+len(v.NPMFlags)+len(v.PyPIExtra) > 0 || v.Runtime != nil {
		r.lock = v.lock
	}
	r.DiskMB = cmp.Or(v.DiskMB, r.DiskMB)
	if v.Version != "" || len(v.NPMExtra) > 0 {
		r.Before = "" // what is named now may be newer
	}
	r.Version = cmp.Or(strings.TrimSpace(v.Version), r.Version)
	r.Before = cmp.Or(strings.TrimSpace(v.Before), r.Before)
	r.NPMExtra = slices.Concat(r.NPMExtra, v.NPMExtra)
	r.NPMFlags = slices.Concat(r.NPMFlags, v.NPMFlags)
	r.PyPIExtra = slices.Concat(r.PyPIExtra, v.PyPIExtra)
	r.PyPIProvided = slices.Concat(r.PyPIProvided, v.PyPIProvided)
	r.Script = cmp.Or(v.Script, r.Script)
	if v.Runtime != nil {
		r.Runtime = v.Runtime
	}
	if v.SHA256 != nil {
		r.SHA256 = map[string]string{}
		for arch, sum := range v.SHA256 {
			r.SHA256[fold(arch)] = fold(sum)
		}
	}
	return r
}

// Source is the agent itself: a package's name, a URL, a path, or "".
func (r Recipe) Source() string { return cmp.Or(r.NPM, r.PyPI, r.Crate, r.URL, r.Path) }

// Kind is the key that names the source, or "".
func (r Recipe) Kind() string {
	switch r.Source() {
	case "":
		return ""
	case r.NPM:
		return "npm"
	case r.PyPI:
		return "pypi"
	case r.Crate:
		return "crate"
	case r.URL:
		return "url"
	default:
		return "path"
	}
}

// Local reports whether the source is a file or folder of the host.
func (r Recipe) Local() bool { return filepath.IsAbs(r.Source()) }

// FromRegistry reports whether the source is a package with a version.
func (r Recipe) FromRegistry() bool { return r.NPM+r.PyPI+r.Crate != "" && !r.Local() }

// ForArch fills in the templates.
func (r Recipe) ForArch(arch string) (Recipe, error) {
	f := &filler{data: struct{ Version, Arch, NodeArch, Machine string }{
		r.Version, arch,
		cmp.Or(map[string]string{"amd64": "x64"}[arch], arch),
		cmp.Or(map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[arch], arch),
	}}
	r.NPM, r.PyPI, r.Crate = f.fill("npm", r.NPM), f.fill("pypi", r.PyPI), f.fill("crate", r.Crate)
	r.NPMExtra, r.PyPIExtra = f.fillAll("npm_extra", r.NPMExtra), f.fillAll("pypi_extra", r.PyPIExtra)
	r.URL, r.Script = f.fill("url", r.URL), f.fill("script", r.Script)
	return r, f.err
}

var (
	packagePattern = regexp.MustCompile(`^(@[\w.-]+/)?\w[\w.-]*(\[[\w,.-]+\])?$`)
	sumPattern     = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

func checkVersion(version string) error {
	if version != latest && (!versionPattern.MatchString(version) || strings.HasSuffix(version, ".x")) {
		return hint.With(fmt.Errorf("%q is not an exact version", version), "name one such as 1.2.3, or latest")
	}
	return nil
}

func (r Recipe) check() error {
	r, err := r.ForArch(runtime.GOARCH)
	if err != nil {
		return err
	}
	sources := slices.DeleteFunc([]string{r.NPM, r.PyPI, r.Crate, r.URL, r.Path}, func(s string) bool { return s == "" })
	if len(sources) > 1 {
		return hint.With(errors.New("name only one of npm, pypi, crate, url and path"), "further packages go in npm_extra and pypi_extra")
	}
	if r.FromRegistry() {
		if !packagePattern.MatchString(sources[0]) {
			return hint.With(fmt.Errorf("%q is not a package's name", sources[0]), `its version goes in "version"; a local build's path starts with "./"`)
		}
		if err := checkVersion(r.Version); err != nil {
			return fmt.Errorf("version: %w", err)
		}
	}
	for _, spec := range slices.Concat(r.NPMExtra, r.PyPIExtra, r.Runtime) {
		if spec == "" || strings.HasPrefix(spec, "-") || strings.HasPrefix(spec, ".") || strings.Contains(spec, "://") {
			return fmt.Errorf("%q is not a package in a registry", spec)
		}
	}
	for _, spec := range r.PyPIProvided {
		if name, version, _ := strings.Cut(spec, "=="); !namePattern.MatchString(fold(name)) || !versionPattern.MatchString(version) {
			return fmt.Errorf(`pypi_provided: %q is not a package with its version, such as "name==1.2"`, spec)
		}
	}
	if _, err := time.Parse(time.DateOnly, r.Before); r.Before != "" && err != nil {
		return fmt.Errorf(`npm_before: %q is not a date, such as "2026-12-01"`, r.Before)
	}
	if r.Local() {
		if _, err := os.Stat(r.Source()); err != nil {
			return err
		}
	}
	return r.checkRelease()
}

func (r Recipe) checkRelease() error {
	if r.URL == "" {
		return nil
	}
	if !strings.HasPrefix(r.URL, "https://") && !strings.HasPrefix(r.URL, "http://") {
		return fmt.Errorf("url: %q does not start with https://", r.URL)
	}
	if len(r.SHA256) == 0 {
		return hint.With(errors.New("a url needs a checksum"), `add sha256.%s = "..."`, runtime.GOARCH)
	}
	for arch, sum := range r.SHA256 {
		if archs := []string{"amd64", "arm64"}; !slices.Contains(archs, arch) {
			return hint.Unknown("architecture", arch, archs)
		}
		if !sumPattern.MatchString(sum) {
			return fmt.Errorf("sha256.%s is not 64 hexadecimal digits", arch)
		}
	}
	return nil
}

// Digest identifies plain data.
func Digest(values ...any) string {
	data, _ := json.Marshal(values) // strings, numbers and tables of them always encode
	return fmt.Sprintf("%x", sha256.Sum256(data))
}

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
