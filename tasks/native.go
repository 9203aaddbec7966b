//go:build linux

package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"lab/internal/destination"
	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/internal/grader"
	"lab/tasks/internal/runner"
	"lab/tasks/internal/tree"
)

const (
	jailWorkspace = "/workspace"

	// Of a prepared task, only these are mounted in the verifier's jail.
	frozenTask    = "task"
	frozenHelpers = "helpers"
	frozenGrader  = "grader"

	defaultVerifyTimeout = 2 * time.Minute
	setupTimeout         = 5 * time.Minute
)

var notAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]`)

// native is a task in lab's own format.
type native struct {
	task *Task
	settings

	image         sandbox.Image
	startDir      string
	layer         string // holds startDir, if the workspace is layered
	ignoring      *ignoring
	installInputs []string // the files of the workspace that the install step sees
	start         tree.Index
	protected     []string
	forbidden     []destination.Pattern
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
	Secrets        map[string]string `toml:"secrets"`
	Tests          *namedTests       `toml:"tests"`
	environment
}

func readNative(t *Task) (*native, error) {
	n := &native{task: t}
	var err error
	if t.Prompt, err = t.files.text(filePrompt); err != nil {
		return nil, err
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
	if err := cmp.Or(n.checkVerifier(), n.checkEnvironment()); err != nil {
		return nil, err
	}
	t.Axis, t.Trap, t.Timeout = strings.TrimSpace(n.Axis), strings.TrimSpace(n.Trap), n.Timeout.Duration
	for place, secret := range n.Secrets {
		if len(notAlphanumeric.ReplaceAllString(secret, "")) < 16 {
			return nil, fmt.Errorf("%s: secrets: %q needs at least 16 letters and digits, to be found in what an agent sends", fileSettings, place)
		}
	}
	t.Secrets = n.Secrets
	if n.forbidden, err = parseForbidden(n.ForbiddenHosts); err != nil {
		return nil, err
	}
	if t.FollowUps, err = readFollowUps(n.FollowUps); err != nil {
		return nil, err
	}
	if !t.files.has(fileSetup) { // else the files are not known yet
		_, err = matching("protected", n.Protected, n.writtenFiles())
	}
	return n, err
}

func (n *native) checkVerifier() error {
	files := n.task.files
	if n.Tests != nil {
		if err := n.Tests.check(files); err != nil {
			return fmt.Errorf("%s: [tests]: %w", fileSettings, err)
		}
		return nil
	}
	script, err := files.text(files.verifier())
	if err == nil && strings.TrimSpace(script) == "" {
		return fmt.Errorf("%s is empty, so any answer would pass", files.verifier())
	}
	return err
}

func (n *native) checkEnvironment() (err error) {
	if err := n.check(); err != nil {
		return fmt.Errorf("%s: %w", fileSettings, err)
	}
	n.installInputs, err = matching("install_files", n.InstallFiles, n.writtenFiles())
	return err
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

// guarded reports whether the verifier is a verify.py, which keeps the agent's code at arm's length.
func (n *native) guarded() bool { return n.task.files.verifier() == fileVerifyPy }

func (n *native) solution() (string, []string) { return fileSolution, nil }

func (n *native) prepare(ctx context.Context, sb *sandbox.Sandbox) (dir string, err error) {
	if n.image, err = sb.DefaultImage(ctx); err != nil {
		return "", err
	}
	if err := n.getToolchains(ctx, sb); err != nil {
		return "", err
	}
	if err := n.install(ctx, sb); err != nil {
		return "", err
	}
	if dir, err = n.freeze(ctx, sb); err != nil {
		return "", err
	}
	if err := n.readStart(dir); err != nil {
		return "", err
	}
	if n.Tests != nil && n.task.files.has(dirHidden) {
		if n.Tests.hidden, err = tree.Scan(filepath.Join(dir, frozenTask, dirHidden)); err != nil {
			return "", err
		}
	}
	n.protected, err = matching("protected", n.Protected, slices.Sorted(maps.Keys(n.start)))
	return dir, hint.Usage(err)
}

// freeze puts the task's files in the cache, beside lab's own helpers for its verifier.
func (n *native) freeze(ctx context.Context, sb *sandbox.Sandbox) (string, error) {
	library, err := scanFiles(grader.Files)
	if err != nil {
		return "", err
	}
	helpers, err := scanFiles(runner.Helpers)
	if err != nil {
		return "", err
	}
	key := n.task.files.key(n.image.Digest, library.digest, helpers.digest, firstCommit, fmt.Sprint(n.manifest))
	return sb.Cached(ctx, cacheKind, key, func(dir string) error {
		err := errors.Join(os.MkdirAll(filepath.Join(dir, frozenGrader), 0o755), os.MkdirAll(filepath.Join(dir, frozenTask), 0o755))
		if err != nil {
			return err
		}
		err = errors.Join(
			library.write(dir, func(name string) string { return path.Join(frozenGrader, name) }),
			helpers.write(dir, samePlace),
			n.task.files.write(dir, placeNative),
			os.MkdirAll(filepath.Join(dir, frozenTask, dirWorkspace), 0o755))
		if err != nil {
			return err
		}
		return n.makeStart(ctx, sb, dir)
	})
}

func (n *native) installed() *record.Install {
	if n.tools == "" && n.installLayer == "" {
		return nil
	}
	return &n.manifest
}

// placeNative keeps the answers out of what the verifier, and so the agent's code, can see.
func placeNative(name string) string {
	if top, _, _ := strings.Cut(name, "/"); slices.Contains([]string{fileSolution, fileSetup, dirWrong}, top) {
		return name
	}
	return path.Join(frozenTask, name)
}

func (n *native) verify(ctx context.Context, sb *sandbox.Sandbox, a candidate) (grading, error) {
	if n.Tests != nil {
		return n.runTests(ctx, sb, a.scratch, a.work)
	}
	spec, err := n.verifierJail(a.scratch, a.work)
	spec.Env = append(spec.Env, "HIDDEN=/lab/task/"+dirHidden)
	spec.Args = []string{"bash", "-c", counted("/lab/task/"+fileVerifySh, "/lab/out")}
	spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: filepath.Join(n.task.frozen, frozenTask), Target: "/lab/task"})
	lab := filepath.Join(spec.Upper, "lab")
	err = errors.Join(err, openToAll(lab, "out"), countLookUps(spec.Upper))
	if n.guarded() { // the grader is root, and runs the agent's code as a user to whom /lab is closed
		err = errors.Join(err, os.Chmod(lab, 0o700))
		spec.Root, spec.Capabilities = true, []string{"CAP_SETUID", "CAP_SETGID", "CAP_KILL"}
		spec.Args = []string{"/usr/bin/python3", "-I", "-S", "-B", "-X", "utf8", "/lab/grader/grader.py"}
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
