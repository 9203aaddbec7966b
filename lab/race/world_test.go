package race

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"

	"lab/lab/record"
)

// A world has made-up agents, whose true chances are known.
type world struct {
	chance  [][]float64 // by agent and task
	seconds []float64
	random  *rand.Rand
}

// A shape says how a world's log-odds vary: among agents, among tasks, for each
// pair of them, and for each agent in each of four kinds of task.
type shape struct {
	name                          string
	agents, tasks                 int
	skill, difficulty, pair, kind float64
}

var (
	usual       = shape{"usual", 16, 200, 0.7, 1.8, 0.5, 0}
	equal       = shape{"equal", 16, 200, 0, 1.8, 0, 0}
	fewEqual    = shape{"three-equal", 3, 200, 0, 3, 0, 0}
	specialists = shape{"specialists", 16, 200, 0.4, 1, 0.5, 1.5}
)

// medianSeconds are those of ten agents on one 27B model, in a published comparison.
var medianSeconds = []float64{38, 60, 94, 106, 152, 50, 80, 56, 98, 183}

func (s shape) world(seed int) *world {
	w := &world{random: rand.New(rand.NewPCG(uint64(seed), 7))}
	normal := func(n int, spread float64) []float64 {
		values := make([]float64, n)
		for i := range values {
			values[i] = spread * w.random.NormFloat64()
		}
		return values
	}
	difficulty := normal(s.tasks, s.difficulty)
	for _, skill := range normal(s.agents, s.skill) {
		kinds, chance := normal(4, s.kind), normal(s.tasks, s.pair)
		for t := range chance {
			chance[t] = logistic(skill + kinds[t%4] + chance[t] - difficulty[t])
		}
		w.chance = append(w.chance, chance)
		w.seconds = append(w.seconds, medianSeconds[w.random.IntN(len(medianSeconds))])
	}
	return w
}

func (w *world) plan(models int) (plan []record.Key) {
	for a, chances := range w.chance {
		for t := range chances {
			plan = append(plan, record.Key{ID: fmt.Sprint(a, "_", t), Agent: strconv.Itoa(a), Model: fmt.Sprint("m", a%models), Task: strconv.Itoa(t), Repeat: 1})
		}
	}
	return plan
}

func number(name string) int {
	n, _ := strconv.Atoi(name)
	return n
}

func (w *world) passes(agent, task int) bool { return w.random.Float64() < w.chance[agent][task] }

func (w *world) run(key record.Key) *record.Trial {
	t := &record.Trial{Key: key, Outcome: record.Fail, WallSeconds: &w.seconds[number(key.Agent)]}
	if w.passes(number(key.Agent), number(key.Task)) {
		t.Outcome = record.Pass
	}
	return t
}

func (w *world) rate(agent int) (sum float64) {
	for _, p := range w.chance[agent] {
		sum += p / float64(len(w.chance[agent]))
	}
	return sum
}

func (w *world) nearBest(agent int) bool {
	for other := range w.chance {
		if w.rate(other) > w.rate(agent)+Margin {
			return false
		}
	}
	return true
}

// race runs the scheduler for at most that many hours. look is called after each trial.
func (w *world) race(hours float64, look func(*Race)) (r *Race, end string) {
	r, left := New(w.plan(1), 1, nil), hours*3600
	for {
		d := r.Next(Server{Model: "m0", Fits: func(key record.Key) bool { return w.seconds[number(key.Agent)] <= left }})
		if d.Trial == nil {
			return r, d.End
		}
		t := w.run(*d.Trial)
		left -= *t.WallSeconds
		r.Add(t)
		if look != nil {
			look(r)
		}
	}
}

// falseFinding reports whether the standings say that an agent passes more than one that is no worse.
func (w *world) falseFinding(r *Race) bool {
	return slices.ContainsFunc(r.Standings(), func(p Place) bool {
		return slices.ContainsFunc(p.Beats, func(c record.Contestant) bool { return w.rate(number(c.Agent)) >= w.rate(number(p.Agent)) })
	})
}

// halve spends the hours in equal stages, and keeps the better half after each. One stage is even spending.
func (w *world) halve(hours float64, stages int) (winner int) {
	alive := w.random.Perm(len(w.chance))
	passes, task, left := make([]int, len(alive)), 0, hours*3600
	for stage := range stages {
		round := 0.0
		for _, a := range alive {
			round += w.seconds[a]
		}
		for range max(int(left/float64(stages-stage)/round), 1) {
			for _, a := range alive {
				if w.passes(a, task%len(w.chance[a])) {
					passes[a]++
				}
			}
			task++
			left -= round
		}
		slices.SortStableFunc(alive, func(a, b int) int { return passes[b] - passes[a] })
		alive = alive[:max(len(alive)/2, 1)]
	}
	return alive[0]
}
