//go:build linux

package harbor

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lab/sandbox"
	"lab/tasks/internal/jailed"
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

func TestRewards(t *testing.T) {
	for _, c := range []struct {
		file, text string
		passed     bool
		score      float64
		broken     bool
	}{
		{file: "reward.txt", text: " 1.0\r\n", passed: true},
		{file: "reward.txt", text: "0"},
		{file: "reward.txt", text: "0.75", score: 0.75},
		{file: "reward.txt", text: "NaN", broken: true},
		{file: "reward.txt", text: "", broken: true},
		{file: "reward.json", text: `{"reward": 1, "seconds": 0}`, passed: true},
		{file: "reward.json", text: `{"a": 1, "b": 1}`, passed: true},
		{file: "reward.json", text: `{"a": 9, "b": 0}`, score: 0.5},
		{file: "reward.json", text: `{}`, broken: true},
		{file: "reward.json", text: `{"a": "1"}`, broken: true},
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, c.file), []byte(c.text), 0o644); err != nil {
			t.Fatal(err)
		}
		j := gradeReward(jailed.Finished{}, dir)
		var score float64
		if j.Score != nil {
			score = j.Score.Got
		}
		if j.Passed != c.passed || score != c.score || (j.Broken != "") != c.broken {
			t.Errorf("%s of %q: %+v", c.file, c.text, j)
		}
	}
}

func TestRewardIsNotReadThroughALink(t *testing.T) {
	dir := t.TempDir()
	host := filepath.Join(dir, "host-file")
	if err := errors.Join(os.WriteFile(host, []byte("1"), 0o644), os.Symlink(host, filepath.Join(dir, "reward.txt"))); err != nil {
		t.Fatal(err)
	}
	if g := gradeReward(jailed.Finished{}, dir); g.Passed || !strings.Contains(g.Reason, "wrote no reward") {
		t.Errorf("got %+v", g)
	}
}

func FuzzParseRewards(f *testing.F) {
	f.Add(`{"a": 1e308, "b": 1e308}`)
	f.Fuzz(func(t *testing.T, text string) {
		if reward, err := parseRewards([]byte(text)); err == nil && (math.IsInf(reward, 0) || math.IsNaN(reward)) {
			t.Errorf("the reward is %v", reward)
		}
	})
}
