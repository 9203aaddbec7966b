//go:build linux

package harbor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"lab/lab/record"
	"lab/sandbox"
	"lab/sandbox/registry"
	"lab/tasks/internal/jailed"
)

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
