//go:build linux

package harbor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"lab/lab/record"
	"lab/tasks/internal/jailed"
)

// rounding is how far from 1 a full reward may be. Ten weights of 0.1 do not add up to exactly 1.
const rounding = 1e-9

// gradeReward reads the verdict from the verifier's log folder. Its exit status means nothing.
func gradeReward(ran jailed.Finished, logs string) jailed.Grading {
	g := jailed.Grading{Log: ran.Log}
	reward, err := readReward(logs)
	switch {
	case ran.CutShort():
		g.Reason = "the verifier " + ran.Describe()
	case errors.Is(err, fs.ErrNotExist):
		g.Reason = "the verifier wrote no reward, and " + ran.Describe()
		g.Broken = g.Reason
	case err != nil:
		g.Reason = jailed.OneLine(err.Error())
		g.Broken = g.Reason
	case reward >= 1-rounding:
		g.Passed = true
		return g
	default:
		g.Reason = fmt.Sprintf("the reward is %.10g", reward)
		if reward > 0 {
			g.Score = &record.Score{Got: reward, Of: 1}
		}
	}
	g.Suspect = true
	if jailed.TriedNetwork(logs) {
		g.Broken = jailed.NeedsNetwork
	}
	return g
}

// readReward follows Harbor: if there is a reward.json, however bad, reward.txt is not read.
func readReward(logs string) (float64, error) {
	reward, err := readRewardFile(logs, "reward.json", parseRewardJSON)
	if errors.Is(err, fs.ErrNotExist) {
		return readRewardFile(logs, "reward.txt", parseRewardText)
	}
	return reward, err
}

func readRewardFile(logs, name string, parse func(string) (float64, error)) (float64, error) {
	unclear := func(why error) (float64, error) {
		return 0, fmt.Errorf("the verifier's %s does not say whether the task was solved: %w", name, why)
	}
	data, err := jailed.ReadSmall(logs, name)
	if err != nil {
		return unclear(err)
	}
	text := strings.TrimSpace(string(data))
	if text == "" {
		return unclear(errors.New("it is empty"))
	}
	reward, err := parse(text)
	if err != nil {
		return unclear(err)
	}
	// Harbor stores such a number, but counts only 1 as a success. It could be 2 points of 9.
	if reward > 1+rounding {
		return unclear(fmt.Errorf("the reward is %.10g, on a scale that should end at 1", reward))
	}
	return reward, nil
}

func parseRewardText(text string) (float64, error) {
	reward, err := strconv.ParseFloat(text, 64)
	hexadecimal := strings.ContainsAny(text, "xX") // Go reads it, and Harbor does not
	if err != nil || hexadecimal || math.IsNaN(reward) || math.IsInf(reward, 0) {
		return 0, errors.New("it is not a finite number")
	}
	return reward, nil
}

// parseRewardJSON returns what Harbor takes as the main reward: the value named "reward", or else the only one.
func parseRewardJSON(text string) (float64, error) {
	var values map[string]any
	if err := json.Unmarshal([]byte(text), &values); err != nil || len(values) == 0 {
		return 0, errors.New("it is not a JSON object of finite numbers")
	}
	names := slices.Sorted(maps.Keys(values))
	rewards := map[string]float64{}
	for _, name := range names {
		switch value := values[name].(type) {
		case float64:
			rewards[name] = value
		case bool:
			rewards[name] = 0
			if value {
				rewards[name] = 1
			}
		default:
			return 0, fmt.Errorf("%q is neither a number nor a boolean", name)
		}
	}
	if reward, ok := rewards["reward"]; ok {
		return reward, nil
	}
	if len(names) > 1 {
		return 0, fmt.Errorf(`it has several values, and none is named "reward": %q`, names)
	}
	return rewards[names[0]], nil
}
