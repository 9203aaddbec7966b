//go:build linux

package harbor

import (
	"strings"
	"testing"

	"lab/sandbox"
)

func TestOnlyRootAndTheJailsUserAreSupported(t *testing.T) {
	_, err := jailFor(sandbox.Image{Dir: t.TempDir()}, &environment{}, "other")
	if err == nil || !strings.Contains(err.Error(), "does not support: the user other") {
		t.Errorf("got %v", err)
	}
}

func TestMemoryInTheOlderForm(t *testing.T) {
	if got, err := (&environment{Memory: "2G"}).memory(); got != 2<<30 || err != nil {
		t.Errorf("got %d, %v", got, err)
	}
}
