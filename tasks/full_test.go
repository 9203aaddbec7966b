//go:build linux && full

package tasks

import "testing"

func TestLeftoversChangeNoVerdictInAnySuite(t *testing.T) {
	for _, name := range Names()[1+len(suites):] {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			unmoved(t, prepared(t, name), allLeftovers())
		})
	}
}
