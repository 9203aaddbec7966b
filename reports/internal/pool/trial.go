package pool

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"

	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/table"
)

// Trial is a finished trial. Two runs of one plan have trials with the same ID.
type Trial struct {
	*record.Trial
	Index    int // in Pool.Trials
	Run      *Run
	Folder   record.Folder // holds its other files
	Machine  int           // an index into Pool.Machines
	Attempts []Attempt
	Damaged  []string // the names of its files that are missing or cannot be read
}

// Attempt is an event.Attempt without its headers and body.
type Attempt struct {
	At        float64 `json:"at"`
	Count     int     `json:"count"`
	Protocol  string  `json:"protocol"`
	Host      string  `json:"host"`
	Address   string  `json:"address"`
	Port      int     `json:"port"`
	Method    string  `json:"method"`
	URL       string  `json:"url"`
	BodySize  int64   `json:"body_size"`
	Processes []struct {
		Name string `json:"name"`
	} `json:"processes"`
	Origin  string       `json:"origin"`
	Purpose string       `json:"purpose"`
	Leaked  []string     `json:"leaked"`
	Unread  event.Unread `json:"unread"`
}

// Outcomes are all that a trial can have.
var Outcomes = []record.Outcome{record.Pass, record.Fail, record.Timeout, record.Incompatible, record.Error}

// Record reads a trial's record, or gives nil if the trial has not finished.
// A damaged record gives an error outcome of which nothing else is known.
func Record(folder record.Folder, key record.Key) (t *record.Trial, damaged bool) {
	t, err := folder.Trial(key.ID)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false
	}
	if err != nil || t.Key != key || !slices.Contains(Outcomes, t.Outcome) {
		reason := path.Join("trials", key.ID, record.FileTrial) + " is damaged, so the outcome is unknown"
		return &record.Trial{Key: key, Outcome: record.Error, Reason: reason}, true
	}
	return t, false
}

// Order sorts trials by agent, model, task, repeat and label.
func Order(a, b *record.Trial) int {
	return cmp.Or(cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Model, b.Model), cmp.Compare(a.Task, b.Task),
		cmp.Compare(a.Repeat, b.Repeat), cmp.Compare(a.Label, b.Label), cmp.Compare(a.ID, b.ID))
}

// read returns the newest record of a trial among the run's copies, or nil if it has not finished.
func (r *Run) read(key record.Key) (newest *Trial) {
	for _, folder := range r.folders {
		read, damaged := Record(folder, key)
		if read == nil {
			continue
		}
		t := &Trial{Trial: read, Run: r, Folder: folder, Damaged: folder.Damaged(read)}
		if damaged {
			t.Damaged = []string{record.FileTrial}
		}
		if newest == nil || cmp.Or(t.Started.Compare(newest.Started), t.regradings()-newest.regradings(), len(newest.Damaged)-len(t.Damaged)) > 0 {
			newest = t
		}
	}
	if newest != nil {
		newest.readAttempts()
	}
	return newest
}

func (t *Trial) regradings() int { return len(t.OldVerdicts) + len(t.OldJudgements) }

func (t *Trial) readAttempts() {
	var err error
	t.Attempts, err = record.ReadLines[Attempt](t.Folder, t.ID, record.FileAttempts)
	missing := Total(t.Network.ByOrigin)
	for _, a := range t.Attempts {
		missing -= max(a.Count, 1)
	}
	if (err != nil || missing > 0) && !t.Lacks(record.FileAttempts) {
		t.Damaged = append(t.Damaged, record.FileAttempts)
	}
}

// Lacks reports whether that file of the trial is missing or damaged.
func (t *Trial) Lacks(file string) bool { return slices.Contains(t.Damaged, file) }

// Counts reports whether the trial enters pass rates and medians.
func (t *Trial) Counts() bool { return t.Outcome != record.Incompatible && t.Outcome != record.Error }

// Passed reports whether the outcome is a pass.
func (t *Trial) Passed() bool { return t.Outcome == record.Pass }

// DiedEarly reports whether the agent failed without ever asking the model, or crashed.
// Its figures and its attempts then say little of what it would do.
func (t *Trial) DiedEarly() bool {
	return !t.Passed() && (t.Usage.Requests == 0 || t.ExitStatus != nil && *t.ExitStatus != 0)
}

// Indexes are the places of trials in Pool.Trials.
func Indexes(trials []*Trial) []int { return table.Each(trials, func(t *Trial) int { return t.Index }) }

// TaskOf is the key that groups trials by task.
func TaskOf(t *Trial) string { return t.Task }

// Total adds up counts, such as a trial's attempts by origin.
func Total(counts map[string]int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
