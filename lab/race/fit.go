package race

import (
	"math"

	"gonum.org/v1/gonum/mat"
)

// The priors of the Rasch model, as standard deviations in log-odds. They are wide on purpose.
const (
	skillSpread      = 1.0 // among the contestants
	commonSpread     = 2.0 // of the skill that all share, which is how easy the tasks are on the whole
	difficultySpread = 2.0

	// repeatLikeness is the assumed correlation between two trials of one contestant on one task.
	repeatLikeness = 0.3

	// untriedPenalty would be 1 for a race's last trial. It is less, since others can later run the same task.
	untriedPenalty = 0.4
)

// A cell holds the counted trials of one contestant on one task.
type cell struct {
	who            int
	passed, trials float64
}

// worth is how many independent trials that many repeats are worth.
func worth(trials float64) float64 { return trials / (1 + repeatLikeness*max(trials-1, 0)) }

// A fit is the Rasch model, in which a contestant passes a task with the chance
// logistic(skill - difficulty). It holds the posterior's mode, and its normal approximation.
type fit struct {
	cells [][]cell // by task

	skill      []float64
	covariance *mat.SymDense // of the skills, allowing for the difficulties being uncertain
	difficulty []float64
	precision  []float64 // of each difficulty
}

func newFit(contestants, tasks int) *fit {
	return &fit{
		cells: make([][]cell, tasks), skill: make([]float64, contestants), covariance: mat.NewSymDense(contestants, nil),
		difficulty: make([]float64, tasks), precision: make([]float64, tasks),
	}
}

func logistic(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func (f *fit) add(who, task int, passed bool) {
	i := 0
	for i < len(f.cells[task]) && f.cells[task][i].who != who {
		i++
	}
	if i == len(f.cells[task]) {
		f.cells[task] = append(f.cells[task], cell{who: who})
	}
	f.cells[task][i].trials++
	if passed {
		f.cells[task][i].passed++
	}
}

// solve finds the mode by Newton's method. There is only one, so the order of the results does not matter.
func (f *fit) solve() {
	for range 100 {
		if f.step() < 1e-7 {
			return
		}
	}
}

// step takes one step, and returns its length. It eliminates the difficulties first,
// so that it solves a system only as large as the number of contestants.
func (f *fit) step() (longest float64) {
	n := len(f.skill)
	curvature, slope := f.prior()
	var weights []float64 // of all cells in order
	pull := make([]float64, len(f.cells))
	for t, cells := range f.cells {
		f.precision[t] = 1 / (difficultySpread * difficultySpread)
		pull[t] = -f.difficulty[t] * f.precision[t]
		first := len(weights)
		for _, c := range cells {
			p := logistic(f.skill[c.who] - f.difficulty[t])
			surprise := worth(c.trials) * (c.passed/c.trials - p)
			weight := worth(c.trials) * p * (1 - p)
			weights = append(weights, weight)
			slope[c.who] += surprise
			curvature[c.who*n+c.who] += weight
			pull[t] -= surprise
			f.precision[t] += weight
		}
		for i, c := range cells {
			share := weights[first+i] / f.precision[t]
			slope[c.who] += share * pull[t]
			row := curvature[c.who*n:]
			for j, other := range cells {
				row[other.who] -= share * weights[first+j]
			}
		}
	}
	var factors mat.Cholesky
	var move mat.VecDense
	factors.Factorize(mat.NewSymDense(n, curvature)) // the prior makes it positive definite
	_ = factors.SolveVecTo(&move, mat.NewVecDense(n, slope))
	_ = factors.InverseTo(f.covariance)

	advance := func(value *float64, by float64) {
		*value += min(max(by, -1), 1) // a long step could overshoot
		longest = max(longest, math.Abs(by))
	}
	for t, cells := range f.cells {
		for i, c := range cells {
			pull[t] += weights[i] * move.AtVec(c.who)
		}
		weights = weights[len(cells):]
		advance(&f.difficulty[t], pull[t]/f.precision[t])
	}
	for who := range n {
		advance(&f.skill[who], move.AtVec(who))
	}
	return longest
}

// prior gives the curvature and the slope of the skills' log-prior.
func (f *fit) prior() (curvature, slope []float64) {
	const own, common = skillSpread * skillSpread, commonSpread * commonSpread
	n := len(f.skill)
	curvature, slope = make([]float64, n*n), make([]float64, n)
	for i := range n {
		curvature[i*n+i] = 1 / own
		for j := range n {
			curvature[i*n+j] -= common / (own + float64(n)*common) / own
			slope[i] -= curvature[i*n+j] * f.skill[j]
		}
	}
	return curvature, slope
}

// chance is that of passing a task with that skill, allowing for its difficulty being uncertain.
func (f *fit) chance(skill float64, task int) float64 {
	return logistic((skill - f.difficulty[task]) / math.Sqrt(1+math.Pi/8/f.precision[task]))
}

// rate is the pass rate of that skill over all tasks.
func (f *fit) rate(skill float64) (sum float64) {
	untried := -1.0 // the chance on each task that nobody has run
	for task, cells := range f.cells {
		if len(cells) > 0 {
			sum += f.chance(skill, task)
			continue
		}
		if untried < 0 {
			untried = f.chance(skill, task)
		}
		sum += untried
	}
	return sum / float64(len(f.difficulty))
}

// skillFor is the skill that has that pass rate.
func (f *fit) skillFor(rate float64) float64 {
	low, high := -30.0, 30.0
	for high-low > 1e-3 {
		if middle := (low + high) / 2; f.rate(middle) < rate {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

// gap is by how much a's skill exceeds b's, and the standard deviation of that.
func (f *fit) gap(a, b int) (mean, deviation float64) {
	c := f.covariance
	return f.skill[a] - f.skill[b], math.Sqrt(c.At(a, a) + c.At(b, b) - 2*c.At(a, b))
}

// information is how much a trial of the task tells of how that skill compares with the others.
// It is greatest if the chance is even, and if others have run the task.
func (f *fit) information(skill float64, task int) float64 {
	p := f.chance(skill, task)
	weight := p * (1 - p) / math.Sqrt(1+math.Pi/8/f.precision[task])
	return weight * math.Pow(f.precision[task]/(f.precision[task]+weight), untriedPenalty)
}

// evidence is the Bayes factor against a and b having one skill, by the Savage-Dickey ratio.
// Looking at it after every trial does not make a large one more likely than its inverse.
func (f *fit) evidence(a, b int) float64 {
	mean, deviation := f.gap(a, b)
	z := mean / deviation
	return deviation / (math.Sqrt2 * skillSpread) * math.Exp(z*z/2)
}
