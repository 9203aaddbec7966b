package record

import (
	"cmp"
	"encoding/json"
)

// Sampling is what a model's entry forces on every request. A nil field is left to the run's settings, or else to the agent.
type Sampling struct {
	Thinking         *bool    `toml:"thinking" json:"thinking,omitzero"`
	Temperature      *float64 `toml:"temperature" json:"temperature,omitzero"`
	Seed             *int64   `toml:"seed" json:"seed,omitzero"`
	TopP             *float64 `toml:"top_p" json:"top_p,omitzero"`
	TopK             *int     `toml:"top_k" json:"top_k,omitzero"`
	MinP             *float64 `toml:"min_p" json:"min_p,omitzero"`
	PresencePenalty  *float64 `toml:"presence_penalty" json:"presence_penalty,omitzero"`
	FrequencyPenalty *float64 `toml:"frequency_penalty" json:"frequency_penalty,omitzero"`
	RepeatPenalty    *float64 `toml:"repeat_penalty" json:"repeat_penalty,omitzero"`
}

// Others has the numbers that a run's settings cannot hold, by llama-server's names for them.
func (s Sampling) Others() (values map[string]json.Number) {
	s.Thinking, s.Temperature, s.Seed = nil, nil, nil
	data, _ := json.Marshal(s) // checked numbers always encode, and decode
	_ = json.Unmarshal(data, &values)
	return values
}

// With returns the settings as they hold for a model whose entry has that sampling.
func (s Settings) With(own Sampling) Settings {
	s.Thinking = *cmp.Or(own.Thinking, &s.Thinking)
	s.Temperature, s.SamplingSeed = cmp.Or(own.Temperature, s.Temperature), cmp.Or(own.Seed, s.SamplingSeed)
	return s
}
