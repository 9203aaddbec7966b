//go:build linux

package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/txtar"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/sandbox"
	"lab/sandbox/registry"
	"lab/tasks/internal/tree"
)

const (
	fileDockerfile = "Dockerfile"
	fileCompose    = "docker-compose.yaml" // Harbor reads no other spelling, so any other is only data
)

// layerLimit bounds all that an agent writes in a Harbor task's container.
var layerLimit = tree.Limit{Bytes: 1 << 30, Entries: 200_000, Layer: true}

// harbor is a task in Harbor's format. Its work is the container's whole writable layer.
type harbor struct {
	task *Task
	harborSettings
	separate  bool // the verifier gets only the artifacts, in a container of its own
	artifacts []artifact

	agent, verifier sandbox.Spec // all but their Upper and Args
	start           memo[tree.Index]

	recording *registry.Recording // what the verifier may download
	recorder  http.RoundTripper   // set only while the recording is made
}

func (h *harbor) beforeStoring(string) error { return nil }

func (h *harbor) afterRestoring(string) error { return nil }

func (h *harbor) solution() (string, []string) { return fileSolveSh, variables(h.Solution.Env) }

func (h *harbor) work() (string, tree.Limit) { return dirUpper, layerLimit }

// workspace is empty for a task that works in /, since the whole image is no secret of the task's.
func (h *harbor) workspace() (fs.FS, string) {
	for _, layer := range slices.Backward(h.startLayers()) {
		if files, err := fs.Sub(confined(layer), h.agent.Dir[1:]); err == nil {
			if _, err := fs.Stat(files, "."); err == nil {
				return files, h.agent.Dir
			}
		}
	}
	empty, _ := txtar.FS(&txtar.Archive{}) // it has no names to be wrong
	return empty, h.agent.Dir
}

func (h *harbor) startLayers() []string {
	if len(h.agent.Dir) <= len("/") {
		return nil
	}
	return slices.Concat([]string{h.agent.Image.Dir}, h.agent.Layers)
}

func (h *harbor) prepare(ctx context.Context, sb *sandbox.Sandbox) (string, error) {
	frozen, err := sb.Cached(ctx, cacheKind, h.task.files.key(), func(dir string) error {
		return h.task.files.write(dir, samePlace)
	})
	if err != nil {
		return "", err
	}
	image, err := h.image(ctx, sb, frozen, dirEnvironment, &h.Environment)
	if err != nil {
		return "", err
	}
	if h.agent, err = harborJail(image, &h.Environment, h.Agent.User); err != nil {
		return "", err
	}
	if h.agent.Layers, err = h.upload(ctx, sb, frozen); err != nil {
		return "", err
	}
	env := h.verifierImage()
	if h.bundled() {
		if image, err = h.image(ctx, sb, frozen, dirTests, &env); err != nil {
			return "", err
		}
	}
	if h.verifier, err = harborJail(image, &env, h.Verifier.User); err != nil {
		return "", err
	}
	h.verifier.Env = slices.Concat(h.verifier.Env, variables(h.Verifier.Env))
	h.verifier.Capabilities = rootCapabilities
	if !h.bundled() {
		h.verifier.Layers = h.agent.Layers
	}
	// As under Docker, these files are there at the start, and the agent's edits to them stay.
	network, err := sb.Cached(ctx, cacheKind, "network files", countLookUps)
	h.agent.Layers = slices.Concat(h.agent.Layers, []string{network})
	h.verifier.Layers = slices.Concat(h.verifier.Layers, []string{network})
	return frozen, err
}

// verifierImage is the verifier's environment, in which an empty Image means its own Dockerfile.
func (h *harbor) verifierImage() harborEnvironment {
	env := *h.verifierEnvironment()
	if h.bundled() && h.Verifier.Environment == nil {
		env.Image = ""
	}
	return env
}

func harborJail(image sandbox.Image, env *harborEnvironment, user any) (sandbox.Spec, error) {
	spec := sandbox.Spec{Image: image, Env: variables(env.Env), Dir: path.Join("/", cmp.Or(env.Workdir, image.WorkDir))}
	name := image.User
	if user != nil {
		name = fmt.Sprint(user)
	}
	switch id := userID(image, name); id {
	case "0":
		spec.Root = true
	case strconv.Itoa(sandbox.UID):
	default:
		return spec, hint.With(hint.Usagef("it needs what lab does not support: the user %s", name),
			"a jail runs as root or as user id %d", sandbox.UID)
	}
	spec.Env = slices.Concat(homeOf(spec), spec.Env)
	var err error
	spec.Limits.Memory, err = env.memory()
	return spec, hint.Usage(err)
}

// userID resolves a Dockerfile's USER in the image.
func userID(image sandbox.Image, user string) string {
	if user, _, _ = strings.Cut(user, ":"); user == "" || user == "root" {
		return "0"
	}
	if fields := account(image, 0, user); fields != nil {
		return fields[2]
	}
	return user
}

// homeOf gives a jail the home that Docker would, where the image may keep its tools.
func homeOf(spec sandbox.Spec) []string {
	if i := slices.IndexFunc(spec.Image.Env, func(v string) bool { return strings.HasPrefix(v, "HOME=") }); i >= 0 {
		return spec.Image.Env[i : i+1]
	}
	id := strconv.Itoa(sandbox.UID)
	if spec.Root {
		id = "0"
	}
	if fields := account(spec.Image, 2, id); fields != nil {
		return []string{"HOME=" + fields[5]}
	}
	return nil
}

// account finds the line of the image's /etc/passwd that has the value in that column.
func account(image sandbox.Image, column int, value string) []string {
	accounts, _ := fs.ReadFile(confined(image.Dir), "etc/passwd") // an image may have none
	for line := range strings.Lines(string(accounts)) {
		if fields := strings.Split(line, ":"); len(fields) == 7 && fields[column] == value {
			return fields
		}
	}
	return nil
}

// upload makes the layer with which Harbor puts environment/ in the working folder of a ready-made image.
func (h *harbor) upload(ctx context.Context, sb *sandbox.Sandbox, frozen string) ([]string, error) {
	if !h.task.files.has(dirEnvironment) || h.task.files.has(path.Join(dirEnvironment, fileDockerfile)) {
		return nil, nil
	}
	dir, err := sb.Cached(ctx, cacheKind, h.task.files.key(h.agent.Image.Digest, "upload"), func(dir string) error {
		spec := asRoot(h.agent, "sh", "-c", "cp -R /lab/environment/. .")
		spec.Upper = filepath.Join(dir, dirUpper)
		spec.Mounts = []sandbox.Mount{{Source: filepath.Join(frozen, dirEnvironment), Target: "/lab/environment"}}
		ran, err := runJail(ctx, sb, spec, setupTimeout)
		if err == nil && ran.failed() {
			return fmt.Errorf("copying %s into the image %s", dirEnvironment, ran.describe())
		}
		return err
	})
	return []string{filepath.Join(dir, dirUpper)}, err
}

// rootCapabilities let root use other users' files, as it can under Docker. No agent gets them.
var rootCapabilities = []string{"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_SETUID", "CAP_SETGID", "CAP_KILL"}

func asRoot(spec sandbox.Spec, args ...string) sandbox.Spec {
	spec.Root, spec.Capabilities, spec.Args = true, rootCapabilities, args
	return spec
}

func (h *harbor) stage(disk *sandbox.Disk) (sandbox.Spec, error) {
	spec := h.agent
	spec.Env, spec.Layers = slices.Clone(spec.Env), slices.Clone(spec.Layers)
	spec.Upper = filepath.Join(disk.Dir, dirUpper)
	spec.Linger = !h.separate
	logs := filepath.Join(spec.Upper, "logs")
	return spec, errors.Join(openToAll(logs, "agent"), openToAll(logs, "artifacts"), openToAll(logs, "verifier"))
}

func openToAll(parent, name string) error {
	dir := filepath.Join(parent, name)
	return errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o777))
}

// compare sees only the working folder.
func (h *harbor) compare(work string) (before, after tree.Index, err error) {
	layers := h.startLayers()
	if layers == nil {
		return nil, nil, nil
	}
	folder := h.agent.Dir[1:]
	before, err = h.start.get(func() (index tree.Index, err error) {
		for i := 0; i < len(layers) && err == nil; i++ {
			index, err = index.Under(layers[i], folder)
		}
		return index, err
	})
	if err != nil {
		return nil, nil, err
	}
	after, err = before.Under(work, folder)
	return before, after, err
}

func (h *harbor) violation(_, _ tree.Index, _ string) (record.Verdict, error) {
	return record.Verdict{}, nil
}
