//go:build linux

package harbor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"lab/lab/record"
	"lab/sandbox"
	"lab/sandbox/registry"
	"lab/tasks/internal/jailed"
	"lab/tasks/internal/taskdir"
	"lab/tasks/internal/tree"
)

const (
	// Both take the artifacts' paths as arguments. An artifact that is not there is left out.
	collectArtifacts = `i=0; for from; do i=$((i+1)); if [ -e "$from" ]; then cp -RHp "$from" /lab/artifacts/$i; fi; done`
	placeArtifacts   = `i=0; for to; do i=$((i+1)); if [ -e /lab/artifacts/$i ]; then
  mkdir -p "$(dirname "$to")"; rm -rf "$to"; cp -Rp /lab/artifacts/$i "$to"; fi; done`
)

var (
	// testsRan matches the summaries of pytest, unittest, jest and cargo.
	testsRan = regexp.MustCompile(`\b\d+ (?:passed|failed)\b|(?m:^Ran \d+ tests? in )`)
	// missingRunner knows runners by name, since any other missing program may be the agent's to write.
	missingRunner = regexp.MustCompile(`(?m)^\S*: (?:line )?\d+: (?:exec: )?(?:\S*/)?` +
		`(?:pytest|python[\d.]*|uvx?|np[mx]|node|jest|vitest|mocha|go|cargo|bats|mvn|gradle|rspec): (?:(?:command )?not found|No such file or directory)$` +
		`|^\S*python[\d.]*: No module named pytest$`)
)

// Verify treats every fail as suspect. Harbor's verifiers write a 0 when they
// cannot install their tools, and in a shared container the agent can break
// anything at all, so only the control can say whose fault a fail is.
func (h *Task) Verify(ctx context.Context, sb *sandbox.Sandbox, a jailed.Candidate) (jailed.Grading, error) {
	spec, err := h.verifierJail(a.Scratch)
	if err != nil {
		return jailed.Grading{}, err
	}
	switch {
	case h.separate:
		err = h.carryArtifacts(ctx, sb, a.Scratch, a.Work, spec)
	case a.Running != nil:
		spec.Beside = a.Running
	default:
		spec.Layers = slices.Concat(spec.Layers, []string{a.Work})
	}
	var ran jailed.Finished
	var refused []string
	if err == nil {
		ran, refused, err = h.runVerifier(ctx, sb, spec)
	}
	if ctx.Err() != nil {
		return jailed.Grading{}, ctx.Err()
	}
	if err != nil {
		g := jailed.Grading{Suspect: true, Broken: "the verifier cannot start: " + jailed.OneLine(err.Error()), Log: err.Error() + "\n"}
		g.Reason = "the verifier cannot start on the files that the agent left"
		return g, nil
	}
	g := gradeReward(ran, filepath.Join(a.Scratch.Dir, "verifier"))
	g.Live = a.Running != nil
	if !g.Passed && !testsRan.MatchString(ran.Log) {
		switch missing := missingRunner.FindString(ran.Log); {
		case len(refused) > 0:
			g.Broken = "the verifier lacks a download: " + jailed.OneLine(refused[0])
		case missing != "" && g.Broken == "":
			g.Broken = "the verifier's test runner is missing: " + jailed.OneLine(missing)
		}
	}
	return g, nil
}

func (h *Task) verifierJail(scratch *sandbox.Disk) (sandbox.Spec, error) {
	spec := h.verifier
	spec.Args, spec.Upper = []string{"sh", "-c", jailed.Counted("/tests/test.sh", "/logs/verifier")}, filepath.Join(scratch.Dir, dirUpper)
	spec.Mounts = []sandbox.Mount{{Source: filepath.Join(scratch.Dir, "verifier"), Target: "/logs/verifier", Writable: true}}
	err := errors.Join(jailed.OpenToAll(scratch.Dir, "verifier"), os.MkdirAll(spec.Upper, 0o755))
	if err != nil || h.bundled() {
		return spec, err
	}
	tests := filepath.Join(scratch.Dir, taskdir.Tests)
	spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: tests, Target: "/tests", Writable: true})
	owner := sandbox.UID
	if spec.Root {
		owner = 0
	}
	return spec, tree.Copy(tests, filepath.Join(h.frozen, taskdir.Tests), owner)
}

// carryArtifacts copies the artifacts from the agent's files into the verifier's
// writable layer. Jails do the copying, so that links resolve only inside them.
func (h *Task) carryArtifacts(ctx context.Context, sb *sandbox.Sandbox, scratch *sandbox.Disk, work string, verifier sandbox.Spec) error {
	carried := filepath.Join(scratch.Dir, "artifacts")
	if err := os.Mkdir(carried, 0o755); err != nil {
		return err
	}
	copyWith := func(spec sandbox.Spec, script string) error {
		spec.Args = []string{"sh", "-ec", script, "sh"}
		for _, a := range h.artifacts {
			spec.Args = append(spec.Args, a.source)
		}
		spec.Mounts = []sandbox.Mount{{Source: carried, Target: "/lab/artifacts", Writable: true}}
		return copyAsRoot(ctx, sb, spec, "the artifacts")
	}
	agent := h.agent
	agent.Layers = slices.Concat(agent.Layers, []string{work})
	if err := copyWith(agent, collectArtifacts); err != nil {
		return err
	}
	for i, a := range h.artifacts {
		if err := a.prune(filepath.Join(carried, strconv.Itoa(i+1))); err != nil {
			return err
		}
	}
	return copyWith(verifier, placeArtifacts)
}

// prune drops what Harbor would not carry: excluded names, special files, and
// links that leave the artifact, which could point at the verifier's own answers.
func (a artifact) prune(copied string) error {
	return filepath.WalkDir(copied, func(name string, d fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		rel := strings.TrimPrefix(strings.TrimPrefix(name, copied), "/")
		drop := d.Type()&^fs.ModeDir != 0
		if d.Type() == fs.ModeSymlink && rel != "" {
			_, err := fs.Stat(tree.Confined(copied), rel)
			drop = err != nil
		}
		for _, pattern := range a.exclude {
			byName, _ := path.Match(pattern, d.Name()) // a malformed pattern excludes nothing
			byPath, _ := path.Match(path.Clean(pattern), rel)
			drop = drop || rel != "" && (byName || byPath)
		}
		if !drop {
			return nil
		}
		if err := os.RemoveAll(name); err != nil || !d.IsDir() {
			return err
		}
		return fs.SkipDir
	})
}

const recordingKind = "verifier-downloads"

// RecordDownloads records what the verifier downloads during grade, which must verify an answer that no agent has
// had a say in. A recording in which a download failed serves this process, and the next one tries again.
func (h *Task) RecordDownloads(ctx context.Context, sb *sandbox.Sandbox, grade func() error) error {
	offline := os.Getenv(sandbox.OfflineVariable) != ""
	for try := 1; ; try++ {
		key := h.files.Key(h.agent.Image.Digest, h.verifier.Image.Digest, fmt.Sprint(try))
		_, old := sandbox.Lookup(recordingKind, key)
		if offline && !old {
			return nil
		}
		dir, err := sb.Cached(ctx, recordingKind, key, func(dir string) error { return h.record(sb, dir, grade) })
		if err != nil {
			return err
		}
		if h.recording, err = registry.OpenRecording(dir); err != nil || h.recording.Complete || !old {
			return err
		}
	}
}

func (h *Task) record(sb *sandbox.Sandbox, dir string, grade func() error) error {
	settings, err := registry.Load()
	if err != nil {
		return err
	}
	sb.Logf("Running the verifier of %s once, to record its downloads; this may use the network", jailed.OneLine(h.name))
	h.recording, h.recorder = settings.Record(dir)
	defer func() { h.recorder = nil }()
	err = grade()
	return errors.Join(err, h.recording.Save())
}

// runVerifier gives the verifier its recorded downloads, and returns the requests that were refused.
func (h *Task) runVerifier(ctx context.Context, sb *sandbox.Sandbox, spec sandbox.Spec) (ran jailed.Finished, refused []string, err error) {
	timeout := cmp.Or(seconds(h.Verifier.Timeout), defaultTimeout)
	transport := h.recorder
	if transport == nil {
		// Beside an agent's processes, the proxy also keeps the verifier's requests out of the agent's attempts.
		if len(h.recording.Replies) == 0 && h.recording.Complete && spec.Beside == nil {
			ran, err = jailed.Run(ctx, sb, spec, timeout)
			return ran, nil, err
		}
		transport = h.recording
	}
	spec.Env = slices.Concat(h.recording.Env, spec.Env)
	return jailed.RunProxied(ctx, sb, spec, timeout, transport)
}

// Installed identifies the verifier's recorded downloads, if it has any.
func (h *Task) Installed() *record.Install {
	if digest := h.recording.Digest(); digest != "" {
		return &record.Install{Downloads: digest}
	}
	return nil
}
