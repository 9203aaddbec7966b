package reports

import (
	"io"
	"slices"

	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// Comparison is what changed from one run to another.
type Comparison struct{ changes }

// changes is what a kind of run makes of two runs. Its fields are the comparison's JSON.
type changes interface {
	Document() *table.Document
	// Check returns an error if a figure that failOn names got worse, or cannot be judged.
	Check() error
}

// Compare reads two runs, each a run folder or a folder of shards. failOn holds
// the rules for Check, such as "passes", "tokens=10%" and "destinations".
func Compare(a, b string, failOn ...string) (*Comparison, error) {
	before, err := pool.Load(a)
	if err != nil {
		return nil, err
	}
	after, err := pool.Load(b)
	if err != nil {
		return nil, err
	}
	k, err := kindOf("compared", slices.Concat(before.Runs, after.Runs))
	if err != nil {
		return nil, err
	}
	c, err := k.compare(before, after, failOn)
	if err != nil {
		return nil, err
	}
	return &Comparison{c}, nil
}

// Print writes the comparison for a terminal.
func (c *Comparison) Print(w io.Writer) error { return c.Document().Print(w) }

// Markdown writes the comparison for a pull request or a post.
func (c *Comparison) Markdown(w io.Writer) error { return c.Document().Markdown(w) }

// JSON writes the comparison for a script.
func (c *Comparison) JSON(w io.Writer) error { return encodeIndented(w, c.changes) }
