package reports

import (
	"encoding/json"
	"io"

	"lab/reports/internal/compare"
)

// Comparison is what changed from one run to another, paired by task.
type Comparison struct {
	changes *compare.Comparison
	gate    compare.Gate
}

// Compare reads two runs, each a run folder or a folder of shards. failOn holds
// the rules for [Comparison.Check], such as "passes", "tokens=10%" and "destinations".
func Compare(a, b string, failOn ...string) (*Comparison, error) {
	gate, err := compare.ParseGate(failOn)
	if err != nil {
		return nil, err
	}
	changes, err := compare.Runs(a, b)
	if err != nil {
		return nil, err
	}
	return &Comparison{changes, gate}, nil
}

// Print writes the comparison for a terminal.
func (c *Comparison) Print(w io.Writer) error { return c.changes.Document().Print(w) }

// Markdown writes the comparison for a pull request or a post.
func (c *Comparison) Markdown(w io.Writer) error { return c.changes.Document().Markdown(w) }

// MarshalJSON implements json.Marshaler.
func (c *Comparison) MarshalJSON() ([]byte, error) { return json.Marshal(c.changes) }

// Check returns an error if a figure that failOn names got worse, or cannot be judged.
func (c *Comparison) Check() error { return c.changes.Check(c.gate) }
