package model

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"lab/internal/hint"
	"lab/lab/record"
)

// samplers are llama-server's flags for an entry's sampling values, with the values that make sense.
var samplers = map[string]struct {
	flags       string
	least, most float64
}{
	"temperature":       {"--temp --temperature", 0, 100},
	"seed":              {"--seed -s", -1, 1 << 63},
	"top_p":             {"--top-p", 0, 1},
	"top_k":             {"--top-k", 0, 1 << 30},
	"min_p":             {"--min-p", 0, 1},
	"presence_penalty":  {"--presence-penalty", -2, 2},
	"frequency_penalty": {"--frequency-penalty", -2, 2},
	"repeat_penalty":    {"--repeat-penalty", 0.01, 100},
}

// numbers has the values that s sets, by their keys.
func numbers(s record.Sampling) map[string]float64 {
	values := map[string]float64{}
	for key, value := range map[string]*float64{
		"temperature": s.Temperature, "top_p": s.TopP, "min_p": s.MinP,
		"presence_penalty": s.PresencePenalty, "frequency_penalty": s.FrequencyPenalty, "repeat_penalty": s.RepeatPenalty,
	} {
		if value != nil {
			values[key] = *value
		}
	}
	if s.TopK != nil {
		values["top_k"] = float64(*s.TopK)
	}
	if s.Seed != nil {
		values["seed"] = float64(*s.Seed)
	}
	return values
}

func checkSampling(s record.Sampling) error {
	for key, value := range numbers(s) {
		if r := samplers[key]; !(value >= r.least && value <= r.most) {
			return hint.Usagef("%s must be from %v to %v, not %v", key, r.least, r.most, value)
		}
	}
	return nil
}

// withSamplingFlags makes an entry's values the defaults of its server too, since the messages API cannot carry them all.
func withSamplingFlags(spec Spec) []string {
	flags, values := slices.Clone(spec.Flags), numbers(spec.Sampling)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if names := samplers[key].flags; find(flags, names) < 0 {
			flags = append(flags, strings.Fields(names)[0], strconv.FormatFloat(values[key], 'f', -1, 64))
		}
	}
	return flags
}

// Contradiction returns an error if one of a checked spec's flags would be undone by what lab forces on each request.
func Contradiction(spec Spec, run record.Settings) error {
	run = run.With(spec.Sampling)
	forced := spec.Sampling
	forced.Temperature, forced.Seed = run.Temperature, run.SamplingSeed
	refuse := func(names, key string, value any) error {
		i := find(spec.Flags, names)
		err := hint.Usagef("model %s: its flag %s %s contradicts lab, which sets %s to %v in every request",
			spec.Name, spec.Flags[i], valueOf(spec.Flags, names), key, value)
		return hint.With(err, "remove the flag, and set %s in the model's entry", key)
	}
	for key, value := range numbers(forced) {
		if given, err := strconv.ParseFloat(valueOf(spec.Flags, samplers[key].flags), 64); err == nil && given != value {
			return refuse(samplers[key].flags, key, value)
		}
		chain, step := strings.ReplaceAll(valueOf(spec.Flags, "--samplers"), "-", "_"), key
		if strings.HasSuffix(key, "penalty") {
			step = "penalties"
		}
		if chain != "" && key != "seed" && !strings.Contains(chain, strings.TrimSuffix(step, "erature")) {
			return refuse("--samplers", key, value)
		}
	}
	const reasoning, budget, kwargs = "--reasoning -rea", "--reasoning-budget", "--chat-template-kwargs"
	opposite := map[bool]string{false: "on enabled true 1", true: "off disabled false 0"}[run.Thinking]
	tokens := valueOf(spec.Flags, budget)
	switch {
	case slices.Contains(strings.Fields(opposite), strings.ToLower(valueOf(spec.Flags, reasoning))):
		return refuse(reasoning, "thinking", run.Thinking)
	case gjson.Get(valueOf(spec.Flags, kwargs), "enable_thinking").Raw == fmt.Sprint(!run.Thinking):
		return refuse(kwargs, "thinking", run.Thinking)
	case run.Thinking && tokens == "0", !run.Thinking && tokens != "" && tokens != "0" && tokens != "-1":
		return refuse(budget, "thinking", run.Thinking)
	}
	return nil
}
