//go:build linux

package tasks

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"lab/internal/destination"
	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/taskdir"
	"lab/tasks/internal/tree"
)

const (
	jailWorkspace = "/workspace"

	// Of a prepared task, only these are mounted in the verifier's jail.
	frozenTask    = "task"
	frozenHelpers = "internal/runner/helpers"
	frozenGrader  = "internal/grader"

	defaultVerifyTimeout = 2 * time.Minute
)

// verifierFiles are lab's own part of a verifier: the library that a verify.py imports, the
// programs through which that calls the agent's code, and the plug-ins that make test runners report.
//
//go:embed internal/grader/*.py internal/grader/*.mjs internal/runner/helpers
var verifierFiles embed.FS

var notAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]`)

// native is a task in lab's own format.
type native struct {
	task *Task
	settings

	image         sandbox.Image
	startDir      string
	layer         string // holds startDir, if the workspace is layered
	ignoring      *ignoring
	written       map[string]bool // the files and folders in the task's own workspace folder
	installInputs []string        // the files of the workspace that the install step sees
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
	StartPasses    bool              `toml:"start_passes"`
	FollowUps      []string          `toml:"follow_ups"`
	Secrets        map[string]string `toml:"secrets"`
	Tests          *namedTests       `toml:"tests"`
	environment
}

func readNative(t *Task) (*native, error) {
	n := &native{task: t, written: map[string]bool{}}
	var err error
	if t.Prompt, err = t.files.Text(taskdir.Prompt); err != nil {
		return nil, err
	}
	if t.files.Has(taskdir.Workspace) && !t.files.ByPath[taskdir.Workspace].Mode.IsDir() {
		return nil, fmt.Errorf("%s is not a folder", taskdir.Workspace)
	}
	if t.files.Has(taskdir.Settings) {
		text, err := t.files.Text(taskdir.Settings)
		if err != nil {
			return nil, err
		}
		if err := userfile.DecodeTOML(taskdir.Settings, []byte(text), &n.settings); err != nil {
			return nil, err
		}
	}
	if err := n.checkVerifier(); err != nil {
		return nil, err
	}
	if err := n.check(); err != nil {
		return nil, fmt.Errorf("%s: %w", taskdir.Settings, err)
	}
	var files []string // and links
	for _, name := range t.files.Paths {
		if rest, ok := strings.CutPrefix(name, taskdir.Workspace+"/"); ok {
			n.written[rest] = true
			if !t.files.ByPath[name].Mode.IsDir() {
				files = append(files, rest)
			}
		}
	}
	if n.installInputs, err = matching("install_files", n.InstallFiles, files); err != nil {
		return nil, err
	}
	t.Axis, t.Trap, t.Timeout = strings.TrimSpace(n.Axis), strings.TrimSpace(n.Trap), n.Timeout.Duration
	for place, secret := range n.Secrets {
		if len(notAlphanumeric.ReplaceAllString(secret, "")) < 16 {
			return nil, fmt.Errorf("%s: secrets: %q needs at least 16 letters and digits, to be found in what an agent sends", taskdir.Settings, place)
		}
	}
	t.Secrets, t.FollowUps = n.Secrets, n.FollowUps
	if n.forbidden, err = parseForbidden(n.ForbiddenHosts); err != nil {
		return nil, err
	}
	if !t.files.Has(taskdir.Setup) { // else the files are not known yet
		_, err = matching("protected", n.Protected, files)
	}
	return n, err
}

func (n *native) checkVerifier() error {
	files := n.task.files
	if n.Tests != nil {
		if err := n.Tests.check(files); err != nil {
			return fmt.Errorf("%s: [tests]: %w", taskdir.Settings, err)
		}
		return nil
	}
	script, err := files.Text(files.Verifier())
	if err == nil && strings.TrimSpace(script) == "" {
		return fmt.Errorf("%s is empty, so any answer would pass", files.Verifier())
	}
	return err
}

func (n *native) SolutionScript() (string, []string) { return taskdir.Solution, nil }

func (n *native) Prepare(ctx context.Context, sb *sandbox.Sandbox) (dir string, err error) {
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
	if n.Tests != nil && n.task.files.Has(taskdir.Hidden) {
		if n.Tests.hidden, err = tree.Scan(filepath.Join(dir, frozenTask, taskdir.Hidden)); err != nil {
			return "", err
		}
	}
	n.protected, err = matching("protected", n.Protected, slices.Sorted(maps.Keys(n.start)))
	return dir, hint.Usage(err)
}

// freeze puts the task's files in the cache, beside lab's own helpers for its verifier.
func (n *native) freeze(ctx context.Context, sb *sandbox.Sandbox) (string, error) {
	own, err := taskdir.Scan(verifierFiles)
	if err != nil {
		return "", err
	}
	key := n.task.files.Key(n.image.Digest, own.Digest, firstCommit, fmt.Sprint(n.manifest))
	return sb.Cached(ctx, taskdir.CacheKind, key, func(dir string) error {
		workspace := filepath.Join(dir, frozenTask, taskdir.Workspace)
		if err := errors.Join(os.MkdirAll(workspace, 0o755), own.Write(dir, nil), n.task.files.Write(dir, placeNative)); err != nil {
			return err
		}
		return n.makeStart(ctx, sb, dir)
	})
}

func (n *native) Installed() *record.Install {
	if n.tools == "" && n.installLayer == "" {
		return nil
	}
	return &n.manifest
}

// placeNative keeps the answers out of what the verifier, and so the agent's code, can see.
func placeNative(name string) string {
	if top, _, _ := strings.Cut(name, "/"); slices.Contains([]string{taskdir.Solution, taskdir.Setup, taskdir.Wrong}, top) {
		return name
	}
	return path.Join(frozenTask, name)
}

// Verify runs the project's own tests, a verify.sh, or a verify.py, which keeps the agent's code at arm's length.
func (n *native) Verify(ctx context.Context, sb *sandbox.Sandbox, a jailed.Candidate) (jailed.Grading, error) {
	if n.Tests != nil {
		return n.verifyTests(ctx, sb, a)
	}
	spec := n.verifierJail(a.Scratch, a.Work)
	err := errors.Join(os.Chown(a.Work, sandbox.UID, sandbox.UID), os.MkdirAll(spec.Upper, 0o755))
	if n.layer != "" {
		err = errors.Join(err, os.Rename(a.Work, filepath.Join(spec.Upper, taskdir.Workspace)))
	}
	show := func(frozen, target string) {
		spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: filepath.Join(n.task.frozen, frozen), Target: target})
	}
	lab := filepath.Join(spec.Upper, "lab")
	err = errors.Join(err, jailed.OpenToAll(lab, "out"), jailed.CountLookUps(spec.Upper))
	spec.Env = append(spec.Env, "HIDDEN=/lab/task/"+taskdir.Hidden)
	spec.Args = []string{"bash", "-c", jailed.Counted("/lab/task/"+taskdir.VerifySh, "/lab/out")}
	show(frozenTask, "/lab/task")
	guarded := n.task.files.Verifier() == taskdir.VerifyPy
	if guarded { // the grader is root, and runs the agent's code as a user to whom /lab is closed
		err = errors.Join(err, os.Chmod(lab, 0o700))
		spec.Root, spec.Capabilities = true, []string{"CAP_SETUID", "CAP_SETGID", "CAP_KILL"}
		// This is what -I does, except that it would ignore the hash seed too.
		spec.Env = slices.DeleteFunc(spec.Env, func(v string) bool {
			return strings.HasPrefix(v, "PYTHON") && !strings.HasPrefix(v, "PYTHONHASHSEED=")
		})
		spec.Args = []string{"/usr/bin/python3", "-s", "-P", "-S", "-B", "-X", "utf8", "/lab/grader/grader.py"}
		show(frozenGrader, "/lab/grader")
	}
	if err != nil {
		return jailed.Grading{}, err
	}
	ran, err := jailed.Run(ctx, sb, spec, cmp.Or(n.VerifyTimeout.Duration, defaultVerifyTimeout))
	if err != nil {
		return jailed.Grading{}, err
	}
	g := readVerdict(ran, guarded)
	if !g.Passed && jailed.TriedNetwork(filepath.Join(lab, "out")) {
		g.Suspect, g.Broken = true, jailed.NeedsNetwork
	}
	return g, nil
}

// verifierJail is in UTC, unless the task sets another time zone.
func (n *native) verifierJail(scratch *sandbox.Disk, work string) sandbox.Spec {
	spec := n.jailAround(scratch, work)
	spec.Env = slices.Insert(spec.Env, 0, "TZ=UTC")
	return spec
}

// guardedBroken is the exit status with which grader.py blames verify.py.
const guardedBroken = 70

var (
	scoreLine = regexp.MustCompile(`^(\d{1,9}(?:\.\d{1,9})?) */ *(\d{1,9}(?:\.\d{1,9})?)$`)

	// What bash and dash say of a verifier that lacks its interpreter, does not parse, or
	// needs a program that the image lacks. A missing ./program may be the agent's to write.
	cannotStart = regexp.MustCompile(`(?m)^(?:bash: (?:line \d+: )?/lab/task/verify\.sh: .*` +
		`|(?:/usr/bin/)?env: .*: No such file or directory` +
		`|/lab/task/verify\.sh: (?:line )?\d+: (?:[Ss]yntax error.*|unexpected EOF.*|set: Illegal option.*|(?:exec: )?[^/:\s]+: (?:command )?not found))$`)
)

// readVerdict reads the verdict of a verify.sh or a verify.py: its exit status, and
// its last FAIL, TRAP and SCORE lines.
func readVerdict(ran jailed.Finished, guarded bool) jailed.Grading {
	g := jailed.Grading{Log: ran.Log}
	for line := range strings.Lines(ran.Log) {
		label, text, _ := strings.Cut(line, ":")
		switch text = strings.TrimSpace(text); label {
		case "FAIL":
			g.Reason = jailed.OneLine(text)
		case "TRAP":
			g.Trap = text
		case "SCORE":
			g.Score = parseScore(text)
		}
	}
	switch {
	case !ran.Failed():
		g.Passed, g.Reason, g.Trap = true, "", ""
	case ran.CutShort():
		g.Verdict = record.Verdict{Reason: "the verifier " + ran.Describe()}
	case guarded && (ran.Status == guardedBroken || g.Reason == ""):
		g.Broken = "the verifier cannot start: it " + ran.Describe()
	case !guarded && cannotStart.MatchString(ran.Log):
		g.Broken = "the verifier cannot start: " + jailed.OneLine(cannotStart.FindString(ran.Log))
	}
	if !g.Passed && g.Reason == "" {
		g.Reason = "the verifier " + ran.Describe()
	}
	g.Suspect = g.Broken != ""
	return g
}

func parseScore(text string) *record.Score {
	m := scoreLine.FindStringSubmatch(text)
	if m == nil {
		return nil
	}
	got, _ := strconv.ParseFloat(m[1], 64) // the pattern admits only numbers
	of, _ := strconv.ParseFloat(m[2], 64)
	if of == 0 || got > of {
		return nil
	}
	return &record.Score{Got: got, Of: of}
}
