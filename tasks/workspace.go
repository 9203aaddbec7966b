//go:build linux

package tasks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"

	"lab/internal/hint"
	"lab/sandbox"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/taskdir"
	"lab/tasks/internal/tree"
)

// A small workspace is copied for each trial, and stored whole. Any other is
// layered: it lies read-only under the jail's writable layer, as an image does.
// A trial then stores only what the agent changed, so its cost does not grow with the repository.

// fileChangesOnly marks stored work that is a layer.
const fileChangesOnly = ".lab-changes-only"

var (
	workspaceLimit = tree.Limit{Bytes: 256 << 20, Entries: 50_000}
	copyLimit      = tree.Limit{Bytes: 32 << 20, Entries: 2_000}
)

// firstCommit has fixed dates, so that its id is the same on every machine.
// Its arguments are more paths for git to ignore.
const firstCommit = `export GIT_AUTHOR_DATE='2024-01-01T12:00:00Z' GIT_COMMITTER_DATE='2024-01-01T12:00:00Z'
find . -name .git -prune -exec rm -rf {} +
git init --quiet --template= --initial-branch=main
git config user.name lab
git config user.email lab@example.test
mkdir -p .git/info
printf '%s\n' __pycache__/ .pytest_cache/ "$@" >.git/info/exclude
git add --all
git -c core.logAllRefUpdates=false -c gc.auto=0 commit --quiet --allow-empty --message 'Initial commit'
git repack -adqn
`

// makeStart turns the task's files in frozen into the workspace that agents start with.
func (n *native) makeStart(ctx context.Context, sb *sandbox.Sandbox, frozen string) error {
	start, layer := filepath.Join(frozen, frozenTask, taskdir.Workspace), filepath.Join(frozen, dirLayer)
	if n.addsFiles() || n.Tests != nil {
		if err := n.moveToLayer(start, layer); err != nil {
			return err
		}
		spec := sandbox.Spec{Image: n.image, Upper: layer, Dir: jailWorkspace}
		n.equip(&spec)
		if err := n.setUp(ctx, sb, spec, frozen, filepath.Join(layer, taskdir.Workspace)); err != nil {
			return err
		}
		return dropScratch(layer)
	}
	if err := n.setUpCopy(ctx, sb, frozen, start); err != nil {
		return err
	}
	ig, err := n.readIgnoring(start)
	if err != nil || len(ig.fresh) == 0 && tree.Measure(start, copyLimit, ig.ignores) == nil {
		return err
	}
	return n.moveToLayer(start, layer)
}

func (n *native) moveToLayer(start, layer string) error {
	if err := errors.Join(os.Mkdir(layer, 0o755), tree.Give(start, sandbox.UID)); err != nil {
		return err
	}
	return errors.Join(os.Rename(start, filepath.Join(layer, taskdir.Workspace)), os.Mkdir(start, 0o755), n.keepPath(layer))
}

// setUpCopy is setUp for a task that keeps nothing of it but the workspace.
func (n *native) setUpCopy(ctx context.Context, sb *sandbox.Sandbox, frozen, start string) error {
	if !n.task.files.Has(taskdir.Setup) && !n.Git {
		return nil
	}
	disk, err := sandbox.NewDisk(scratchBytes(workspaceLimit))
	if err != nil {
		return err
	}
	defer disk.Close()
	work := filepath.Join(disk.Dir, taskdir.Workspace)
	if err := tree.Copy(work, start, sandbox.UID); err != nil {
		return err
	}
	if err := n.setUp(ctx, sb, n.jailAround(disk, work), frozen, work); err != nil {
		return err
	}
	if err := os.RemoveAll(start); err != nil {
		return err
	}
	return tree.Copy(start, work, 0)
}

// setUp runs setup.sh and makes the workspace a repository, in a jail without network.
func (n *native) setUp(ctx context.Context, sb *sandbox.Sandbox, spec sandbox.Spec, frozen, work string) error {
	var steps string
	if n.task.files.Has(taskdir.Setup) {
		steps = "bash -e /lab/setup.sh\n"
		spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: filepath.Join(frozen, taskdir.Setup), Target: "/lab/setup.sh"})
	}
	if n.Git {
		steps += firstCommit
	}
	if steps == "" {
		return nil
	}
	ig, err := n.readIgnoring(work)
	if err != nil {
		return err
	}
	spec.Args = []string{"bash", "-ec", steps, "bash"}
	for _, name := range slices.Sorted(maps.Keys(ig.fresh)) {
		spec.Args = append(spec.Args, "/"+name)
	}
	ran, err := jailed.Run(ctx, sb, spec, max(jailed.SetupTimeout, n.InstallTimeout.Duration))
	if err == nil && ran.Failed() {
		return hint.Usagef("setting up its workspace %s", ran.Describe())
	}
	return err
}

// readStart indexes the prepared workspace, and refuses one with which no agent could pass.
func (n *native) readStart(frozen string) (err error) {
	n.startDir, n.layer = filepath.Join(frozen, frozenTask, taskdir.Workspace), ""
	if _, err := os.Stat(filepath.Join(frozen, dirLayer)); err == nil {
		n.layer = filepath.Join(frozen, dirLayer)
		n.startDir = filepath.Join(n.layer, taskdir.Workspace)
	}
	if n.ignoring, err = n.readIgnoring(n.startDir); err != nil {
		return err
	}
	err = tree.Measure(n.startDir, workspaceLimit, n.ignoring.ignores)
	if past, ok := errors.AsType[tree.LimitError](err); ok {
		return hint.With(hint.Usagef("its starting workspace %w", past),
			"leave out what the task does not need; folders of dependencies that .gitignore names do not count")
	} else if err != nil {
		return err
	}
	n.start, err = tree.Index{}.Under(n.startDir, ".", n.ignoring.ignores)
	return err
}

func (n *native) Workspace() (fs.FS, string) { return tree.Confined(n.startDir), jailWorkspace }

func (n *native) Work() (string, tree.Limit) {
	if n.layer != "" {
		return path.Join(dirUpper, taskdir.Workspace), workspaceLimit
	}
	return taskdir.Workspace, workspaceLimit
}

func (n *native) Stage(disk *sandbox.Disk) (sandbox.Spec, error) {
	name, _ := n.Work()
	work := filepath.Join(disk.Dir, name)
	spec := n.jailAround(disk, work)
	if n.layer != "" {
		return spec, errors.Join(os.MkdirAll(work, 0o755), os.Chown(work, sandbox.UID, sandbox.UID))
	}
	return spec, errors.Join(os.MkdirAll(spec.Upper, 0o755), tree.Copy(work, n.startDir, sandbox.UID))
}

// jailAround is the jail whose workspace is work. If that is a layer, it must be in the disk's upper folder.
func (n *native) jailAround(disk *sandbox.Disk, work string) sandbox.Spec {
	spec := sandbox.Spec{Image: n.image, Upper: filepath.Join(disk.Dir, dirUpper), Dir: jailWorkspace}
	n.equip(&spec)
	if n.layer != "" {
		spec.Layers = append(spec.Layers, n.layer)
	} else {
		spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: work, Target: jailWorkspace, Writable: true})
	}
	return spec
}

func (n *native) Compare(work string) (before, after tree.Index, err error) {
	if before, err = n.startFor(work); err != nil {
		return nil, nil, err
	}
	var lower tree.Index
	if n.layer != "" {
		lower = before
	}
	after, err = lower.Under(work, ".", n.ignoring.notWork(work))
	return before, after, err
}

// startFor indexes the start, with those ignored folders of setup.sh in which the agent has worked.
func (n *native) startFor(work string) (tree.Index, error) {
	start := maps.Clone(n.start)
	for dir, dependencies := range n.ignoring.fresh {
		if _, err := os.Lstat(filepath.Join(work, dir)); dependencies || err != nil {
			continue
		}
		files, err := tree.Index{}.Under(filepath.Join(n.startDir, dir), ".", below(dir, n.ignoring.notWork(n.startDir)))
		if err != nil {
			return nil, err
		}
		for name, entry := range files {
			start[path.Join(dir, name)] = entry
		}
	}
	return start, nil
}

// beforeStoring leaves in work only what the trial's folder is to keep.
func (n *native) beforeStoring(work string) error {
	mark := filepath.Join(work, fileChangesOnly)
	err := errors.Join(n.ignoring.leaveOut(work, n.Install == "" && n.Tests == nil), os.RemoveAll(mark))
	if err != nil || n.layer == "" {
		return err
	}
	return os.WriteFile(mark, []byte("This archive holds only what the agent changed. A device 0/0 stands for a deleted file.\n"), 0o644)
}

// afterRestoring gives stored work the form that the task has now. An edit to task.toml may have made it layered.
func (n *native) afterRestoring(work string) error {
	err := os.Remove(filepath.Join(work, fileChangesOnly))
	switch whole := err != nil; {
	case !whole && n.layer == "":
		return fmt.Errorf("the stored work holds only changes, and the task no longer has the %s that they were made with", taskdir.Settings)
	case !whole || n.layer == "":
		return nil
	}
	// Every folder of a whole workspace must hide the starting one, and all that it lacks was deleted.
	layer, err := tree.OpenLayer(work, sandbox.UID)
	if err != nil {
		return err
	}
	defer layer.Close()
	started, err := os.ReadDir(n.startDir)
	for _, entry := range started {
		if info, statErr := os.Lstat(filepath.Join(work, entry.Name())); statErr != nil {
			err = errors.Join(err, layer.Delete(entry.Name()))
		} else if info.IsDir() {
			err = errors.Join(err, layer.Cover(entry.Name()))
		}
	}
	return err
}
