// Package race chooses a race's trials from its results, and says where the contestants stand.
//
// It fits a Rasch model, in which each contestant has a skill and each task a difficulty. The next
// trial goes to the contestant with the greatest knowledge gradient for each second, on the task
// that tells the most of it. docs/racing.md has the methods and their sources.
package race

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"lab/lab/record"
)

// A loaded model keeps the server for at least stayTrials trials, and for stayFactor times as long as loading took.
const (
	stayTrials = 4
	stayFactor = 10
)

// Race is the state of one race. It is a pure function of its plan, its seed, and the calls of Add and Next.
type Race struct {
	entrants []*entrant
	index    map[record.Contestant]int
	tasks    map[string]int
	fit      *fit
	order    []int   // the entrants, best first; nil until the fit has the latest result
	margin   float64 // Margin, in the leader's skill

	finished, timed int
	seconds         float64
	running         map[record.Key]bool

	model       string // of the latest trial
	stintTrials int    // since that model was loaded
	stintStart  float64
}

type entrant struct {
	record.Contestant
	planned [][]record.Key // by task: the trials that have not begun
	begun   []int          // by task
	open    int            // how many trials have not begun

	counted, uncounted, running, timed int
	seconds                            float64
	dropped                            bool
}

// unable holds for a contestant whose trials only ever end as errors or as incompatible.
func (e *entrant) unable() bool { return e.counted == 0 && e.uncounted >= leastTried }

// New starts a race over a plan, which must not be empty. The seed breaks ties. A race
// that goes on is given its earlier decisions, and then each of its finished trials.
func New(plan []record.Key, seed uint64, earlier []record.Decision) *Race {
	r := &Race{index: map[record.Contestant]int{}, tasks: map[string]int{}, running: map[record.Key]bool{}}
	shuffled := rand.New(rand.NewPCG(seed, 1)).Perm(len(plan))
	for _, i := range shuffled {
		key := plan[i]
		if _, known := r.tasks[key.Task]; !known {
			r.tasks[key.Task] = len(r.tasks)
		}
		if _, known := r.index[contestant(key)]; !known {
			r.index[contestant(key)] = len(r.entrants)
			r.entrants = append(r.entrants, &entrant{Contestant: contestant(key)})
		}
	}
	for _, e := range r.entrants {
		e.planned, e.begun = make([][]record.Key, len(r.tasks)), make([]int, len(r.tasks))
	}
	for _, key := range plan {
		e, task := r.entrants[r.index[contestant(key)]], r.tasks[key.Task]
		e.planned[task] = append(e.planned[task], key)
		e.open++
	}
	r.fit = newFit(len(r.entrants), len(r.tasks))
	for _, d := range earlier {
		for _, e := range r.entrants {
			e.dropped = slices.Contains(d.Dropped, e.Contestant) || e.dropped && !slices.Contains(d.Returned, e.Contestant)
		}
	}
	return r
}

func contestant(key record.Key) record.Contestant {
	return record.Contestant{Agent: key.Agent, Model: key.Model}
}

// Add takes in a finished trial.
func (r *Race) Add(t *record.Trial) {
	who, known := r.index[contestant(t.Key)]
	task, planned := r.tasks[t.Task]
	if !known || !planned {
		return
	}
	e := r.entrants[who]
	if r.running[t.Key] {
		delete(r.running, t.Key)
		e.running--
	} else {
		e.take(task, t.Key)
	}
	r.finished++
	if t.WallSeconds != nil {
		e.timed++
		e.seconds += *t.WallSeconds
		r.timed++
		r.seconds += *t.WallSeconds
	}
	if t.Outcome == record.Error || t.Outcome == record.Incompatible {
		e.uncounted++
		return
	}
	e.counted++
	r.fit.add(who, task, t.Outcome == record.Pass)
	r.order = nil
}

// Drop forgets the trials of a task that have not finished.
func (r *Race) Drop(task string) {
	for key := range r.running {
		if key.Task == task {
			delete(r.running, key)
			r.entrants[r.index[contestant(key)]].running--
		}
	}
	for _, e := range r.entrants {
		e.open -= len(e.planned[r.tasks[task]])
		e.planned[r.tasks[task]] = nil
	}
}

func (e *entrant) take(task int, key record.Key) {
	if i := slices.Index(e.planned[task], key); i >= 0 {
		e.planned[task] = slices.Delete(e.planned[task], i, i+1)
		e.open--
	}
	e.begun[task]++
}

// Server is the state of the server that is free for a trial.
type Server struct {
	Model       string                // the one that it has loaded, or ""
	LoadSeconds float64               // how long loading a model takes
	Fits        func(record.Key) bool // whether the trial would end in time; nil without a deadline
}

// Next chooses a trial, or ends the race. It does neither while the choice depends on running trials.
func (r *Race) Next(s Server) record.Decision {
	r.update()
	d := record.Decision{After: r.finished}
	r.review(&d)
	end := r.settled()
	if end == "" {
		d.Trial = r.choose(s)
	}
	switch {
	case d.Trial != nil:
		r.begin(*d.Trial)
	case len(r.running) > 0:
	case end != "":
		d.End = end
	case slices.ContainsFunc(r.entrants, func(e *entrant) bool { return !e.dropped && e.open > 0 }):
		d.End = record.OutOfTime
	default:
		d.End = record.OutOfTrials
	}
	return d
}

func (r *Race) begin(key record.Key) {
	e := r.entrants[r.index[contestant(key)]]
	e.take(r.tasks[key.Task], key)
	e.running++
	r.running[key] = true
	if key.Model != r.model {
		r.model, r.stintTrials, r.stintStart = key.Model, 0, r.seconds
	}
	r.stintTrials++
}

// choose gives the trial that is worth the most for each second, or nil.
func (r *Race) choose(s Server) (best *record.Key) {
	stays := s.Model != r.model || r.stintTrials < stayTrials || r.seconds-r.stintStart < stayFactor*s.LoadSeconds
	most := math.Inf(-1)
	for who, e := range r.entrants {
		if e.dropped {
			continue
		}
		key, information := r.bestTask(who, s.Fits)
		if key == nil {
			continue
		}
		value := r.logGain(who, information) - math.Log(r.cost(e)*float64(1+e.running))
		if e.counted+e.uncounted+e.running < 2 {
			value += 1e3 // its speed is unknown too
		}
		if stays && e.Model == s.Model {
			value += 1e6
		}
		if value = rounded(value); value > most {
			best, most = key, value
		}
	}
	return best
}

// bestTask gives a contestant's most informative trial among those that fit, or nil.
func (r *Race) bestTask(who int, fits func(record.Key) bool) (best *record.Key, most float64) {
	e := r.entrants[who]
	sawUntried := false // all tasks that nobody has run are worth the same
	for task, keys := range e.planned {
		untried := len(r.fit.cells[task])+e.begun[task] == 0
		if len(keys) == 0 || untried && sawUntried {
			continue
		}
		begun := float64(e.begun[task])
		information := r.fit.information(r.fit.skill[who], task) * (worth(begun+1) - worth(begun))
		better := best == nil || rounded(information) > rounded(most)
		if better && fits != nil && !fits(keys[0]) {
			continue
		}
		if better {
			best, most = new(keys[0]), information
		}
		sawUntried = sawUntried || untried
	}
	return best, most
}

// logGain is the logarithm of how much a trial with that information lessens the expected loss of choosing the leader.
func (r *Race) logGain(who int, information float64) float64 {
	leader := r.order[0]
	rivals := []int{who}
	if who == leader {
		rivals = r.order[1:]
	}
	gain := math.SmallestNonzeroFloat64
	for _, rival := range rivals {
		if r.entrants[rival].dropped {
			continue
		}
		mean, deviation := r.fit.gap(leader, rival)
		shift := r.fit.covariance.At(who, leader) - r.fit.covariance.At(who, rival)
		gain = max(gain, shift*shift*information*distuv.UnitNormal.Prob(mean/deviation)/deviation)
	}
	return math.Log(gain)
}

// cost is the seconds that a counted trial of the contestant takes.
func (r *Race) cost(e *entrant) float64 {
	each := 1.0
	if e.timed > 0 {
		each = e.seconds / float64(e.timed)
	} else if r.timed > 0 {
		each = r.seconds / float64(r.timed)
	}
	const overhead = 0.25 // lab's own, which keeps a crash from looking free
	return (each + overhead) * float64(1+e.counted+e.uncounted) / float64(1+e.counted)
}
