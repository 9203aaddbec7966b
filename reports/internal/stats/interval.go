// Package stats holds the statistics of the reports. Trials come grouped by
// task, since repeats of one task are not independent.
package stats

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"
)

// Alpha is the chance of a wrong claim that intervals and findings allow.
const Alpha = 0.05

// Interval is a 95% confidence interval.
type Interval struct{ Low, High float64 }

// Tally is how many of one task's trials passed.
type Tally struct{ Passed, Of int }

// PassInterval is Wilson's interval for the pass rate, with the number of trials
// divided by the design effect of their tasks. It is nil without trials.
func PassInterval(tasks []Tally) *Interval {
	var passed, n float64
	for _, t := range tasks {
		passed, n = passed+float64(t.Passed), n+float64(t.Of)
	}
	if n == 0 {
		return nil
	}
	p, effective := passed/n, n/designEffect(tasks, passed, n)
	z := distuv.UnitNormal.Quantile(1 - Alpha/2)
	w := z * z / effective
	centre, half := (p+w/2)/(1+w), math.Sqrt(w*p*(1-p)+w*w/4)/(1+w)
	in := &Interval{centre - half, centre + half}
	if passed == 0 {
		in.Low = 0
	}
	if passed == n {
		in.High = 1
	}
	return in
}

// designEffect is the cluster-robust variance of the pass rate over the binomial one.
// It is estimated as if one more task always passed and another always failed:
// a few tasks that happen to be alike are no proof that repeats are independent.
func designEffect(tasks []Tally, passed, n float64) float64 {
	size := n / float64(len(tasks))
	p := (passed + size) / (n + 2*size)
	squares := size * size * (p*p + (1-p)*(1-p))
	for _, t := range tasks {
		squares += math.Pow(float64(t.Passed)-p*float64(t.Of), 2)
	}
	return max(1, squares/((n+2*size)*p*(1-p)))
}

// Median is the middle of values, which must not be empty.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// MinTasks is the fewest tasks for an interval of a median. With fewer, even
// the whole range of the values misses the median one time in eight.
const MinTasks = 5

const resamples = 2000

// MedianInterval is the percentile bootstrap interval for the median of all
// values, drawing whole tasks. No task may be empty. The same values always give
// the same interval, and fewer than MinTasks give nil.
func MedianInterval(tasks [][]float64) *Interval {
	if len(tasks) < MinTasks {
		return nil
	}
	type point struct {
		value float64
		task  int
	}
	var points []point
	for task, values := range tasks {
		for _, v := range values {
			points = append(points, point{v, task})
		}
	}
	slices.SortFunc(points, func(a, b point) int { return cmp.Compare(a.value, b.value) })

	// A resample is how often each task was drawn, so its median needs no sorting.
	random := rand.New(rand.NewPCG(1, 1))
	drawn := make([]int, len(tasks))
	medians := make([]float64, resamples)
	for r := range medians {
		clear(drawn)
		n := 0
		for range tasks {
			task := random.IntN(len(tasks))
			drawn[task]++
			n += len(tasks[task])
		}
		i, seen := -1, 0
		for _, rank := range [2]int{(n - 1) / 2, n / 2} {
			for seen <= rank {
				i++
				seen += drawn[points[i].task]
			}
			medians[r] += points[i].value / 2
		}
	}
	slices.Sort(medians)
	tail := int(resamples * Alpha / 2)
	return &Interval{medians[tail-1], medians[resamples-tail]}
}
