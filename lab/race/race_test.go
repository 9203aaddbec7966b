package race

import (
	"math"
	"slices"
	"testing"

	"lab/lab/record"
)

func TestEqualAgentsGiveNoFinding(t *testing.T) {
	wrong := 0
	for seed := range 20 {
		w, found := shape{"equal", 4, 40, 0, 2, 0, 0}.world(seed), false
		w.race(math.Inf(1), func(r *Race) { found = found || w.falseFinding(r) })
		if found {
			wrong++
		}
	}
	if wrong > 1 {
		t.Errorf("%d of 20 races stated a difference", wrong)
	}
}

func TestHowARaceEnds(t *testing.T) {
	for _, c := range []struct {
		chances []float64
		hours   float64
		end     string
		most    int
	}{
		{[]float64{0.02, 0.98, 0.02}, 99, record.LeaderKnown, 30},
		{[]float64{1, 1, 1}, 99, record.TooClose, 90},
		{[]float64{0.5, 0.5, 0.5}, 0.2, record.OutOfTime, 20},
	} {
		w := shape{"flat", 3, 100, 0, 0, 0, 0}.world(1)
		for a, p := range c.chances {
			w.chance[a] = slices.Repeat([]float64{p}, 100)
		}
		if r, end := w.race(c.hours, nil); end != c.end || r.finished > c.most {
			t.Errorf("%v: %s after %d trials", c.chances, end, r.finished)
		}
	}
}

func TestAResumedRaceChoosesAlike(t *testing.T) {
	w := shape{"small", 5, 30, 1, 2, 0, 0}.world(3)
	r := New(w.plan(1), 9, nil)
	var decisions []record.Decision
	var trials []*record.Trial
	for {
		resumed := New(w.plan(1), 9, decisions)
		for _, trial := range slices.Backward(trials) {
			resumed.Add(trial)
		}
		d, again := r.Next(Server{Model: "m0"}), resumed.Next(Server{Model: "m0"})
		if d.End != again.End || d.Trial != nil && *d.Trial != *again.Trial {
			t.Fatalf("after %d trials: %+v, and resumed %+v", len(trials), d, again)
		}
		if d.Trial == nil {
			return
		}
		decisions, trials = append(decisions, d), append(trials, w.run(*d.Trial))
		r.Add(trials[len(trials)-1])
	}
}

func TestModelsAreSeldomSwitched(t *testing.T) {
	w := shape{"two models", 4, 50, 0, 2, 0, 0}.world(2)
	r, server := New(w.plan(2), 1, nil), Server{LoadSeconds: 120}
	loads := 0
	for d := r.Next(server); d.Trial != nil; d = r.Next(server) {
		if d.Trial.Model != server.Model {
			server.Model = d.Trial.Model
			loads++
		}
		r.Add(w.run(*d.Trial))
	}
	if loading := float64(loads) * server.LoadSeconds; loads < 2 || loading > r.seconds/5 {
		t.Errorf("%d loads took %.0f s, beside %.0f s of trials", loads, loading, r.seconds)
	}
}

func TestAnAgentThatCannotRunIsGivenUp(t *testing.T) {
	w := shape{"small", 3, 40, 0, 1, 0, 0}.world(1)
	r, tried := New(w.plan(1), 1, nil), 0
	for d := r.Next(Server{}); d.Trial != nil; d = r.Next(Server{}) {
		trial := w.run(*d.Trial)
		if trial.Agent == "0" {
			trial.Outcome = record.Incompatible
			tried++
		}
		r.Add(trial)
	}
	if last := r.Standings()[2]; tried > leastTried || last.Agent != "0" || last.Counted != 0 {
		t.Errorf("it had %d trials, and the last place is %+v", tried, last)
	}
}
