package install

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"lab/agents"
	"lab/internal/hint"
	"lab/internal/plain"
	"lab/internal/userfile"
	"lab/sandbox"
)

// Places in an install's jails.
const (
	workDir   = "/opt/lab/work"     // what one step hands to the next
	sourceDir = workDir + "/source" // the local build
	onlineDir = "/opt/lab/online"   // the package clients' caches and logs, which no agent's code may see
)

// builder makes one install. It keeps two kinds of jail apart: those that
// download run only package clients, and those that run anything from a package have no network.
type builder struct {
	plan
	sb       *sandbox.Sandbox
	dir      string
	say      func(doing string)
	image    sandbox.Image
	tools    []sandbox.Mount
	manifest agents.Manifest
	later    []func(context.Context) error // the steps without network that the downloads have left
}

// host is the host's path for a place in the jails.
func (b *builder) host(path string) string {
	if rest, ok := strings.CutPrefix(path, agents.InstallDir); ok {
		return filepath.Join(b.dir, rootFolder, rest)
	}
	return filepath.Join(b.dir, strings.TrimPrefix(path, "/opt/lab/"))
}

func (b *builder) begin(ctx context.Context) (err error) {
	b.manifest = agents.Manifest{Packages: map[string]string{}, Sums: map[string]string{}}
	b.image, err = b.sb.DefaultImage(ctx)
	for _, dir := range []string{agents.InstallDir, workDir, onlineDir} {
		err = errors.Join(err, os.MkdirAll(b.host(dir), 0o755))
	}
	return err
}

func (b *builder) build(ctx context.Context) error {
	// Every download comes before the first jail that could tamper with a client.
	for _, fetch := range []func(context.Context) error{b.begin, b.fetchLocal, b.fetchRuntime, b.fetchRelease, b.fetchNPM, b.fetchPyPI, b.fetchCrate} {
		if err := fetch(ctx); err != nil {
			return err
		}
	}
	for _, step := range append(b.later, b.runScript, b.finish) {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// localSource is the local build's place in the jails.
func (b *builder) localSource() string {
	if userfile.IsRegular(b.Source()) {
		return filepath.Join(sourceDir, filepath.Base(b.Source()))
	}
	return sourceDir
}

func (b *builder) fetchLocal(context.Context) error {
	if !b.Local() {
		return nil
	}
	b.say("copying " + plain.Text(b.Source()))
	if out := b.files.withheld; len(out) > 0 {
		b.say("keeping tasks, runs and secrets out of its jail: " + plain.Line(strings.Join(out, ", "), 300))
	}
	b.manifest.Sums["local"] = b.sum
	if err := b.files.copyTo(b.host(sourceDir)); err != nil || b.Path == "" {
		return err
	}
	b.later = append(b.later, func(ctx context.Context) error { return b.unpack(ctx, b.localSource()) })
	return nil
}

func (b *builder) fetchRuntime(ctx context.Context) error {
	specs := b.runtimeSpecs()
	if len(specs) == 0 {
		return nil
	}
	b.say("downloading " + strings.Join(specs, ", "))
	if lock := b.Locked(lockConda); lock != nil {
		specs = strings.Split(strings.TrimSpace(string(lock)), "\n")
	}
	resolved, err := b.sb.Conda(ctx, b.host(agents.RuntimeDir), agents.RuntimeDir, specs...)
	for name, version := range resolved {
		b.manifest.Packages["conda:"+name] = version
	}
	return err
}

func (b *builder) runScript(ctx context.Context) error {
	if b.Script == "" {
		return nil
	}
	b.say("running its install script, without network")
	var path string
	for _, dir := range agents.ProgramDirs {
		path += filepath.Join(agents.InstallDir, dir) + ":"
	}
	return b.offline(ctx, "its install script", "PATH="+path+"$PATH\n"+b.Script)
}

// finish makes the install readable by the jail's user and writable by nobody
// else, and drops what only the steps needed.
func (b *builder) finish(ctx context.Context) error {
	if err := b.offline(ctx, "setting permissions", `mkdir -p "$1"; chmod -R u+w,a+rX,go-w,a-s . "$2"`, agents.BesideDir, workDir); err != nil {
		return err
	}
	for _, dir := range []string{workDir, onlineDir} {
		if err := os.RemoveAll(b.host(dir)); err != nil {
			return err
		}
	}
	maps.DeleteFunc(b.manifest.Sums, func(_, sum string) bool { return sum == "" })
	data, err := json.Marshal(b.manifest)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.dir, manifestFile), data, 0o644)
}

// online runs a shell script that downloads, and runs none of the agent's code.
func (b *builder) online(ctx context.Context, what, script string, args ...string) error {
	spec := b.spec(onlineDir, script, args)
	spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: b.host(onlineDir), Target: onlineDir, Writable: true})
	return hint.With(b.sb.Download(ctx, what, spec, b.URL), "check the name and version, and that this machine reaches the registry")
}

// offline runs a shell script in the install's folder, with only loopback.
func (b *builder) offline(ctx context.Context, what, script string, args ...string) error {
	spec := b.spec(agents.InstallDir, script, args)
	spec.Env = []string{"npm_config_offline=true"} // or npm retries for minutes
	return b.sb.Build(ctx, what, spec)
}

func (b *builder) spec(dir, script string, args []string) sandbox.Spec {
	return sandbox.Spec{
		Image: b.image,
		Args:  slices.Concat([]string{"bash", "-euc", script, "install"}, args),
		Dir:   dir,
		Root:  true,
		Mounts: append([]sandbox.Mount{
			{Source: b.host(agents.InstallDir), Target: agents.InstallDir, Writable: true},
			{Source: b.host(workDir), Target: workDir, Writable: true},
		}, b.tools...),
	}
}

// fetchRelease downloads install.url, and refuses it unless it has its checksum.
func (b *builder) fetchRelease(ctx context.Context) error {
	if b.URL == "" {
		return nil
	}
	want := b.SHA256[runtime.GOARCH]
	if want == "" {
		return fmt.Errorf("its profile has no checksum for %s", runtime.GOARCH)
	}
	u, err := url.Parse(b.URL)
	if err != nil {
		return err
	}
	file := path.Join(sourceDir, path.Base(path.Clean("/"+u.Path)))
	b.say("downloading " + path.Base(file))
	const download = `curl --fail --silent --show-error --location --globoff --create-dirs --connect-timeout 30 \
		--speed-limit 1 --speed-time 120 --max-filesize 4G --output "$2" "$1"`
	u.User = nil // the proxy holds the login
	if err := b.online(ctx, "the download", download, u.String(), file); err != nil {
		return hint.With(err, "check that this machine reaches %s, or download the file elsewhere and name it in install.path", u.Host)
	}
	got, err := fileSum(b.host(file))
	if err != nil {
		return err
	}
	if got != want {
		return hint.With(fmt.Errorf("the SHA-256 of %s is %s, but its profile expects %s", path.Base(file), got, want),
			"compare both with the checksum that its makers publish")
	}
	b.manifest.Sums["url"] = got
	b.later = append(b.later, func(ctx context.Context) error { return b.unpack(ctx, file) })
	return nil
}

// unpack puts a folder's or an archive's contents, or a single program, into the
// install. A folder that wraps the whole of an archive is dropped.
func (b *builder) unpack(ctx context.Context, from string) error {
	return b.offline(ctx, "unpacking", `
		shopt -s dotglob nullglob nocasematch
		if [ -d "$1" ]; then exec cp -R "$1/." .; fi
		mkdir "$2"
		case $1 in
		*.tar | *.tar.* | *.tgz) tar --no-same-owner -xf "$1" -C "$2" ;;
		*.zip) unzip -q "$1" -d "$2"; chmod -R +x "$2" ;; # it may have been made without modes
		*) exec install -m 755 "$1" . ;;
		esac
		top=("$2"/*)
		if [ ${#top[@]} = 1 ] && [ -d "$top" ]; then top=("$top"/*); fi
		cp -R "${top[@]}" .`, from, workDir+"/unpacked")
}

func fileSum(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return fmt.Sprintf("%x", h.Sum(nil)), err
}
