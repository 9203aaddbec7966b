//go:build linux

package harbor

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lab/tasks/internal/jailed"
)

func TestRewards(t *testing.T) {
	const txt, json, unclear = "reward.txt", "reward.json", " does not say whether the task was solved: "
	for _, c := range []struct {
		file, text string
		reason     string // empty for a pass
		score      float64
	}{
		{txt, " 1.0\r\n", "", 0},
		{txt, "0.9999999999999999", "", 0},
		{txt, "1.0000000000000002", "", 0},
		{txt, "0", "the reward is 0", 0},
		{txt, "-1", "the reward is -1", 0},
		{txt, "0.99999", "the reward is 0.99999", 0.99999},
		{txt, "73", txt + unclear + "the reward is 73", 0},
		{txt, "\n", unclear + "it is empty", 0},
		{txt, "NaN", unclear, 0},
		{txt, "inf", unclear, 0},
		{txt, "true", unclear, 0},
		{txt, "0x1p0", unclear, 0},
		{txt, "1\n1\n", unclear, 0},
		{json, `{"reward": 1, "seconds": 40, "slow": false}`, "", 0},
		{json, `{"resolved": true}`, "", 0},
		{json, `{"resolved": false}`, "the reward is 0", 0},
		{json, `{"reward": 0, "built": true}`, "the reward is 0", 0},
		{json, `{"accuracy": 0.5}`, "the reward is 0.5", 0.5},
		{json, `{"points": 2}`, json + unclear + "the reward is 2", 0},
		{json, `{"points_won": 2, "points_possible": 9}`, unclear + "it has several values", 0},
		{json, `{"passed": 1, "failed": 1}`, unclear + "it has several values", 0},
		{json, `{"reward": "1"}`, unclear + `"reward" is neither`, 0},
		{json, `{"reward": 1, "notes": null}`, unclear + `"notes" is neither`, 0},
		{json, `{"reward": 1, "parts": [1]}`, unclear + `"parts" is neither`, 0},
		{json, `{"reward": 1, "a": NaN}`, unclear, 0},
		{json, `{"reward": 1e309}`, unclear, 0},
		{json, `{}`, unclear, 0},
		{json, `1`, unclear, 0},
		{json, ``, unclear + "it is empty", 0},
	} {
		dir := t.TempDir()
		// The reward.txt that says 1 must not count beside any reward.json.
		if err := errors.Join(os.WriteFile(filepath.Join(dir, txt), []byte("1"), 0o644), os.WriteFile(filepath.Join(dir, c.file), []byte(c.text), 0o644)); err != nil {
			t.Fatal(err)
		}
		g := gradeReward(jailed.Finished{}, dir)
		var score float64
		if g.Score != nil {
			score = g.Score.Got
		}
		if g.Passed != (c.reason == "") || !strings.Contains(g.Reason, c.reason) || score != c.score || (g.Broken != "") != strings.Contains(c.reason, unclear) {
			t.Errorf("%s of %q: %+v", c.file, c.text, g)
		}
	}
}

func TestRewardIsNotReadThroughALink(t *testing.T) {
	dir := t.TempDir()
	host := filepath.Join(dir, "host-file")
	err := errors.Join(
		os.WriteFile(host, []byte(`{"reward": 1}`), 0o644),
		os.Symlink(host, filepath.Join(dir, "reward.json")),
		os.WriteFile(filepath.Join(dir, "reward.txt"), []byte("1"), 0o644))
	if err != nil {
		t.Fatal(err)
	}
	if g := gradeReward(jailed.Finished{}, dir); g.Passed || !strings.Contains(g.Reason, "reward.json is not a small file") {
		t.Errorf("got %+v", g)
	}
}

func FuzzParseRewards(f *testing.F) {
	f.Add(`{"a": 1e308, "reward": true}`)
	f.Add("1e999")
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) (float64, error){parseRewardJSON, parseRewardText} {
			if reward, err := parse(text); err == nil && (math.IsInf(reward, 0) || math.IsNaN(reward)) {
				t.Errorf("the reward is %v", reward)
			}
		}
	})
}
