//go:build linux

package harbor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/sandbox"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/taskdir"
)

// dockerRules make buildah resolve names as Docker does, for which Dockerfiles are written.
const dockerRules = `unqualified-search-registries = ["docker.io"]

[[registry]]
location = "localhost"
insecure = true

[[registry]]
location = "127.0.0.1"
insecure = true
`

// image returns the environment's ready-made image, or else builds the Dockerfile in the task's folder sub.
func (h *Task) image(ctx context.Context, sb *sandbox.Sandbox, frozen, sub string, env *environment) (sandbox.Image, error) {
	if ref := env.Image; ref != "" {
		if archive := filepath.Join(frozen, ref); filepath.IsLocal(ref) && isFile(archive) {
			ref = archive
		}
		return sb.ImportImage(ctx, ref)
	}
	recipe, err := h.recipe(sub)
	if err != nil {
		return sandbox.Image{}, err
	}
	// Only this folder is in the key, so a corrected test is graded on the very same image.
	image, err := sb.BuildImage(ctx, recipe.Key(), func(archive string) error {
		if os.Getenv(sandbox.OfflineVariable) != "" {
			return hint.Usagef("a build may download, and %s is set", sandbox.OfflineVariable)
		}
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(seconds(env.BuildTimeout), defaultTimeout))
		defer cancel()
		sb.Logf("Building an image of %s from its %s/%s, once; this may use the network", jailed.OneLine(h.name), sub, fileDockerfile)
		return buildah(ctx, filepath.Join(frozen, sub), archive)
	})
	if err != nil {
		return image, fmt.Errorf("building %s/%s: %w", sub, fileDockerfile, err)
	}
	return image, nil
}

// recipe is the task's folder sub, from which an image is built.
func (h *Task) recipe(sub string) (*taskdir.Files, error) {
	folder, err := fs.Sub(h.files.FS, h.files.ByPath[sub].Source)
	if err != nil {
		return nil, err
	}
	return taskdir.Scan(folder)
}

// Missing names what preparing would have to download or build.
func (h *Task) Missing() []string {
	var names []string
	need := func(sub string, env environment) {
		if env.Image != "" {
			if !sandbox.HasImage(env.Image) && !isFile(env.Image) && !h.files.Has(path.Clean(env.Image)) {
				names = append(names, "the image "+env.Image)
			}
		} else if recipe, err := h.recipe(sub); err != nil || !sandbox.HasImage(recipe.Key()) {
			names = append(names, fmt.Sprintf("an image for %s, built from its %s/%s", h.name, sub, fileDockerfile))
		}
	}
	need(taskdir.Environment, h.Environment)
	if h.bundled() {
		need(taskdir.Tests, h.verifierImage())
	}
	return names
}

func isFile(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().IsRegular()
}

// buildah builds the Dockerfile in source into an OCI archive. Base images stay in lab's cache, for the next build.
func buildah(ctx context.Context, source, archive string) error {
	program, err := exec.LookPath("buildah")
	if err != nil {
		return hint.With(errors.New("buildah is not installed"), "%s", sandbox.HowToInstall("buildah"))
	}
	storage, isolation := filepath.Join(home.Cache(), "root", "buildah"), "oci"
	env := os.Environ()
	if home.Rootless() {
		storage, isolation = filepath.Join(home.Cache(), "rootless", "buildah"), "rootless"
		// buildah would take itself for the real root. These are what it sets in a user namespace of its own.
		env = append(env, "_CONTAINERS_USERNS_CONFIGURED=done",
			"_CONTAINERS_ROOTLESS_UID="+os.Getenv("ROOTLESSKIT_PARENT_EUID"), "_CONTAINERS_ROOTLESS_GID="+os.Getenv("ROOTLESSKIT_PARENT_EGID"))
	}
	run, err := sandbox.NewDisk(1 << 30)
	if err != nil {
		return err
	}
	defer run.Close()
	rules := filepath.Join(run.Dir, "registries.conf")
	if err := errors.Join(os.MkdirAll(filepath.Join(storage, "tmp"), 0o700), os.WriteFile(rules, []byte(dockerRules), 0o644)); err != nil {
		return err
	}
	// With the host's network, buildah sets up no bridge and no firewall rule.
	cmd := exec.CommandContext(ctx, program,
		"--root", filepath.Join(storage, "storage"), "--runroot", filepath.Join(run.Dir, "storage"), "--storage-driver", "overlay",
		"--registries-conf", cmp.Or(os.Getenv("CONTAINERS_REGISTRIES_CONF"), rules),
		"build", "--network", "host", "--isolation", isolation, "--format", "docker", "--no-cache", "--force-rm",
		"--file", filepath.Join(source, fileDockerfile), "--tag", "oci-archive:"+filepath.Base(archive), source)
	var log jailed.Log
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = filepath.Dir(archive), &log, &log, 10*time.Second
	cmd.Env = append(env, "TMPDIR="+filepath.Join(storage, "tmp"), "XDG_DATA_HOME="+storage, "XDG_RUNTIME_DIR="+run.Dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	err = cmd.Run()
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return hint.With(errors.New("it took too long"), "raise build_timeout_sec in the task's %s", taskdir.Settings)
	case err != nil:
		return fmt.Errorf("buildah: %w\n%s", err, jailed.LastLines(log.String(), 12))
	}
	return nil
}
