//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	_ "embed" // the keys
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/sandbox/registry"
)

// Image is an unpacked root folder, and its defaults.
type Image struct {
	Dir     string
	Digest  string
	Env     []string
	WorkDir string
	User    string

	below []string // the layers under Dir, if it holds only changes
}

// Layers returns the image's folders, topmost last. Those above the first mark
// what they delete as overlayfs does.
func (i Image) Layers() []string { return slices.Concat(i.below, []string{i.Dir}) }

const debianRelease = "bookworm"

// debianKeys are the public keys that sign the archives of Debian 12 and 13. A host's own may be older, or absent.
// They are the six files debian-archive-{bookworm,trixie}-*.gpg of debian-archive-keyring 2023.3+deb12u2, joined.
//
//go:embed debian-keys.gpg
var debianKeys []byte

var debianSources = []string{
	"deb http://deb.debian.org/debian " + debianRelease + " main",
	"deb http://deb.debian.org/debian " + debianRelease + "-updates main",
	"deb http://security.debian.org/debian-security " + debianRelease + "-security main",
}

var debianPackages = []string{
	"bash", "ca-certificates", "curl", "file", "git", "jq", "less", "make", "netbase", "patch", "procps",
	"python-is-python3", "python3", "python3-pip", "python3-pytest", "python3-venv", "ripgrep", "sqlite3", "tini",
	"tzdata", "unzip", "xz-utils",
}

// finishImage runs in the new image. The links keep Node and Go on the PATH of a login shell.
const finishImage = `set -e
userdel "$(id -nu 1000 2>/dev/null)" 2>/dev/null || true
useradd --uid 1000 --user-group --home-dir ` + Home + ` --shell /bin/bash agent
for program in node npm npx; do ln -sf ` + NodeDir + `/bin/$program /usr/local/bin/; done
for program in go gofmt; do ln -sf ` + goDir + `/bin/$program /usr/local/bin/; done
`

var defaultRecipe = fmt.Sprintf("debian-%s %s %s", debianRelease, debianPackages, finishImage)

// DefaultImageBuilt reports whether the default image, made without a base, is
// in the cache. It needs no [Enter].
func DefaultImageBuilt() bool {
	_, hasDebian := Lookup("images", defaultRecipe)
	_, hasGo := Lookup("images", goRecipe)
	return hasDebian && hasGo
}

// DefaultImage returns Debian with the tools that tasks expect, building it on first use.
func (s *Sandbox) DefaultImage(ctx context.Context) (Image, error) {
	image, err := s.debian(ctx)
	if err != nil {
		return Image{}, err
	}
	// Go lies under Debian, so that Dir stays the folder of Debian's own files.
	layer, err := s.Cached(ctx, "images", goRecipe, func(dir string) error {
		if _, err := s.Conda(ctx, filepath.Join(dir, goDir), goDir, goPackage); err != nil {
			return err
		}
		s.Logf("Compiling Go's standard library for the jail's image, once")
		err := s.Build(ctx, "compiling Go's standard library", Spec{
			Image: image, Upper: dir, Root: true, bootstrap: true, Args: []string{"bash", "-c", finishGo},
		})
		return errors.Join(err, os.RemoveAll(filepath.Join(dir, "tmp")))
	})
	if err != nil {
		return Image{}, fmt.Errorf("installing Go: %w", err)
	}
	image.below = slices.Concat([]string{layer}, image.below)
	image.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(image.Digest+goPackage)))
	return image, nil
}

// debian returns the default image without Go. lab's own downloads run in it.
func (s *Sandbox) debian(ctx context.Context) (Image, error) {
	if s.opts.Base != "" {
		base, err := s.ImportImage(ctx, s.opts.Base)
		if err != nil {
			return Image{}, err
		}
		return s.addPackages(ctx, base, append([]string{"passwd"}, debianPackages...), finishImage)
	}
	dir, err := s.Cached(ctx, "images", defaultRecipe, func(dir string) error { return s.bootstrapDebian(ctx, dir) })
	if err != nil {
		return Image{}, err
	}
	return debianImage(Image{Dir: dir})
}

// debianImage sets the digest, which is that of the installed packages and their versions.
func debianImage(image Image) (Image, error) {
	packages, err := os.ReadFile(filepath.Join(image.Dir, "var/lib/dpkg/status"))
	image.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(packages))
	return image, err
}

func (s *Sandbox) bootstrapDebian(ctx context.Context, dir string) error {
	if err := cmp.Or(mayDownload(), firstProblem(imageChecks())); err != nil {
		return err
	}
	s.Logf("Building the jail's image from Debian's packages, once (about 100 MB to download)")
	keyring := filepath.Join("/tmp", s.lease.name+"-"+rand.Text()+".gpg") // apt reads it as a user who cannot enter the store
	if err := renameio.WriteFile(keyring, debianKeys, 0o644, renameio.IgnoreUmask()); err != nil {
		return err
	}
	defer os.Remove(keyring)
	args := []string{
		"--mode=root", "--variant=apt", "--keyring=" + keyring, "--include=" + strings.Join(debianPackages, ","), "--dpkgopt=force-unsafe-io",
	}
	for _, unused := range []string{"doc/*", "man/*", "info/*", "locale/*/LC_MESSAGES/*"} {
		args = append(args, "--dpkgopt=path-exclude=/usr/share/"+unused)
	}
	args = append(args, `--customize-hook=chroot "$1" sh -c "$FINISH"`, debianRelease, dir)
	// The sources are whole lines, because mmdebstrap would tie a bare URL to the host's keyring.
	if mirror := os.Getenv(registry.DebianVariable); mirror != "" {
		args = append(args, "deb "+mirror+" "+debianRelease+" main", `--customize-hook=rm "$1/etc/apt/sources.list"`)
	} else {
		args = append(args, debianSources...)
	}
	cmd := exec.CommandContext(ctx, "mmdebstrap", args...)
	cmd.Env = append(os.Environ(), "FINISH="+finishImage, "PATH="+systemPath, "TMPDIR=/tmp")
	// In namespaces of its own, a cancelled build leaves no process and no mount in dir.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	cmd.WaitDelay = 10 * time.Second
	var out plain.Tail
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Run(); err != nil {
		return hint.With(fmt.Errorf("mmdebstrap: %w\n%s", err, out.Lines(12)), "check the network, or name another mirror in %s", registry.DebianVariable)
	}
	return nameLocalhost(dir)
}

// nameLocalhost replaces the files that an image has from the host that built it, or lacks.
func nameLocalhost(dir string) error {
	return errors.Join(
		os.MkdirAll(filepath.Join(dir, "etc"), 0o755),
		replaceFile(filepath.Join(dir, "etc/hostname"), "localhost\n"),
		replaceFile(filepath.Join(dir, "etc/resolv.conf"), "nameserver 127.0.0.1\n"),
		replaceFile(filepath.Join(dir, "etc/hosts"), "127.0.0.1 localhost\n::1 localhost\n"),
	)
}

// replaceFile writes a file without following a link in its place.
func replaceFile(path, text string) error {
	return errors.Join(os.RemoveAll(path), os.WriteFile(path, []byte(text), 0o644))
}

// Derive returns the default image with more of Debian's packages. Its Dir holds only the additions.
func (s *Sandbox) Derive(ctx context.Context, packages ...string) (Image, error) {
	base, err := s.DefaultImage(ctx)
	if err != nil {
		return Image{}, err
	}
	return s.addPackages(ctx, base, packages, "")
}

const installPackages = `set -e
if [ -n "$MIRROR" ]; then
  . /etc/os-release
  rm -f /etc/apt/sources.list.d/*
  echo "deb $MIRROR $VERSION_CODENAME main" > /etc/apt/sources.list
fi
apt-get -o Acquire::Retries=3 -o Acquire::Check-Valid-Until=true update
apt-get -o Acquire::Retries=3 install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io -- "$@"
apt-get clean
[ -z "$MIRROR" ] || rm /etc/apt/sources.list
rm -rf /var/lib/apt/lists/*
`

func (s *Sandbox) addPackages(ctx context.Context, base Image, packages []string, finish string) (Image, error) {
	dir, err := s.Cached(ctx, "images", fmt.Sprintf("%s %s %s", strings.Join(packages, "_"), base.Digest, finish), func(dir string) error {
		s.Logf("Adding Debian's %s to an image, once", strings.Join(packages, ", "))
		env := []string{"DEBIAN_FRONTEND=noninteractive"}
		if os.Getenv(registry.DebianVariable) != "" {
			env = append(env, "MIRROR="+registry.Debian)
		}
		err := s.Download(ctx, "apt-get", Spec{
			Image: base, Upper: dir, Env: env, Root: true, bootstrap: true,
			Args: append([]string{"sh", "-c", installPackages + finish, "sh"}, packages...),
		})
		if err != nil {
			return err
		}
		return errors.Join(nameLocalhost(dir), os.RemoveAll(filepath.Join(dir, filepath.Dir(jailProxy))))
	})
	if err != nil {
		return Image{}, err
	}
	return debianImage(Image{Dir: dir, below: base.Layers()})
}

const (
	// Debian's Go is too old for today's projects, so the image takes conda-forge's.
	goPackage = "go-nocgo=1.26.3"
	goDir     = "/opt/lab/go"
	goCache   = "/var/cache/go-build"
)

// finishGo compiles the most used part of the standard library, which Go ships only
// as source. Without this, the first build in every jail would take many seconds.
// The cache's files are dated in the future, so that Go neither touches nor trims them.
const finishGo = `set -e
root=` + goDir + `/go
printf 'GOCACHE=%s\nCGO_ENABLED=0\n' ` + goCache + ` >>$root/go.env
rm -rf $root/test $root/api
find $root/src -name testdata -prune -exec rm -rf {} +
export HOME=/tmp/home
mkdir -p /tmp/warm && cd /tmp/warm
printf 'module warm\ngo 1.26\n' >go.mod
{
  echo 'package warm'
  for name in bufio bytes cmp container/heap container/list context crypto/sha256 encoding/base64 encoding/csv encoding/hex \
    encoding/json errors flag io/ioutil log maps math/big math/rand net net/url os/exec regexp slices testing text/template; do
    echo "import _ \"$name\""
  done
} >warm_test.go
go test .
cd / && rm -rf /tmp/warm /tmp/home
chmod -R a+rwX ` + goCache + `
find ` + goCache + ` -type f -exec touch -d 2100-01-01 {} +
`

const goRecipe = goPackage + " " + finishGo
