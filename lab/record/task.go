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

	// These are pointers so that a Task stays comparable.
	FollowUps *[]string `json:"follow_ups,omitzero"` // the prompts after the first
	Install   *Install  `json:"install,omitzero"`
}

// Install identifies the toolchains, dependencies and downloads that a task's jails had.
type Install struct {
	Digest     string            `json:"digest,omitzero"`     // of the files that the install step made
	Toolchains map[string]string `json:"toolchains,omitzero"` // the exact version of each conda-forge package
	Downloads  string            `json:"downloads,omitzero"`  // the digest of the recorded replies that its verifier gets
}

// Verdict is the grade of a finished workspace.
type Verdict struct {
	Passed     bool     `json:"passed"`
	Reason     string   `json:"reason,omitempty"`
	Score      *Score   `json:"score,omitempty"`
	Trap       string   `json:"trap,omitempty"`      // the known wrong answer that it matches
	Protected  []string `json:"protected,omitempty"` // protected files that were changed
	Forbidden  []string `json:"forbidden,omitzero"`  // forbidden hosts and addresses that the agent tried to reach
	Changed    *int     `json:"changed,omitempty"`   // how many files differ from the start
	LeftOut    []string `json:"left_out,omitzero"`   // dependencies and build output that were neither stored nor graded
	Undone     []string `json:"undone,omitzero"`     // files in which lab undid changes to tests or to their configuration
	Live       bool     `json:"live,omitzero"`       // it was graded beside processes that the agent had left running
	TaskDigest string   `json:"task_digest"`
}

// Score is partial credit.
type Score struct {
	Got float64 `json:"got"`
	Of  float64 `json:"of"`
}

// DataSet says how a run's tasks were chosen, if they are not all that were found.
type DataSet struct {
	Found   int           `json:"found"`           // how many tasks the run's names stood for
	Sample  int           `json:"sample,omitzero"` // how many were to be drawn; 0 if all were wanted
	Seed    uint64        `json:"seed,omitzero"`   // of the sample
	LeftOut []LeftOutTask `json:"left_out,omitzero"`
}

// LeftOutTask is a task of a data set that lab could not load or prepare.
type LeftOutTask struct {
	Name   string `json:"name"`
	Source string `json:"source"` // its folder
	Reason string `json:"reason"`
}
