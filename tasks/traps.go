//go:build linux

package tasks

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"lab/sandbox"
	"lab/tasks/internal/tree"
)

// An answer is tied to a known wrong one when the verifier names that on a TRAP
// line. A wrong answer that the verifier never names is matched by its fingerprint.

// maxFingerprinted is the size above which a file's spacing counts too.
const maxFingerprinted = 1 << 20

// wrongNamed returns the wrong answer of that name, or the zero answer.
func (t *Task) wrongNamed(name string) answer {
	for _, a := range t.wrong {
		if strings.EqualFold(a.name, name) {
			return a
		}
	}
	return answer{}
}

// fingerprint is the same for two answers that change the same protected files,
// or else that make the same changes but for spacing. It is empty if nothing could match.
func (t *Task) fingerprint(before, after tree.Index, protected []string) string {
	if !slices.ContainsFunc(t.wrong, func(a answer) bool { return !a.named }) {
		return ""
	}
	if len(protected) > 0 {
		return fmt.Sprintf("protected %q", protected)
	}
	changed := tree.Changed(before, after)
	if len(changed) == 0 {
		return ""
	}
	sum := sha256.New()
	for _, name := range changed {
		entry := after[name]
		if entry.Size <= maxFingerprinted {
			contents, err := after.Read(name)
			if err != nil {
				return ""
			}
			entry.Sum = sha256.Sum256(bytes.Join(bytes.Fields(contents), []byte(" ")))
		}
		fmt.Fprintf(sum, "%q %x\n", name, entry.Sum)
	}
	return string(sum.Sum(nil))
}

// fingerprintWrong plays the wrong answers that the verifier does not name. A fingerprint that several share names none of them.
func (t *Task) fingerprintWrong(ctx context.Context, sb *sandbox.Sandbox) (map[string]answer, error) {
	known := map[string]answer{}
	for _, a := range t.wrong {
		if a.named {
			continue
		}
		err := t.playCompared(ctx, sb, a, func(before, after tree.Index, dir string) error {
			v, err := t.violation(before, after, dir)
			key := t.fingerprint(before, after, v.Protected)
			if _, shared := known[key]; shared {
				a = answer{}
			}
			known[key] = a
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return known, nil
}
