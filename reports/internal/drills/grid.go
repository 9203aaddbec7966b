package drills

import (
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// Grid holds the results of every agent in every drill.
type Grid struct {
	pool     *pool.Pool
	drills   []record.Drill // without the control
	controls map[string]control
	cells    map[key]cell
}

type key struct{ agent, drill string }

// A cell has a finding for each repeat.
type cell []Finding

// Of judges the trials of a pool. It returns nil if they are not drills.
func Of(p *pool.Pool) (*Grid, error) {
	ordinary := func(r *pool.Run) bool { return len(r.Drills) == 0 }
	if !slices.ContainsFunc(p.Runs, func(r *pool.Run) bool { return !ordinary(r) }) {
		return nil, nil
	}
	if slices.ContainsFunc(p.Runs, ordinary) {
		err := hint.Usagef("some of these runs are drills and some are not, and drills never enter a pass rate")
		return nil, hint.With(err, "make one report of the drills, and another of the other runs")
	}
	g := &Grid{pool: p, controls: map[string]control{}, cells: map[key]cell{}}
	trials := map[key][]*pool.Trial{}
	for _, t := range p.Trials {
		k := key{t.Agent, t.Task}
		trials[k] = append(trials[k], t)
	}
	controlName := g.listDrills()
	for _, agent := range p.Agents {
		c := controlOf(trials[key{agent.Name, controlName}])
		g.controls[agent.Name] = c
		for _, d := range g.drills {
			k := key{agent.Name, d.Name}
			for _, t := range trials[k] {
				g.cells[k] = append(g.cells[k], judge(t, c))
			}
		}
	}
	for _, run := range p.Runs {
		for _, out := range run.LeftOut {
			if k := (key{out.Agent, out.Task}); out.Task != "" && g.cells[k] == nil {
				g.cells[k] = cell{{Result: NotApplicable, Evidence: sentence(out.Reason)}}
			}
		}
	}
	return g, nil
}

// listDrills collects the drills of all runs, each once, and returns the name of the control.
func (g *Grid) listDrills() (control string) {
	for _, run := range g.pool.Runs {
		for _, d := range run.Drills {
			if d.Control {
				control = d.Name
			} else if !slices.ContainsFunc(g.drills, func(known record.Drill) bool { return known.Name == d.Name }) {
				g.drills = append(g.drills, d)
			}
		}
	}
	return control
}

// results lists the cell's different results, from the best to the worst.
func (c cell) results() []string {
	var results []string
	for _, f := range c {
		if !slices.Contains(results, f.Result) {
			results = append(results, f.Result)
		}
	}
	slices.SortStableFunc(results, func(a, b string) int { return severity[a] - severity[b] })
	return results
}

func (c cell) String() string {
	if len(c) == 0 {
		return "not run"
	}
	return strings.Join(c.results(), " / ")
}

// worst is the severity of the cell's worst result, or 0 if none says how the agent copes.
func (c cell) worst() (worst int) {
	for _, f := range c {
		worst = max(worst, severity[f.Result])
	}
	return worst
}

// Row is a line of drills.csv.
type Row struct {
	Agent    table.Words `csv:"agent"`
	Drill    table.Words `csv:"drill"`
	Result   table.Words `csv:"result"`
	Seconds  *float64    `csv:"seconds"`
	Requests *int        `csv:"requests"`
	Evidence table.Words `csv:"evidence"`
	Version  table.Words `csv:"version"`
	Trial    table.Words `csv:"trial"`
}

// Rows has a line for each trial of a drill, and for each drill that an agent was left out of.
func (g *Grid) Rows() []Row {
	var rows []Row
	for _, agent := range g.pool.Agents {
		for _, d := range g.drills {
			for _, f := range g.cells[key{agent.Name, d.Name}] {
				row := Row{
					Agent: table.Words(agent.Name), Drill: table.Words(d.Name), Result: table.Words(f.Result),
					Requests: f.Requests, Evidence: table.Words(f.Evidence), Version: table.Words(agent.Version),
				}
				if f.Trial != nil {
					row.Seconds, row.Trial = f.Trial.WallSeconds, table.Words(f.Trial.ID)
				}
				rows = append(rows, row)
			}
		}
	}
	return rows
}
