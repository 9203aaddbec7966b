package install

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/pelletier/go-toml/v2"

	"lab/agents"
	"lab/internal/hint"
	"lab/internal/userfile"
)

const (
	wheelDir = workDir + "/wheels"
	pip      = agents.RuntimeDir + "/bin/python -I -m pip --no-input --disable-pip-version-check --quiet"
)

// fetchPyPI downloads wheels, and never a source package: pip would run its
// build code to learn what it needs.
func (b *builder) fetchPyPI(ctx context.Context) error {
	if b.PyPI == "" && len(b.PyPIExtra) == 0 {
		return nil
	}
	wanted, download := b.pypiSpecs(), b.pypiSpecs()
	switch {
	case b.PyPI == "" || !b.Local():
	case strings.HasSuffix(b.PyPI, ".whl"):
		wanted = append(wanted, b.localSource())
		download = wanted
		_, version := wheelName(filepath.Base(b.PyPI))
		b.manifest.Version = version + "+local"
	default:
		needs, version, err := readProject(b.PyPI)
		if err != nil {
			return hint.With(err, "build a wheel with `pip wheel --no-deps .`, and name that")
		}
		wanted, download = append(wanted, sourceDir), append(download, needs...)
		b.manifest.Version = strings.TrimPrefix(cmp.Or(version, b.tagged)+"+local", "+")
	}

	b.say("downloading from PyPI")
	flags, err := b.emptyWheels()
	if err != nil {
		return err
	}
	download = slices.Concat(flags, []string{"--"}, download)
	if lock := b.Locked(lockPyPI); lock != nil {
		if err := os.WriteFile(b.host(onlineDir+"/"+lockPyPI), lock, 0o644); err != nil {
			return err
		}
		download = []string{"--no-deps", "--require-hashes", "--requirement", lockPyPI}
	}
	const script = `mkdir ` + wheelDir + `; TMPDIR=$PWD ` + pip + ` download --no-cache-dir --only-binary=:all: --dest ` + wheelDir + ` "$@"`
	if err := b.online(ctx, "pip", script, download...); err != nil {
		return err
	}
	wheels, err := os.ReadDir(b.host(wheelDir))
	if err != nil {
		return err
	}
	for _, w := range wheels {
		name, version := wheelName(w.Name())
		b.manifest.Packages["pypi:"+name] = version
		if b.manifest.Sums[w.Name()], err = fileSum(filepath.Join(b.host(wheelDir), w.Name())); err != nil {
			return err
		}
	}
	b.later = append(b.later, func(ctx context.Context) error {
		b.say("installing wheels, without network")
		var pretend string
		if b.tagged != "" { // for the build tools that would ask git
			pretend = fmt.Sprintf("SETUPTOOLS_SCM_PRETEND_VERSION=%s PDM_BUILD_SCM_VERSION=%[1]s "+
				"POETRY_DYNAMIC_VERSIONING_BYPASS=%[1]s UV_DYNAMIC_VERSIONING_BYPASS=%[1]s ", b.tagged)
		}
		// Bytecode is compiled now, or every trial would pay for it on the read-only install.
		return b.offline(ctx, "pip", pretend+pip+` install --root-user-action=ignore --no-index --find-links `+wheelDir+` -- "$@"`, wanted...)
	})
	return nil
}

// emptyWheels writes a wheel without code for each package that the runtime provides, since pip
// would insist on downloading one. It returns the flags with which pip finds them.
func (b *builder) emptyWheels() (flags []string, err error) {
	for _, spec := range b.PyPIProvided {
		name, version, _ := strings.Cut(spec, "==")
		stem := strings.ReplaceAll(name, "-", "_") + "-" + version
		var wheel bytes.Buffer
		archive := zip.NewWriter(&wheel)
		err = errors.Join(err, archive.AddFS(fstest.MapFS{
			stem + ".dist-info/METADATA": {Data: []byte("Metadata-Version: 2.1\nName: " + name + "\nVersion: " + version + "\n")},
			stem + ".dist-info/WHEEL":    {Data: []byte("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")},
		}), archive.Close(), os.WriteFile(b.host(onlineDir+"/"+stem+"-py3-none-any.whl"), wheel.Bytes(), 0o644))
		flags = []string{"--find-links=" + onlineDir}
	}
	return flags, err
}

// pypiSpecs are the packages to take from the index.
func (r plan) pypiSpecs() []string {
	if r.PyPI == "" || r.Local() {
		return slices.Clone(r.PyPIExtra)
	}
	return append(slices.Clone(r.PyPIExtra), r.PyPI+"=="+r.Version)
}

var (
	versionFromGit = regexp.MustCompile(`hatch-vcs|setuptools[-_]scm|dynamic-versioning|source *= *"scm"`)
	versionInTag   = regexp.MustCompile(`\d+(?:\.\d+)+`)
)

// taggedVersion is the version that a Python project in dir takes from git's tags, which no jail sees.
// It is "" for a project that states its own.
func taggedVersion(dir string) string {
	if data, err := userfile.Read(filepath.Join(dir, "pyproject.toml")); err != nil || !versionFromGit.Match(data) {
		return ""
	}
	tag, _ := exec.Command("git", "-C", dir, "describe", "--tags", "--abbrev=0").Output() // it may have no tag yet
	return cmp.Or(string(versionInTag.Find(tag)), "0.0.0")
}

func wheelName(file string) (name, version string) {
	name, rest, _ := strings.Cut(file, "-")
	version, _, _ = strings.Cut(rest, "-")
	return strings.ToLower(strings.ReplaceAll(name, "_", "-")), version
}

// readProject returns what the Python project in dir needs, to be built and to run.
func readProject(dir string) (needs []string, version string, err error) {
	data, err := userfile.Read(filepath.Join(dir, "pyproject.toml"))
	if err != nil {
		return nil, "", err
	}
	var file struct {
		Project struct {
			Version               string
			Dependencies, Dynamic []string
		}
		Build struct{ Requires []string } `toml:"build-system"`
	}
	if err := toml.Unmarshal(data, &file); err != nil {
		return nil, "", fmt.Errorf("pyproject.toml: %w", err)
	}
	if slices.Contains(file.Project.Dynamic, "dependencies") {
		return nil, "", errors.New("pyproject.toml does not list its dependencies")
	}
	if file.Build.Requires == nil {
		file.Build.Requires = []string{"setuptools"} // pip's default
	}
	needs = slices.Concat(file.Build.Requires, file.Project.Dependencies)
	if i := slices.IndexFunc(needs, func(s string) bool {
		return strings.Contains(s, "@") || strings.HasPrefix(s, ".") || strings.HasPrefix(s, "/")
	}); i >= 0 {
		return nil, "", fmt.Errorf("pyproject.toml needs %q, which is not from a registry", needs[i])
	}
	return needs, file.Project.Version, nil
}
