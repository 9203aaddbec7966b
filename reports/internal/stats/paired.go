package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// SignTest is the exact two-sided p of winning and losing that many tasks.
// With one trial a task, it is McNemar's exact test.
func SignTest(won, lost int) float64 {
	coin := distuv.Binomial{N: float64(won + lost), P: 0.5}
	return min(1, 2*coin.CDF(float64(min(won, lost))))
}

// SequentialSignTest is a p for winning more tasks than losing, that stays valid however often one
// looks: the inverse of the Bayes factor of a uniform prior against a fair coin.
func SequentialSignTest(won, lost int) float64 {
	if won <= lost {
		return 1
	}
	coin := distuv.Binomial{N: float64(won + lost), P: 0.5}
	return min(1, float64(won+lost+1)*coin.Prob(float64(won)))
}

// TasksToSettle is the least multiple of tasks at which the same shares of wins
// and losses would give a p of at most alpha. It is 0 if there is no gap, or if
// more than 10,000 tasks would be needed.
func TasksToSettle(won, lost, tasks int, alpha float64) int {
	for k := 1; won != lost && k*tasks <= 10_000; k++ {
		if SignTest(k*won, k*lost) <= alpha {
			return k * tasks
		}
	}
	return 0
}

// MinPairs is the fewest differences that PairedT judges.
const MinPairs = 3

// PairedT is the mean of paired differences, and the two-sided p of Student's t test that it is 0.
func PairedT(differences []float64) (mean, p float64) {
	if len(differences) < MinPairs {
		return 0, 1
	}
	n := float64(len(differences))
	mean, deviation := stat.MeanStdDev(differences, nil)
	switch {
	case mean == 0:
		return 0, 1
	case deviation == 0:
		return mean, 0
	}
	t := distuv.StudentsT{Sigma: 1, Nu: n - 1}
	return mean, 2 * t.CDF(-math.Abs(mean)/stat.StdErr(deviation, n))
}

// Holm adjusts the p values of a family of tests, so that Alpha bounds the chance of any wrong claim.
func Holm(p []float64) []float64 {
	order := make([]int, len(p))
	floats.Argsort(slices.Clone(p), order)
	adjusted, highest := make([]float64, len(p)), 0.0
	for rank, i := range order {
		highest = max(highest, min(1, p[i]*float64(len(p)-rank)))
		adjusted[i] = highest
	}
	return adjusted
}
