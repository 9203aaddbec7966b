//go:build full

package race

import "testing"

func TestARaceBeatsEvenSpending(t *testing.T) {
	race, evenly := 0, 0
	for seed := range 40 {
		w := usual.world(seed)
		r, _ := w.race(6, nil)
		if w.nearBest(number(r.Standings()[0].Agent)) {
			race++
		}
		if w.nearBest(w.halve(6, 1)) {
			evenly++
		}
	}
	if race <= evenly || race < 26 {
		t.Errorf("of 40 worlds, the race was right in %d and even spending in %d", race, evenly)
	}
}
