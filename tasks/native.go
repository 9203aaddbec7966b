//go:build linux

package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"lab/internal/destination"
	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/sandbox"
	"lab/tasks/internal/grader"
	"lab/tasks/internal/tree"
)

const (
	jailWorkspace = "/workspace"

	// Of a prepared task, only these two are mounted in the verifier's jail.
	frozenTask   = "task"
	frozenGrader = "grader"

	defaultVerifyTimeout = 2 * time.Minute
	setupTimeout         = 5 * time.Minute
)

var workspaceLimit = tree.Limit{Bytes: 256 << 20, Entries: 50_000}

// firstCommit has fixed dates, so that its id is the same on every machine.
const firstCommit = `export GIT_AUTHOR_DATE='2024-01-01T12:00:00Z' GIT_COMMITTER_DATE='2024-01-01T12:00:00Z'
git init --quiet --template= --initial-branch=main
git config user.name lab
git config user.email lab@example.test
mkdir -p .git/info
printf '__pycache__/\n.pytest_cache/\n' >.git/info/exclude
git add --all
git -c core.logAllRefUpdates=false commit --quiet --allow-empty --message 'Initial commit'
git repack -adqn
`

// native is a task in lab's own format.
type native struct {
	task *Task
	settings

	image     sandbox.Image
	startDir  string
	start     tree.Index
	protected []string
	forbidden []destination.Pattern
}

// settings is task.toml.
type settings struct {
	Axis           string            `toml:"axis"`
	Trap           string            `toml:"trap"`
	Timeout        userfile.Duration `toml:"timeout"`
	VerifyTimeout  userfile.Duration `toml:"verify_timeout"`
	Protected      []string          `toml:"protected"`
	ForbiddenHosts []string          `toml:"forbidden_hosts"`
	Git            bool              `toml:"git"`
	FollowUps      []string          `toml:"follow_ups"`
}

func readNative(t *Task) (*native, error) {
	n := &native{task: t}
	var err error
	if t.Prompt, err = t.files.text(filePrompt); err != nil {
		return nil, err
	}
	verifier := t.files.verifier()
	if script, err := t.files.text(verifier); err != nil {
		return nil, err
	} else if strings.TrimSpace(script) == "" {
		return nil, fmt.Errorf("%s is empty, so any answer would pass", verifier)
	}
	if t.files.has(dirWorkspace) && !t.files.byPath[dirWorkspace].mode.IsDir() {
		return nil, fmt.Errorf("%s is not a folder", dirWorkspace)
	}
	if t.files.has(fileSettings) {
		text, err := t.files.text(fileSettings)
		if err != nil {
			return nil, err
		}
		if err := userfile.DecodeTOML(fileSettings, []byte(text), &n.settings); err != nil {
			return nil, err
		}
	}
	t.Axis, t.Trap, t.Timeout = strings.TrimSpace(n.Axis), strings.TrimSpace(n.Trap), n.Timeout.Duration
	if n.forbidden, err = parseForbidden(n.ForbiddenHosts); err != nil {
		return nil, err
	}
	if t.FollowUps, err = readFollowUps(n.FollowUps); err != nil {
		return nil, err
	}
	if !t.files.has(fileSetup) { // else the files are not known yet
		_, err = n.protectedAmong(n.writtenFiles())
	}
	return n, err
}

// readFollowUps holds the later prompts to the same rules as the first.
func readFollowUps(written []string) ([]string, error) {
	var prompts []string
	for i, prompt := range written {
		prompt = strings.TrimSpace(prompt)
		if prompt == "" || len(prompt) > maxPrompt || strings.ContainsRune(prompt, 0) {
			return nil, fmt.Errorf("%s: follow_ups: prompt %d must be text that is not empty, and at most 120 KiB long", fileSettings, i+1)
		}
		prompts = append(prompts, prompt)
	}
	return prompts, nil
}

func (n *native) writtenFiles() []string {
	var names []string
	for _, name := range n.task.files.paths {
		if rest, ok := strings.CutPrefix(name, dirWorkspace+"/"); ok && !n.task.files.byPath[name].mode.IsDir() {
			names = append(names, rest)
		}
	}
	return names
}

// guarded reports whether the verifier is a verify.py, which keeps the agent's code at arm's length.
func (n *native) guarded() bool { return n.task.files.verifier() == fileVerifyPy }

func (n *native) solution() (string, []string) { return fileSolution, nil }

func (n *native) workspace() (fs.FS, string) { return confined(n.startDir), jailWorkspace }

func (n *native) work() (string, tree.Limit) { return dirWorkspace, workspaceLimit }

func (n *native) prepare(ctx context.Context, sb *sandbox.Sandbox) (dir string, err error) {
	if n.image, err = sb.DefaultImage(ctx); err != nil {
		return "", err
	}
	library, err := scanFiles(grader.Files)
	if err != nil {
		return "", err
	}
	key := n.task.files.key(n.image.Digest, library.digest, firstCommit)
	dir, err = sb.Cached(ctx, cacheKind, key, func(dir string) error {
		err := errors.Join(os.MkdirAll(filepath.Join(dir, frozenGrader), 0o755), os.MkdirAll(filepath.Join(dir, frozenTask), 0o755))
		if err != nil {
			return err
		}
		err = errors.Join(
			library.write(dir, func(name string) string { return path.Join(frozenGrader, name) }),
			n.task.files.write(dir, placeNative),
			os.MkdirAll(filepath.Join(dir, frozenTask, dirWorkspace), 0o755))
		if err != nil {
			return err
		}
		return n.setUp(ctx, sb, dir)
	})
	if err != nil {
		return "", err
	}
	n.startDir = filepath.Join(dir, frozenTask, dirWorkspace)
	if n.start, err = tree.Scan(n.startDir); err != nil {
		return "", err
	}
	n.protected, err = n.protectedAmong(slices.Sorted(maps.Keys(n.start)))
	return dir, hint.Usage(err)
}

// placeNative keeps the answers out of what the verifier, and so the agent's code, can see.
func placeNative(name string) string {
	if top, _, _ := strings.Cut(name, "/"); slices.Contains([]string{fileSolution, fileSetup, dirWrong}, top) {
		return name
	}
	return path.Join(frozenTask, name)
}

// setUp runs setup.sh on the frozen workspace and makes it a repository, in a jail.
func (n *native) setUp(ctx context.Context, sb *sandbox.Sandbox, frozen string) error {
	var steps string
	var mounts []sandbox.Mount
	if n.task.files.has(fileSetup) {
		steps = "bash -e /lab/setup.sh\n"
		mounts = append(mounts, sandbox.Mount{Source: filepath.Join(frozen, fileSetup), Target: "/lab/setup.sh"})
	}
	if n.Git {
		steps += firstCommit
	}
	if steps == "" {
		return nil
	}
	disk, err := sandbox.NewDisk(scratchBytes(workspaceLimit))
	if err != nil {
		return err
	}
	defer disk.Close()
	start := filepath.Join(frozen, frozenTask, dirWorkspace)
	spec, err := n.stageFrom(disk, start)
	if err != nil {
		return err
	}
	spec.Args, spec.Mounts = []string{"bash", "-ec", steps}, append(spec.Mounts, mounts...)
	ran, err := runJail(ctx, sb, spec, setupTimeout)
	if err != nil {
		return err
	}
	if ran.failed() {
		return hint.Usagef("setting up its workspace %s", ran.describe())
	}
	if err := os.RemoveAll(start); err != nil {
		return err
	}
	return tree.Copy(start, filepath.Join(disk.Dir, dirWorkspace), 0)
}

func (n *native) stage(disk *sandbox.Disk) (sandbox.Spec, error) {
	return n.stageFrom(disk, n.startDir)
}

func (n *native) stageFrom(disk *sandbox.Disk, start string) (sandbox.Spec, error) {
	workspace := filepath.Join(disk.Dir, dirWorkspace)
	spec := n.jail(disk, workspace)
	return spec, errors.Join(os.MkdirAll(spec.Upper, 0o755), tree.Copy(workspace, start, sandbox.UID))
}

func (n *native) jail(disk *sandbox.Disk, workspace string) sandbox.Spec {
	return sandbox.Spec{
		Image:  n.image,
		Upper:  filepath.Join(disk.Dir, dirUpper),
		Dir:    jailWorkspace,
		Mounts: []sandbox.Mount{{Source: workspace, Target: jailWorkspace, Writable: true}},
	}
}

func (n *native) compare(work string) (before, after tree.Index, err error) {
	after, err = tree.Scan(work)
	return n.start, after, err
}

func (n *native) verify(ctx context.Context, sb *sandbox.Sandbox, scratch *sandbox.Disk, work string) (grading, error) {
	spec := n.jail(scratch, work)
	spec.Env = []string{"HIDDEN=/lab/task/" + dirHidden}
	spec.Args = []string{"bash", "-c", counted("/lab/task/"+fileVerifySh, "/lab/out")}
	spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: filepath.Join(n.task.frozen, frozenTask), Target: "/lab/task"})
	lab := filepath.Join(spec.Upper, "lab")
	err := errors.Join(openToAll(lab, "out"), countLookUps(spec.Upper), os.Chown(work, sandbox.UID, sandbox.UID))
	if n.guarded() { // the grader is root, and runs the agent's code as a user to whom /lab is closed
		err = errors.Join(err, os.Chmod(lab, 0o700))
		spec.Root, spec.Capabilities = true, []string{"CAP_SETUID", "CAP_SETGID", "CAP_KILL"}
		spec.Args = []string{"python3", "-I", "-S", "-B", "-X", "utf8", "/lab/grader/grader.py"}
		spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: filepath.Join(n.task.frozen, frozenGrader), Target: "/lab/grader"})
	}
	if err != nil {
		return grading{}, err
	}
	ran, err := runJail(ctx, sb, spec, cmp.Or(n.VerifyTimeout.Duration, defaultVerifyTimeout))
	if err != nil {
		return grading{}, err
	}
	g := readVerdict(ran, n.guarded())
	if !g.Passed && triedNetwork(filepath.Join(lab, "out")) {
		g.suspect, g.broken = true, needsNetwork
	}
	return g, nil
}
