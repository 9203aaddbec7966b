//go:build linux && full

package lab

import "testing"

func TestARaceOfSix(t *testing.T) {
	leader, trials := raceOf(t, 60, 9, 7, 5, 4, 2, 1)
	t.Logf("%s leads after %d of 360 trials", leader, trials)
	if leader != "skill9" || trials > 180 {
		t.Fail()
	}
}
