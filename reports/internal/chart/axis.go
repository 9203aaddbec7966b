package chart

import (
	"math"
	"slices"
)

// axis maps values to the range from 0 to 1.
type axis struct {
	ticks []float64 // the first and the last are its ends
	log   bool
}

// Beyond this ratio, a linear axis would squeeze the small values into a corner.
const logRatio = 12

// newAxis spans values, none of them negative, with at most the given number of steps.
func newAxis(values []float64, steps int) axis {
	low, high := slices.Min(values), slices.Max(values)
	if low > 0 && high/low > logRatio {
		return logAxis(low, high, steps+1)
	}
	if high == 0 {
		high = 1
	}
	step := 0.0
	for power := math.Floor(math.Log10(high / float64(steps))); step*float64(steps) < high; power++ {
		for _, digit := range []float64{1, 2, 5} {
			if step = digit * math.Pow(10, power); step*float64(steps) >= high {
				break
			}
		}
	}
	a := axis{ticks: []float64{0}}
	for i := 1.0; a.ticks[len(a.ticks)-1] < high; i++ {
		a.ticks = append(a.ticks, i*step)
	}
	return a
}

func logAxis(low, high float64, steps int) axis {
	var ticks []float64
	for _, digits := range [][]float64{{1, 2, 5}, {1, 3}, {1}} {
		ticks = nil
		for power := math.Floor(math.Log10(low)) - 1; len(ticks) == 0 || ticks[len(ticks)-1] < high; power++ {
			for _, digit := range digits {
				if tick := digit * math.Pow(10, power); tick <= low {
					ticks = []float64{tick}
				} else if ticks[len(ticks)-1] < high {
					ticks = append(ticks, tick)
				}
			}
		}
		if len(ticks) <= steps+1 {
			break
		}
	}
	return axis{ticks: ticks, log: true}
}

func (a axis) at(v float64) float64 {
	first, last := a.ticks[0], a.ticks[len(a.ticks)-1]
	if a.log {
		return math.Log(v/first) / math.Log(last/first)
	}
	return v / last
}

// Ticks are round numbers from 0 to at least end, in at most that many steps.
func Ticks(end float64, steps int) []float64 { return newAxis([]float64{0, end}, steps).ticks }
