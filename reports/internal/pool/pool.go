// Package pool reads run folders into one set of trials, in which each trial
// counts once and each name means one thing.
package pool

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"lab/internal/hint"
	"lab/lab/record"
)

// Pool is the contents of one or more run folders.
type Pool struct {
	Runs     []*Run // oldest first; a copy of a folder is not a second run
	Agents   []record.Agent
	Models   []record.Model
	Tasks    []record.Task
	Machines []Machine
	Trials   []*Trial // by run, model, agent, task and repeat
	Missing  []string // sentences that name absent shards
	Warnings []string // sentences about conditions that differ between the runs
}

// Run is one run or shard.
type Run struct {
	*record.Run
	Number   int // from 1
	Finished int // how many trials of its plan have a record
	folders  []record.Folder
}

// Trial is a finished trial. Two runs of one plan have trials with the same ID.
type Trial struct {
	*record.Trial
	Index    int // in Pool.Trials
	Run      *Run
	Folder   record.Folder // holds its other files
	Machine  int           // an index into Pool.Machines
	Attempts []Attempt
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
	Origin  string   `json:"origin"`
	Purpose string   `json:"purpose"`
	Leaked  []string `json:"leaked"`
}

// Load reads run folders, or folders of them. Their order does not matter.
func Load(dirs ...string) (*Pool, error) {
	if len(dirs) == 0 {
		return nil, hint.Usagef("no run folder was named")
	}
	p := &Pool{}
	for _, dir := range dirs {
		for _, folder := range runFolders(dir) {
			if err := p.addRun(folder); err != nil {
				return nil, err
			}
		}
	}
	slices.SortStableFunc(p.Runs, func(a, b *Run) int {
		return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.shard().Index, b.shard().Index))
	})
	if err := p.mergeNames(); err != nil {
		return nil, err
	}
	for i, run := range p.Runs {
		run.Number = i + 1
		if err := p.addTrials(run); err != nil {
			return nil, err
		}
	}
	p.Missing = p.missingShards()
	return p, nil
}

// runFolders is dir, unless dir is no run folder and holds some, as the results of shards do.
func runFolders(dir string) []record.Folder {
	var inside []record.Folder
	if !IsRun(dir) {
		entries, _ := os.ReadDir(dir) // Folder.Run says what is wrong with dir
		for _, e := range entries {
			if sub := filepath.Join(dir, e.Name()); IsRun(sub) {
				inside = append(inside, record.Folder(sub))
			}
		}
	}
	if len(inside) == 0 {
		return []record.Folder{record.Folder(dir)}
	}
	return inside
}

// IsRun reports whether dir is a run folder.
func IsRun(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "run.json"))
	return err == nil
}

func (p *Pool) addRun(folder record.Folder) error {
	read, err := folder.Run()
	if err != nil {
		return err
	}
	run := &Run{Run: read, folders: []record.Folder{folder}}
	for _, known := range p.Runs {
		if known.Started.Equal(run.Started) && known.Seed == run.Seed && known.shard() == run.shard() && nested(known.Plan, run.Plan) {
			known.folders = append(known.folders, folder)
			return known.absorb(run)
		}
	}
	p.Runs = append(p.Runs, run)
	return nil
}

// nested reports whether one plan is within the other. A run's plan shrinks when
// a model, once loaded, turns out too small for an agent.
func nested(a, b []record.Key) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	for _, key := range b {
		if len(a) > 0 && a[0] == key {
			a = a[1:]
		}
	}
	return len(a) == 0
}

// Folder is where the run was read from.
func (r *Run) Folder() record.Folder { return r.folders[0] }

func (r *Run) shard() record.Shard {
	if r.Shard == nil {
		return record.Shard{}
	}
	return *r.Shard
}

func (p *Pool) addTrials(run *Run) error {
	trials := make([]*Trial, len(run.Plan))
	var group errgroup.Group
	workers := runtime.GOMAXPROCS(0)
	for first := range workers {
		group.Go(func() (err error) {
			for i := first; i < len(trials) && err == nil; i += workers {
				trials[i], err = run.read(run.Plan[i])
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return hint.With(hint.Usage(err), "restore that trial's folder, or remove it and finish the run with lab run --resume")
	}
	trials = slices.DeleteFunc(trials, func(t *Trial) bool { return t == nil })
	slices.SortFunc(trials, func(a, b *Trial) int {
		return cmp.Or(cmp.Compare(a.Model, b.Model), cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Task, b.Task), cmp.Compare(a.Repeat, b.Repeat), cmp.Compare(a.ID, b.ID))
	})
	trials = slices.CompactFunc(trials, func(a, b *Trial) bool { return a.ID == b.ID })
	for _, t := range trials {
		t.Index, t.Machine = len(p.Trials), p.machine(t)
		p.Trials = append(p.Trials, t)
	}
	run.Finished = len(trials)
	return nil
}

// read returns the newest record of a trial among the run's copies, or nil if it has not finished.
func (r *Run) read(key record.Key) (*Trial, error) {
	var newest *Trial
	for _, folder := range r.folders {
		t, err := folder.Trial(key.ID)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if err := check(t, key); err != nil {
			return nil, fmt.Errorf("%s: %w", folder.TrialDir(key.ID), err)
		}
		if newest == nil || cmp.Or(t.Started.Compare(newest.Started), len(t.OldVerdicts)-len(newest.OldVerdicts)) > 0 {
			newest = &Trial{Trial: t, Run: r, Folder: folder}
		}
	}
	if newest == nil {
		return nil, nil
	}
	var err error
	newest.Attempts, err = record.ReadLines[Attempt](newest.Folder, key.ID, record.FileAttempts)
	return newest, err
}

func check(t *record.Trial, key record.Key) error {
	if t.Key != key {
		return errors.New("the trial is not the one that run.json plans there")
	}
	if !slices.Contains([]record.Outcome{record.Pass, record.Fail, record.Timeout, record.Incompatible, record.Error}, t.Outcome) {
		return fmt.Errorf("unknown outcome %q", t.Outcome)
	}
	return nil
}

// Counts reports whether the trial enters pass rates and medians.
func (t *Trial) Counts() bool { return t.Outcome != record.Incompatible && t.Outcome != record.Error }
