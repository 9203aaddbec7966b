package compare

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

const onDestinations = "destinations"

// gateNames are the words that ParseGate knows.
var gateNames = slices.Concat(figureNames, []string{onDestinations, "any"})

// Gate is how far each named figure may get worse, as a share.
type Gate map[string]float64

// ParseGate reads rules such as "passes" and "tokens=10%".
func ParseGate(rules []string) (Gate, error) {
	gate := Gate{}
	for _, rule := range rules {
		name, limit, limited := strings.Cut(strings.ToLower(strings.Join(strings.Fields(rule), "")), "=")
		if name == "drills" {
			return nil, hint.With(hint.Usagef("--fail-on drills needs two runs of drills"), "make them with lab drill")
		} else if !slices.Contains(gateNames, name) {
			return nil, hint.Unknown("--fail-on figure", name, gateNames)
		}
		allowed := 0.0
		if limited {
			number, isPercent := strings.CutSuffix(limit, "%")
			percent, err := strconv.ParseFloat(number, 64)
			if err != nil || !isPercent || percent < 0 || math.IsNaN(percent) || math.IsInf(percent, 0) || !slices.Contains(figureNames, name) {
				return nil, hint.With(hint.Usagef("cannot read --fail-on %s", rule), "passes, time, tokens and cache take a limit in per cent, as in tokens=10%%")
			}
			allowed = percent / 100
		}
		if name != "any" {
			gate[name] = allowed
			continue
		}
		for _, each := range gateNames[:len(gateNames)-1] {
			if _, ok := gate[each]; !ok {
				gate[each] = 0
			}
		}
	}
	return gate, nil
}

// Check returns a failed check if the gate's figures got worse. One that cannot
// be judged is an error too, since a gate that could not have closed proves nothing.
func (c *Comparison) Check() error {
	var failed, unjudged []string
	if len(c.gate) > 0 {
		unjudged = c.lost
	}
	for _, p := range c.Pairs {
		for _, name := range gateNames {
			if _, gated := c.gate[name]; gated && p.missingEvidence(name) != "" {
				unjudged = append(unjudged, fmt.Sprintf("%s of %s (%s)", name, p.Name, p.missingEvidence(name)))
			}
		}
		for _, change := range p.Changes {
			allowed, ok := c.gate[change.Figure]
			switch {
			case !ok:
			case change.Verdict == Noise && change.worsening() > max(allowed, largeChange):
				unjudged = append(unjudged, fmt.Sprintf("%s of %s (it moved by %s, and the data cannot tell that from chance)", change.Figure, p.Name, change.size()))
			case change.Verdict == Unjudged && p.missingEvidence(change.Figure) == "":
				unjudged = append(unjudged, fmt.Sprintf("%s of %s (%s)", change.Figure, p.Name, change.Why))
			case change.Verdict == Worse && math.Abs(*change.Size) > allowed+1e-12:
				failed = append(failed, fmt.Sprintf("%s of %s (%s)", change.Figure, p.Name, change.size()))
			}
		}
		if _, ok := c.gate["passes"]; ok && p.Incompatible > 0 {
			failed = append(failed, fmt.Sprintf("passes of %s (now incompatible on %s)", p.Name, table.Plural(p.Incompatible, "task")))
		}
		if _, ok := c.gate[onDestinations]; !ok {
			continue
		}
		if places := p.alarming(); places != nil && p.Watched && !slices.ContainsFunc(p.a.Trials, lacksAttempts) {
			failed = append(failed, fmt.Sprintf("destinations of %s (%s)", p.Name, table.Some(places)))
		}
	}
	switch {
	case failed != nil:
		return hint.Check(errors.New("worse in B: " + strings.Join(failed, "; ")))
	case unjudged != nil:
		return hint.With(hint.Usagef("--fail-on cannot judge %s", table.Some(unjudged)), "run more tasks or repeats under the same conditions, or leave that figure out of --fail-on")
	default:
		return nil
	}
}

// largeChange is the worsening that no gate lets through as noise, unless its own limit is higher.
const largeChange = 0.25

func (c *Change) worsening() float64 {
	if c.aspect.LessIsBetter() {
		return *c.Size
	}
	return -*c.Size
}

func lacksAttempts(t *pool.Trial) bool {
	return t.Lacks(record.FileAttempts) || t.Lacks(record.FileTrial)
}

// missingEvidence says why a gate on that figure could not have closed, or gives "".
func (p *Pair) missingEvidence(figure string) string {
	if why := incomplete(p.b); why != "" {
		return "in B, " + why
	}
	if slices.ContainsFunc(p.a.Trials, func(t *pool.Trial) bool { return t.Lacks(record.FileTrial) }) {
		return "in A, a trial's record is damaged"
	}
	if figure == figureNames[figures.OnPasses] {
		return ""
	}
	alive := func(t *pool.Trial) bool { return !t.DiedEarly() }
	for task, trials := range figures.Group(p.b.Trials, pool.TaskOf) {
		if !slices.ContainsFunc(trials, alive) && (slices.ContainsFunc(p.a.ByTask[task], alive) || !slices.ContainsFunc(p.b.Trials, alive)) {
			return "in B, it died early on " + task
		}
	}
	switch {
	case figure != onDestinations:
	case !p.Watched || slices.ContainsFunc(p.b.Trials, func(t *pool.Trial) bool { return !t.Network.Watched || t.Network.Dropped }):
		return "its network was not watched throughout"
	case slices.ContainsFunc(p.a.Trials, lacksAttempts):
		return "in A, a file of attempts is missing or damaged"
	}
	return ""
}

// incomplete says which of a row's trials cannot vouch for anything, or gives "".
func incomplete(r *figures.Row) string {
	for _, t := range r.Trials {
		for _, file := range []string{record.FileTrial, record.FileAttempts, record.FileExchanges} {
			if t.Lacks(file) {
				return fmt.Sprintf("%s of %s is missing or damaged", file, t.ID)
			}
		}
	}
	switch {
	case r.Place == nil && len(r.Trials) < r.Planned:
		return table.Plural(r.Planned-len(r.Trials), "trial") + " did not finish"
	case r.Outcomes[record.Error] > 0:
		return table.Plural(r.Outcomes[record.Error], "trial") + " ended in an error"
	}
	return ""
}

// alarming lists the new leaks, and the new hosts that no command of the model's explains.
func (p *Pair) alarming() []string {
	var places []string
	for _, place := range p.New {
		if place.NewHost && place.Origin != event.OriginTask || len(place.Leaked) > 0 {
			places = figures.Insert(places, place.Place)
		}
	}
	return places
}
