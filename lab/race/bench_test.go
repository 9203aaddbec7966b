package race

import (
	"fmt"
	"testing"
)

// BenchmarkWorlds reports how often each way of spending some hours picks an agent within 5 points of the best.
func BenchmarkWorlds(b *testing.B) {
	const worlds = 500
	for _, s := range []shape{usual, specialists} {
		for _, hours := range []float64{6, 8, 10, 14, 20} {
			b.Run(fmt.Sprintf("%s/%gh", s.name, hours), func(b *testing.B) {
				shares := map[string]float64{"%false-findings": 0}
				count := func(unit string, yes bool) {
					if yes {
						shares[unit] += 100.0 / worlds
					}
				}
				for seed := range worlds {
					w := s.world(seed)
					r, _ := w.race(hours, nil)
					count("%race", w.nearBest(number(r.Standings()[0].Agent)))
					count("%false-findings", w.falseFinding(r))
					count("%halving", w.nearBest(w.halve(hours, 4)))
					count("%evenly", w.nearBest(w.halve(hours, 1)))
				}
				for unit, share := range shares {
					b.ReportMetric(share, unit)
				}
			})
		}
	}
}

// BenchmarkEqualAgents reports how many races among equal agents show a finding at any of their looks.
func BenchmarkEqualAgents(b *testing.B) {
	const worlds = 400
	for _, s := range []shape{equal, fewEqual} {
		b.Run(s.name, func(b *testing.B) {
			wrong := 0.0
			for seed := range worlds {
				w, found := s.world(seed), false
				w.race(20, func(r *Race) { found = found || w.falseFinding(r) })
				if found {
					wrong++
				}
			}
			b.ReportMetric(100*wrong/worlds, "%false-findings")
		})
	}
}

// BenchmarkChoice times one choice among 30 agents and 3,000 tasks, when half of all trials have finished.
func BenchmarkChoice(b *testing.B) {
	w := shape{"large", 30, 3000, 0, 1.8, 0, 0}.world(1)
	plan := w.plan(1)
	r := New(plan, 1, nil)
	w.random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	for _, key := range plan[:len(plan)/2] {
		r.Add(w.run(key))
	}
	r.update()
	for b.Loop() {
		r.update()
		key := r.choose(Server{Model: "m0"})
		r.Standings()
		r.Add(w.run(*key))
	}
}
