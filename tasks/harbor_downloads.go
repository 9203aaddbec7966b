//go:build linux

package tasks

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
)

const recordingKind = "verifier-downloads"

// settle runs the verifier once, on the task's solution or its untouched start, and records what it
// downloads. A recording in which a download failed serves this process, and the next one tries again.
func (h *harbor) settle(ctx context.Context, sb *sandbox.Sandbox) error {
	offline := os.Getenv(sandbox.OfflineVariable) != ""
	for try := 1; ; try++ {
		key := h.task.files.key(h.agent.Image.Digest, h.verifier.Image.Digest, fmt.Sprint(try))
		_, old := sandbox.Lookup(recordingKind, key)
		if offline && !old {
			return nil
		}
		dir, err := sb.Cached(ctx, recordingKind, key, func(dir string) error { return h.recordDownloads(ctx, sb, dir) })
		if err != nil {
			return err
		}
		if h.recording, err = registry.OpenRecording(dir); err != nil {
			return err
		}
		if h.recording.Complete || !old {
			return nil
		}
	}
}

func (h *harbor) recordDownloads(ctx context.Context, sb *sandbox.Sandbox, dir string) error {
	settings, err := registry.Load()
	if err != nil {
		return err
	}
	sb.Logf("Running the verifier of %s once, to record its downloads; this may use the network", oneLine(h.task.Name))
	h.recording, h.recorder = settings.Record(dir)
	defer func() { h.recorder = nil }()
	err = h.task.playStored(ctx, sb, h.task.reference(), func(trialDir string, ran finished) error {
		_, _, err := h.task.examine(ctx, sb, trialDir, ran.running)
		return err
	})
	return errors.Join(err, h.recording.Save())
}

// runVerifier gives the verifier its recorded downloads, and returns the requests that were refused.
func (h *harbor) runVerifier(ctx context.Context, sb *sandbox.Sandbox, spec sandbox.Spec) (ran finished, refused []string, err error) {
	timeout := cmp.Or(seconds(h.Verifier.Timeout), harborDefaultTimeout)
	transport := h.recorder
	if transport == nil {
		// Beside an agent's processes, the proxy also keeps the verifier's requests out of the agent's attempts.
		if len(h.recording.Replies) == 0 && h.recording.Complete && spec.Beside == nil {
			ran, err = runJail(ctx, sb, spec, timeout)
			return ran, nil, err
		}
		transport = h.recording
	}
	spec.Env = slices.Concat(h.recording.Env, spec.Env)
	return runProxied(ctx, sb, spec, timeout, transport)
}

func (h *harbor) installed() *record.Install {
	if digest := h.recording.Digest(); digest != "" {
		return &record.Install{Downloads: digest}
	}
	return nil
}
