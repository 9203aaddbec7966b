//go:build linux

// Package harbor reads, prepares and verifies tasks in Harbor's format.
package harbor

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"lab/internal/hint"
	"lab/sandbox"
	"lab/sandbox/registry"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/taskdir"
	"lab/tasks/internal/tree"
)

const (
	dirUpper       = "upper"
	fileDockerfile = "Dockerfile"
	fileCompose    = "docker-compose.yaml" // Harbor reads no other spelling, so any other is only data
)

// layerLimit bounds all that an agent writes in a Harbor task's container.
var layerLimit = tree.Limit{Bytes: 1 << 30, Entries: 200_000, Layer: true}

// Task is a task in Harbor's format. Its work is the container's whole writable layer.
type Task struct {
	Prompt, Axis string
	Timeout      time.Duration // 0 if the task sets none

	name   string
	files  *taskdir.Files
	frozen string // the task's files in the cache, once prepared
	settings
	separate  bool // the verifier gets only the artifacts, in a container of its own
	artifacts []artifact

	agent, verifier sandbox.Spec               // all but their Upper and Args
	start           func() (tree.Index, error) // the working folder as it starts

	recording *registry.Recording // what the verifier may download
	recorder  http.RoundTripper   // set only while the recording is made
}

// SolutionScript is the solution's path in the task's folder, and the variables that it needs.
func (h *Task) SolutionScript() (string, []string) { return taskdir.SolveSh, variables(h.Solution.Env) }

// Work is the folder of a staged disk that is stored for grading, and its limit.
func (h *Task) Work() (string, tree.Limit) { return dirUpper, layerLimit }

// Workspace is empty for a task that works in /, since the whole image is no secret of the task's.
func (h *Task) Workspace() (fs.FS, string) {
	for _, layer := range slices.Backward(h.startLayers()) {
		if _, err := fs.Stat(tree.Confined(layer), h.agent.Dir[1:]); err == nil {
			files, _ := fs.Sub(tree.Confined(layer), h.agent.Dir[1:]) // Stat has checked the path
			return files, h.agent.Dir
		}
	}
	return embed.FS{}, h.agent.Dir
}

func (h *Task) startLayers() []string {
	if len(h.agent.Dir) <= len("/") {
		return nil
	}
	return slices.Concat([]string{h.agent.Image.Dir}, h.agent.Layers)
}

// Prepare gets the images, freezes the task's files and returns their folder.
func (h *Task) Prepare(ctx context.Context, sb *sandbox.Sandbox) (string, error) {
	frozen, err := sb.Cached(ctx, taskdir.CacheKind, h.files.Key(), func(dir string) error {
		return h.files.Write(dir, nil)
	})
	if err != nil {
		return "", err
	}
	image, err := h.image(ctx, sb, frozen, taskdir.Environment, &h.Environment)
	if err != nil {
		return "", err
	}
	if h.agent, err = jailFor(image, &h.Environment, h.Agent.User); err != nil {
		return "", err
	}
	if h.agent.Layers, err = h.upload(ctx, sb, frozen); err != nil {
		return "", err
	}
	env := h.verifierImage()
	if h.bundled() {
		if image, err = h.image(ctx, sb, frozen, taskdir.Tests, &env); err != nil {
			return "", err
		}
	}
	if h.verifier, err = jailFor(image, &env, h.Verifier.User); err != nil {
		return "", err
	}
	h.verifier.Env = slices.Concat(h.verifier.Env, variables(h.Verifier.Env))
	h.verifier.Capabilities = rootCapabilities
	if !h.bundled() {
		h.verifier.Layers = h.agent.Layers
	}
	// As under Docker, these files are there at the start, and the agent's edits to them stay.
	network, err := sb.Cached(ctx, taskdir.CacheKind, "network files", jailed.CountLookUps)
	h.agent.Layers = slices.Concat(h.agent.Layers, []string{network})
	h.verifier.Layers = slices.Concat(h.verifier.Layers, []string{network})
	h.frozen, h.start = frozen, sync.OnceValues(h.indexStart)
	return frozen, err
}

// verifierImage is the verifier's environment, in which an empty Image means its own Dockerfile.
func (h *Task) verifierImage() environment {
	if h.separate && h.Verifier.Environment != nil {
		return *h.Verifier.Environment
	}
	env := h.Environment
	if h.bundled() {
		env.Image = ""
	}
	return env
}

func jailFor(image sandbox.Image, env *environment, user any) (sandbox.Spec, error) {
	spec := sandbox.Spec{Image: image, Env: variables(env.Env), Dir: path.Join("/", cmp.Or(env.Workdir, image.WorkDir))}
	name := image.User
	if user != nil {
		name = fmt.Sprint(user)
	}
	id, _, _ := strings.Cut(name, ":") // a Dockerfile's USER may name a group too
	if id == "" || id == "root" {
		id = "0"
	} else if fields := account(image, 0, id); fields != nil {
		id = fields[2]
	}
	switch id {
	case "0":
		spec.Root = true
	case strconv.Itoa(sandbox.UID):
	default:
		return spec, hint.With(hint.Usagef("it needs what lab does not support: the user %s", name),
			"a jail runs as root or as user id %d", sandbox.UID)
	}
	spec.Env = slices.Concat(homeOf(image, id), spec.Env)
	var err error
	spec.Limits.Memory, err = env.memory()
	return spec, hint.Usage(err)
}

// homeOf gives a jail the home that Docker would, where the image may keep its tools.
func homeOf(image sandbox.Image, id string) []string {
	if i := slices.IndexFunc(image.Env, func(v string) bool { return strings.HasPrefix(v, "HOME=") }); i >= 0 {
		return image.Env[i : i+1]
	}
	if fields := account(image, 2, id); fields != nil {
		return []string{"HOME=" + fields[5]}
	}
	return nil
}

// account finds the line of the image's /etc/passwd that has the value in that column.
func account(image sandbox.Image, column int, value string) []string {
	accounts, _ := fs.ReadFile(tree.Confined(image.Dir), "etc/passwd") // an image may have none
	for line := range strings.Lines(string(accounts)) {
		if fields := strings.Split(line, ":"); len(fields) == 7 && fields[column] == value {
			return fields
		}
	}
	return nil
}

// upload makes the layer with which Harbor puts environment/ in the working folder of a ready-made image.
func (h *Task) upload(ctx context.Context, sb *sandbox.Sandbox, frozen string) ([]string, error) {
	if !h.files.Has(taskdir.Environment) || h.files.Has(path.Join(taskdir.Environment, fileDockerfile)) {
		return nil, nil
	}
	dir, err := sb.Cached(ctx, taskdir.CacheKind, h.files.Key(h.agent.Image.Digest, "upload"), func(dir string) error {
		spec := h.agent
		spec.Args, spec.Upper = []string{"sh", "-c", "cp -R /lab/environment/. ."}, filepath.Join(dir, dirUpper)
		spec.Mounts = []sandbox.Mount{{Source: filepath.Join(frozen, taskdir.Environment), Target: "/lab/environment"}}
		return copyAsRoot(ctx, sb, spec, taskdir.Environment+" into the image")
	})
	return []string{filepath.Join(dir, dirUpper)}, err
}

// rootCapabilities let root use other users' files, as it can under Docker. No agent gets them.
var rootCapabilities = []string{"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_SETUID", "CAP_SETGID", "CAP_KILL"}

// copyAsRoot runs a jail that copies what, and must succeed.
func copyAsRoot(ctx context.Context, sb *sandbox.Sandbox, spec sandbox.Spec, what string) error {
	spec.Root, spec.Capabilities = true, rootCapabilities
	ran, err := jailed.Run(ctx, sb, spec, jailed.SetupTimeout)
	if err == nil && ran.Failed() {
		return fmt.Errorf("copying %s %s", what, ran.Describe())
	}
	return err
}

// Stage returns the agent's jail, whose writable layer is on disk.
func (h *Task) Stage(disk *sandbox.Disk) (sandbox.Spec, error) {
	spec := h.agent
	spec.Env, spec.Layers = slices.Clone(spec.Env), slices.Clone(spec.Layers)
	spec.Upper = filepath.Join(disk.Dir, dirUpper)
	spec.Linger = !h.separate
	logs := filepath.Join(spec.Upper, "logs")
	return spec, errors.Join(jailed.OpenToAll(logs, "agent"), jailed.OpenToAll(logs, "artifacts"), jailed.OpenToAll(logs, "verifier"))
}

// Compare sees only the working folder.
func (h *Task) Compare(work string) (before, after tree.Index, err error) {
	if before, err = h.start(); before == nil || err != nil {
		return nil, nil, err
	}
	after, err = before.Under(work, h.agent.Dir[1:], nil)
	return before, after, err
}

func (h *Task) indexStart() (index tree.Index, err error) {
	for _, layer := range h.startLayers() {
		if index, err = index.Under(layer, h.agent.Dir[1:], nil); err != nil {
			return nil, err
		}
	}
	return index, nil
}
