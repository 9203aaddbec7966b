//go:build linux

package tasks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/lab/record"
	"lab/sandbox"
	"lab/sandbox/registry"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/taskdir"
	"lab/tasks/internal/tree"
)

const (
	installKind           = "task-installs"
	defaultInstallTimeout = 20 * time.Minute
)

// An InstallError is the failure of a task's own install step.
type InstallError string

func (e InstallError) Error() string { return string(e) }

// install runs the install step, unless another task has had the same one. The step
// sees only install_files, so its result cannot hold another task's code.
func (n *native) install(ctx context.Context, sb *sandbox.Sandbox) error {
	if n.Install == "" {
		return nil
	}
	key, err := n.installKey()
	if err != nil {
		return err
	}
	dir, err := cachedWith(ctx, sb, installKind, key, &n.manifest, func(dir string) (any, error) {
		if os.Getenv(sandbox.OfflineVariable) != "" {
			err := hint.Usagef("its install step may download, and %s is set", sandbox.OfflineVariable)
			return nil, hint.With(err, "name the task to lab bundle, and use the new bundle")
		}
		sb.Logf("Installing the dependencies of %s, once; this uses the network", plain.Line(n.task.Name, 80))
		layer := filepath.Join(dir, dirLayer)
		if err := n.fillLayer(ctx, sb, layer); err != nil {
			return nil, err
		}
		files, err := tree.Scan(layer)
		return record.Install{Digest: files.Digest()}, err
	})
	n.installLayer = filepath.Join(dir, dirLayer)
	return err
}

func (n *native) installKey() (string, error) {
	key := sha256.New()
	fmt.Fprintf(key, "%q %q %q %q\n", n.image.Digest, n.manifest.Toolchains, n.variables(), n.Install)
	for _, name := range n.installInputs {
		data, err := n.task.files.Contents(path.Join(taskdir.Workspace, name))
		if err != nil {
			return "", err
		}
		fmt.Fprintf(key, "%q %x\n", name, sha256.Sum256(data))
	}
	return fmt.Sprintf("%x", key.Sum(nil)[:16]), nil
}

func (n *native) fillLayer(ctx context.Context, sb *sandbox.Sandbox, layer string) error {
	workspace := filepath.Join(layer, taskdir.Workspace)
	for _, dir := range []string{workspace, filepath.Join(layer, jailDeps)} {
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chown(dir, sandbox.UID, sandbox.UID)); err != nil {
			return err
		}
	}
	inputs, err := tree.OpenLayer(workspace, sandbox.UID)
	if err != nil {
		return err
	}
	defer inputs.Close()
	for _, name := range n.installInputs {
		data, err := n.task.files.Contents(path.Join(taskdir.Workspace, name))
		if err = errors.Join(err, inputs.Put(name, data, taskdir.IsProgram(name, data))); err != nil {
			return err
		}
	}
	spec := sandbox.Spec{Image: n.image, Upper: layer, Dir: jailWorkspace}
	n.installLayer = ""
	n.equip(&spec)
	settings, err := registry.Load()
	if err != nil {
		return err
	}
	spec.Args, spec.Env = []string{"bash", "-ec", n.Install}, append(settings.Env(), spec.Env...)
	ran, _, err := jailed.RunProxied(ctx, sb, spec, cmp.Or(n.InstallTimeout.Duration, defaultInstallTimeout), settings.Transport())
	if err != nil {
		return err
	} else if ran.Failed() {
		output := jailed.LastLines(ran.Log, 12)
		ran.Log = ""
		return hint.Usage(InstallError("its install step " + ran.Describe() + ":\n" + output))
	}
	for _, name := range n.installInputs { // each task brings its own
		err = errors.Join(err, inputs.Forget(name))
	}
	return errors.Join(err, dropScratch(layer), os.RemoveAll(filepath.Join(layer, sandbox.Home)))
}

// dropScratch removes a finished jail's temporary files and mount points from its layer.
func dropScratch(layer string) error {
	return errors.Join(os.RemoveAll(filepath.Join(layer, "tmp")), os.RemoveAll(filepath.Join(layer, "lab")))
}

// missing cannot tell whether an install is cached, since its key needs the image.
func (n *native) Missing() []string {
	var names []string
	specs := strings.Join(n.packages(), " ")
	if _, cached := sandbox.Lookup(toolchainKind, specs); specs != "" && !cached {
		names = append(names, "the toolchains "+specs)
	}
	if n.Install != "" {
		names = append(names, "the tasks' dependencies, unless they are in the cache")
	}
	return names
}
