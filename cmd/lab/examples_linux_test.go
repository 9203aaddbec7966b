//go:build full

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"lab/lab/record"
)

// rehearse runs an example on one task, with the scripted model in place of each of its own.
func rehearse(t *testing.T, example string, flags ...string) (record.Folder, []*record.Trial) {
	text, err := os.ReadFile(filepath.Join("..", "..", "examples", example))
	if err != nil {
		t.Fatal(err)
	}
	config, folder := filepath.Join(t.TempDir(), example), record.Folder(t.TempDir())
	if err := os.WriteFile(config, []byte(strings.NewReplacer("qwen-27b", "rehearsal", "qwen-9b", "rehearsal").Replace(string(text))), 0o600); err != nil {
		t.Fatal(err)
	}
	args := append([]string{"run", "--config", config, "--tasks", "error-count", "--out", string(folder)}, flags...)
	out, err := exec.Command("lab", args...).CombinedOutput()
	if t.Logf("%s", out); err != nil {
		t.Fatal(err)
	}
	run, err := folder.Run()
	if err != nil {
		t.Fatal(err)
	}
	var trials []*record.Trial
	for trial, err := range folder.Trials(run) {
		if err != nil || trial.Outcome != record.Pass {
			t.Fatalf("%+v: %v", trial, err)
		}
		trials = append(trials, trial)
	}
	return folder, trials
}

func TestLeadAndWorkersUseTwoServers(t *testing.T) {
	_, trials := rehearse(t, "lead-and-workers.toml", "--agents", "opencode-team")
	for role, least := range map[string]int{"": 3, "worker": 2} { // the worker has the title and the subagent
		if usage := trials[0].Roles[role]; usage.Requests < least || usage.PromptTokens == nil {
			t.Errorf("the role %q has %+v, want %d requests with their tokens", role, usage, least)
		}
	}
}

func TestVariantsReachTheModel(t *testing.T) {
	folder, trials := rehearse(t, "variants.toml", "--agents", "pi-shell-only,pi-careful,goose-memory,mini-text")
	want := map[string]string{"pi-careful": "run the tests before you stop", "goose-memory": "knowledge graph", "mini-text": "mswea_bash_command", "pi-shell-only": "bash"}
	for _, trial := range trials {
		var sent strings.Builder
		for n := range trial.Usage.Requests {
			bodies, err := folder.Bodies(trial.ID, n)
			if err != nil {
				t.Fatal(err)
			}
			sent.Write(bodies.Request)
		}
		if !strings.Contains(sent.String(), want[trial.Agent]) || trial.Agent == "pi-shell-only" && strings.Contains(sent.String(), "oldText") {
			t.Errorf("the requests of %s do not show its set-up", trial.Agent)
		}
	}
}
