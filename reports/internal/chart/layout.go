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

type spot struct{ x, y float64 }

type box struct{ left, top, right, bottom float64 }

func (b box) overlaps(o box) bool {
	return b.left < o.right && o.left < b.right && b.top < o.bottom && o.top < b.bottom
}

func (b box) holds(o box) bool {
	return b.left <= o.left && o.right <= b.right && b.top <= o.top && o.bottom <= b.bottom
}

// nearest is the point of b that is closest to s.
func (b box) nearest(s spot) spot {
	return spot{min(max(s.x, b.left), b.right), min(max(s.y, b.top), b.bottom)}
}

// crossedBy is exact enough for lines that are a few labels long.
func (b box) crossedBy(from, to spot) bool {
	if !b.overlaps(box{min(from.x, to.x) - 1, min(from.y, to.y) - 1, max(from.x, to.x) + 1, max(from.y, to.y) + 1}) {
		return false
	}
	for t := 0.0; t <= 1; t += 1.0 / 32 {
		if s := (spot{from.x + t*(to.x-from.x), from.y + t*(to.y-from.y)}); b.nearest(s) == s {
			return true
		}
	}
	return false
}

const (
	labelHeight = 15
	dotRoom     = 6
)

// placeLabels finds for each dot the nearest box of its width that covers no dot and no other label.
func placeLabels(dots []spot, widths []float64, within box) []box {
	var placed []box
	for i, dot := range dots {
		best, least := box{}, math.Inf(1)
		for row := -14.0; row <= 14; row++ {
			for side, left := range []float64{dot.x + dotRoom, dot.x - dotRoom - widths[i], dot.x - widths[i]/2, within.left, within.right - widths[i]} {
				top := dot.y + row*(labelHeight+1) + 3
				b := box{left, top, left + widths[i], top + labelHeight}
				if row < 0 {
					b.top, b.bottom = b.top-5, b.bottom-5
				}
				end := b.nearest(dot)
				cost := math.Hypot(end.x-dot.x, end.y-dot.y) + float64(side)
				if cost >= least {
					continue
				}
				if cost += clashes(b, dot, dots, placed, within); cost < least {
					best, least = b, cost
				}
			}
		}
		placed = append(placed, best)
	}
	return placed
}

// clashes prices what is wrong with b as the label of dot, in pixels of distance that would be as bad.
func clashes(b box, dot spot, dots []spot, placed []box, within box) (cost float64) {
	if !within.holds(b) {
		cost += 1e5
	}
	for _, d := range dots {
		if b.overlaps(box{d.x - dotRoom, d.y - dotRoom, d.x + dotRoom, d.y + dotRoom}) && (d != dot || b.nearest(d).x == d.x && math.Abs(b.nearest(d).y-d.y) < dotRoom) {
			cost += 1000
		}
		if end := b.nearest(d); d != dot && math.Hypot(end.x-d.x, end.y-d.y) < 2*dotRoom {
			cost += 8 // it might be taken for that dot's label
		}
	}
	for i, other := range placed {
		if b.overlaps(box{other.left - 4, other.top, other.right + 4, other.bottom}) {
			cost += 1000
		}
		if other.crossedBy(dot, b.nearest(dot)) || b.crossedBy(dots[i], other.nearest(dots[i])) {
			cost += 60
		}
	}
	return cost
}
