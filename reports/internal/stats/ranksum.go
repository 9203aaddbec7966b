package stats

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"gonum.org/v1/gonum/stat/combin"
	"gonum.org/v1/gonum/stat/distuv"
)

// Pair is one task's values in two runs. Neither side may be empty.
type Pair struct{ A, B []float64 }

// exactUpTo is how many values RankSum treats exactly. Beyond, the normal curve is close.
const exactUpTo = 100

// RankSum is Mann and Whitney's test, with ranks taken within each task and then
// added. It returns the two-sided p, and whether B lies above A (1) or below (-1).
// With one trial on each side it is the sign test.
func RankSum(pairs []Pair) (p float64, direction int) {
	type task struct {
		ranks []int // doubled, so that tied ranks stay whole
		b     int
	}
	var tasks []task
	var observed, expected, values int
	var variance float64
	for _, pair := range pairs {
		all := slices.Concat(pair.B, pair.A)
		if slices.Min(all) == slices.Max(all) {
			continue
		}
		ranks, n, b := doubledRanks(all), len(all), len(pair.B)
		tasks, values, expected = append(tasks, task{ranks, b}), values+n, expected+b*(n+1)
		for i, rank := range ranks {
			if i < b {
				observed += rank
			}
			variance += math.Pow(float64(rank-n-1), 2) * float64(b*(n-b)) / float64(n*(n-1))
		}
	}
	if observed == expected {
		return 1, 0
	}
	direction = cmp.Compare(observed, expected)
	if values > exactUpTo {
		// Ties widen the steps between possible sums, and the continuity correction with them.
		step := 0
		for _, t := range tasks {
			for _, rank := range t.ranks {
				step = gcd(step, rank-t.ranks[0])
			}
		}
		z := (math.Abs(float64(observed-expected)) - float64(step)/2) / math.Sqrt(variance)
		return min(1, 2*distuv.UnitNormal.CDF(-z)), direction
	}
	chances := []float64{1}
	for _, t := range tasks {
		chances = convolve(chances, sumChances(t.ranks, t.b))
	}
	tail := 0.0
	for sum, chance := range chances {
		if (sum-observed)*direction >= 0 {
			tail += chance
		}
	}
	return min(1, 2*tail), direction
}

// LeastP is the smallest p that RankSum could give for that many values.
func LeastP(pairs []Pair) float64 {
	logWays := 0.0
	for _, pair := range pairs {
		logWays += combin.LogGeneralizedBinomial(float64(len(pair.A)+len(pair.B)), float64(len(pair.B)))
	}
	return min(1, 2*math.Exp(-logWays))
}

func doubledRanks(values []float64) []int {
	sorted := slices.Sorted(slices.Values(values))
	ranks := make([]int, len(values))
	for i, v := range values {
		below := sort.SearchFloat64s(sorted, v)
		upTo := sort.Search(len(sorted), func(j int) bool { return sorted[j] > v })
		ranks[i] = below + 1 + upTo
	}
	return ranks
}

// sumChances is the distribution of the sum of k ranks drawn without replacement.
func sumChances(ranks []int, k int) []float64 {
	ways := make([][]float64, k+1) // by how many were drawn, then by their sum
	for drawn := range ways {
		ways[drawn] = make([]float64, drawn*2*len(ranks)+1)
	}
	ways[0][0] = 1
	for _, rank := range ranks {
		for drawn := k; drawn > 0; drawn-- {
			for sum, n := range ways[drawn-1] {
				ways[drawn][sum+rank] += n
			}
		}
	}
	all := math.Round(combin.GeneralizedBinomial(float64(len(ranks)), float64(k)))
	for sum := range ways[k] {
		ways[k][sum] /= all
	}
	return ways[k]
}

func convolve(a, b []float64) []float64 {
	out := make([]float64, len(a)+len(b)-1)
	for j, y := range b {
		for i := 0; y > 0 && i < len(a); i++ {
			out[i+j] += a[i] * y
		}
	}
	return out
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return max(a, -a)
}
