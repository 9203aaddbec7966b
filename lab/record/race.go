package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

const fileRace = "race.jsonl"

// Contestant is an agent on a model, in a race.
type Contestant struct {
	Agent string `json:"agent"`
	Model string `json:"model"`
}

// Decision is one choice of a race: its next trial, or its end.
type Decision struct {
	After    int          `json:"after"`             // how many trials had finished
	Trial    *Key         `json:"trial,omitempty"`   // nil at the end, and while the race waits for running trials
	Dropped  []Contestant `json:"dropped,omitempty"` // they get no trials from now on
	Returned []Contestant `json:"returned,omitempty"`
	End      string       `json:"end,omitempty"`
}

// The values of Decision.End.
const (
	LeaderKnown = "leader known"
	TooClose    = "too close to matter"
	OutOfTime   = "out of time"
	OutOfTrials = "out of trials"
)

// Decisions reads a race's decisions, oldest first. It passes over a line that a crash has cut.
func (f Folder) Decisions() ([]Decision, error) {
	data, err := os.ReadFile(filepath.Join(string(f), fileRace))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	var all []Decision
	for line := range bytes.Lines(data) {
		var d Decision
		if json.Unmarshal(line, &d) == nil {
			all = append(all, d)
		}
	}
	return all, err
}

// AddDecision appends a decision to the race's file.
func (f Folder) AddDecision(d Decision) error {
	file, err := os.OpenFile(filepath.Join(string(f), fileRace), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(d), file.Close())
}
