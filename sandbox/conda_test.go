//go:build linux

package sandbox

import (
	"strings"
	"testing"
)

// The CUDA build of llama.cpp is chosen this way, and no test machine has a GPU.
func TestCondaTakesAStatedPropertyOfTheMachine(t *testing.T) {
	shell(t, Spec{}, "true") // installs Node, and so rattler
	rattler, _ := Lookup("tools", rattlerPackage)
	spec := Spec{
		Stdin:  []byte("__name__ = 'conda'\n" + condaScript + "\nprint([str(p.version) for p in machine(['__cuda=12.8']) if p.name.normalized == '__cuda'])"),
		Env:    []string{"PYTHONPATH=/mnt"},
		Mounts: []Mount{{Source: rattler, Target: "/mnt"}},
	}
	if _, out := shell(t, spec, "python3"); strings.TrimSpace(out) != "['12.8']" {
		t.Errorf("got %s", out)
	}
}

func TestTheCopiesThatNPMBundlesAreKnown(t *testing.T) {
	shell(t, Spec{}, "true") // installs Node
	if _, out := shell(t, Spec{}, "cat "+BundledInNPM("semver")+"/package.json"); !strings.Contains(out, `"name": "semver"`) {
		t.Errorf("the jail has: %s", out)
	}
	if folder := BundledInNPM("left-pad") + BundledInNPM(""); folder != "" {
		t.Errorf("npm is said to bundle %s", folder)
	}
}
