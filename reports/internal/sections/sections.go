// Package sections decides what a report says, and in which words.
package sections

import (
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// Rehearsal is said in every output that holds a rehearsal's figures.
const Rehearsal = "Rehearsal: a scripted model gave the answers. Its passes show only that the wiring works, and rank nobody."

// Report lays out the report of a pool.
func Report(_ *pool.Pool, boards []*figures.Board) *table.Document {
	d := &table.Document{Title: "Coding agents compared"}
	for _, b := range boards {
		if b.Model.Rehearsal {
			d.Add(table.Section{ID: "rehearsal", Alert: true, Text: []string{Rehearsal}})
		}
		t := table.New("Agent", ">Passed", ">Median time", ">Median tokens", ">Cache reuse", "Tried to go online")
		for _, r := range b.Rows {
			t.Add(table.Text(r.Agent.Name), table.Int(r.Passed), table.Number(r.Seconds.Value, table.Seconds), table.Number(r.Tokens.Value, table.Count), table.Number(r.Reuse.Value, table.Percent), table.Int(r.Online.Tried))
		}
		d.Add(table.Section{ID: "main", Title: b.Model.Name, Table: t})
	}
	return d
}
