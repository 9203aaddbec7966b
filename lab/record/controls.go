package record

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// Controls are the grades of the two answers to a task over which no agent had any say.
type Controls struct {
	Task       string   `json:"task"`
	TaskDigest string   `json:"task_digest"`
	Solution   *Control `json:"solution,omitzero"` // nil if the task has none, or if it needs the network
	Start      Control  `json:"start"`             // of the untouched workspace

	SolutionNeedsNetwork bool `json:"solution_needs_network,omitzero"`
	StartPasses          bool `json:"start_passes,omitzero"` // the task says that its point is to change nothing
}

// Control is the grade of one of them.
type Control struct {
	Verdict
	Broken string `json:"broken,omitzero"` // why the verifier cannot work
	Log    string `json:"log,omitzero"`    // the end of the verifier's output
}

func (f Folder) controlsFile(task string) string {
	return filepath.Join(string(f), "controls", fmt.Sprintf("%.8x.json", sha256.Sum256([]byte(task))))
}

// Controls reads the controls of the run's tasks, by name. It leaves out any that are damaged, or of another version of their task.
func (f Folder) Controls(run *Run) map[string]*Controls {
	all := map[string]*Controls{}
	for _, task := range run.Tasks {
		var c Controls
		if readJSON(f.controlsFile(task.Name), &c) == nil && c.Task == task.Name && c.TaskDigest == task.Digest {
			all[task.Name] = &c
		}
	}
	return all
}

// WriteControls replaces a task's controls atomically.
func (f Folder) WriteControls(c *Controls) error {
	if err := os.MkdirAll(filepath.Dir(f.controlsFile(c.Task)), 0o755); err != nil {
		return err
	}
	return commit(f.controlsFile(c.Task), c)
}
