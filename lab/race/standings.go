package race

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"lab/lab/record"
)

// Margin is the gap in pass rates that is too small to matter.
const Margin = 0.05

const (
	risk       = 0.05 // of ending on a leader that is more than Margin behind the best, and of any false finding
	dropBelow  = 0.01 // a contestant is dropped when its chance of beating the leader is below this,
	returnAt   = 0.05 // and returns if that rises to this
	leastTried = 5    // counted trials before a contestant can be dropped or lead, and uncounted ones before it is given up
)

// Place is where a contestant stands.
type Place struct {
	record.Contestant
	Counted   int
	Rate      float64 // its estimated pass rate over all tasks; it means nothing if Counted is 0
	Low, High float64 // the 95% credible interval of Rate
	Dropped   bool
	Contends  bool                // it leads, or has a real chance of being better than the leader
	Beats     []record.Contestant // those that it passes more than, as a finding that holds under optional stopping
}

// Standings lists the contestants, the best first.
func (r *Race) Standings() []Place {
	r.update()
	pairs := float64(len(r.entrants) * (len(r.entrants) - 1) / 2)
	var places []Place
	for _, who := range r.order {
		e, skill := r.entrants[who], r.fit.skill[who]
		reach := 1.96 * math.Sqrt(r.fit.covariance.At(who, who))
		place := Place{
			Contestant: e.Contestant, Counted: e.counted, Dropped: e.dropped, Contends: !e.unable() && r.chanceAhead(who, 0) >= dropBelow,
			Rate: r.fit.rate(skill), Low: r.fit.rate(skill - reach), High: r.fit.rate(skill + reach),
		}
		for _, other := range r.order {
			if skill > r.fit.skill[other] && r.fit.evidence(who, other) >= pairs/risk {
				place.Beats = append(place.Beats, r.entrants[other].Contestant)
			}
		}
		places = append(places, place)
	}
	return places
}

// update fits the model to the results so far.
func (r *Race) update() {
	if r.order != nil {
		return
	}
	r.fit.solve()
	for who := range r.entrants {
		r.order = append(r.order, who)
	}
	slices.SortStableFunc(r.order, func(a, b int) int {
		return cmp.Or(cmp.Compare(min(r.entrants[b].counted, 1), min(r.entrants[a].counted, 1)), cmp.Compare(rounded(r.fit.skill[b]), rounded(r.fit.skill[a])))
	})
	leader := r.fit.skill[r.order[0]]
	r.margin = r.fit.skillFor(r.fit.rate(leader)+Margin) - leader
}

// rounded hides the last digits of a fit, which depend on where its search began.
func rounded(x float64) float64 { return math.Round(x * 1e6) }

// chanceAhead is the chance that a contestant's skill exceeds the leader's by more than by.
func (r *Race) chanceAhead(who int, by float64) float64 {
	if who == r.order[0] {
		return 1
	}
	mean, deviation := r.fit.gap(who, r.order[0])
	return distuv.UnitNormal.CDF((mean - by) / deviation)
}

// review drops the contestants that are clearly behind, and takes back those that no longer are.
func (r *Race) review(d *record.Decision) {
	for _, who := range r.order {
		e, chance := r.entrants[who], r.chanceAhead(who, 0)
		switch {
		case !e.dropped && (e.unable() || e.counted >= leastTried && chance < dropBelow):
			e.dropped = true
			d.Dropped = append(d.Dropped, e.Contestant)
		case e.dropped && !e.unable() && chance >= returnAt:
			e.dropped = false
			d.Returned = append(d.Returned, e.Contestant)
		}
	}
}

// settled gives the reason to end the race now, or "".
func (r *Race) settled() string {
	doubt, end := 0.0, record.LeaderKnown
	for rank, who := range r.order {
		e := r.entrants[who]
		if !e.dropped && e.counted < 2*leastTried && e.open > 0 {
			return ""
		}
		if rank > 0 && !e.unable() {
			doubt += r.chanceAhead(who, r.margin)
		}
		if rank > 0 && !e.dropped {
			end = record.TooClose
		}
	}
	if doubt > risk && end == record.TooClose || r.entrants[r.order[0]].counted == 0 {
		return ""
	}
	return end
}

// Outlook estimates the further trials, and their seconds, after which the race would end if the
// gaps stayed as they are. enough is false if the plan does not have that many left.
func (r *Race) Outlook() (trials int, seconds float64, enough bool) {
	r.update()
	leader := r.order[0]
	rivals := slices.DeleteFunc(slices.Clone(r.order[1:]), func(who int) bool { return r.entrants[who].unable() || r.chanceAhead(who, 0) < dropBelow })
	z := -distuv.UnitNormal.Quantile(risk / float64(max(len(rivals), 1)))
	needs := map[int]float64{}
	for _, who := range rivals {
		mean, deviation := r.fit.gap(leader, who)
		wanted := (mean + r.margin) / z
		needs[who] = max(2/(wanted*wanted)-2/(deviation*deviation), 0) // each of the two bears half of the variance
		needs[leader] = max(needs[leader], needs[who])
	}
	enough = true
	for _, who := range r.order {
		if needs[who] == 0 {
			continue
		}
		each := 0.0
		for task := range r.fit.difficulty {
			each += r.fit.information(r.fit.skill[who], task) / float64(len(r.fit.difficulty))
		}
		n := int(math.Ceil(needs[who] / each))
		trials += n
		seconds += float64(n) * r.cost(r.entrants[who])
		enough = enough && n <= r.entrants[who].open
	}
	return trials, seconds, enough
}
