package record

// Task identifies a task's exact contents.
type Task struct {
	Name   string `json:"name"`
	Source string `json:"source"` // its suite, or its folder
	Digest string `json:"digest"`
	Start  string `json:"start"` // the digest of the files that an agent starts with
	Axis   string `json:"axis,omitempty"`
	Trap   string `json:"trap,omitempty"`
	Prompt string `json:"prompt"`
}

// Verdict is the grade of a finished workspace.
type Verdict struct {
	Passed     bool     `json:"passed"`
	Reason     string   `json:"reason,omitempty"`
	Score      *Score   `json:"score,omitempty"`
	Trap       string   `json:"trap,omitempty"`      // the known wrong answer that it matches
	Protected  []string `json:"protected,omitempty"` // protected files that were changed
	Changed    *int     `json:"changed,omitempty"`   // how many files differ from the start
	TaskDigest string   `json:"task_digest"`
}

// Score is partial credit.
type Score struct {
	Got float64 `json:"got"`
	Of  float64 `json:"of"`
}
