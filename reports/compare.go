package reports

import (
	"encoding/json"
	"io"
	"lab/reports/internal/audit"
	"slices"

	"lab/reports/internal/compare"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// Comparison is what changed from one run to another, paired by task.
type Comparison struct {
	changes interface{ Document() *table.Document }
	check   func() error
}

// Compare reads two runs, each a run folder or a folder of shards. failOn holds
// the rules for [Comparison.Check], such as "passes", "tokens=10%" and "destinations".
func Compare(a, b string, failOn ...string) (*Comparison, error) {
	before, err := pool.Load(a)
	if err != nil {
		return nil, err
	}
	after, err := pool.Load(b)
	if err != nil {
		return nil, err
	}
	if c, err := compareDrills([2]string{a, b}, [2]*pool.Pool{before, after}, failOn); c != nil || err != nil {
		return c, err
	}
	gate, err := compare.ParseGate(failOn)
	if err != nil {
		return nil, err
	}
	changes, err := compare.Runs(a, b, before, after)
	if err != nil {
		return nil, err
	}
	c := &Comparison{changes, func() error { return changes.Check(gate) }}
	if audit.Is(before) && audit.Is(after) {
		c.changes = auditComparison{changes, audit.Compare(audit.Of(before), audit.Of(after))}
	}
	return c, nil
}

// auditComparison adds to a comparison what only audits have.
type auditComparison struct {
	*compare.Comparison
	Audit audit.Changes `json:"audit"`
}

func (c auditComparison) Document() *table.Document {
	doc := c.Comparison.Document()
	doc.Sections = slices.Insert(doc.Sections, 0, c.Audit.Section())
	return doc
}

// Print writes the comparison for a terminal.
func (c *Comparison) Print(w io.Writer) error { return c.changes.Document().Print(w) }

// Markdown writes the comparison for a pull request or a post.
func (c *Comparison) Markdown(w io.Writer) error { return c.changes.Document().Markdown(w) }

// MarshalJSON implements json.Marshaler.
func (c *Comparison) MarshalJSON() ([]byte, error) { return json.Marshal(c.changes) }

// Check returns an error if a figure that failOn names got worse, or cannot be judged.
func (c *Comparison) Check() error { return c.check() }

// Requirements are bounds on the figures of a run, which need no other run to compare with.
type Requirements struct{ list []compare.Requirement }

// ParseRequirements reads rules such as "min-passes=80%", "max-time=90s", "max-tokens=50000" and "min-cache=50%".
func ParseRequirements(rules ...string) (Requirements, error) {
	list, err := compare.ParseRequirements(rules)
	return Requirements{list}, err
}

// Check returns an error if some agent misses a requirement, or if the evidence cannot tell.
func (r *Report) Check(required Requirements) error {
	return compare.Require(r.pool, r.boards, required.list)
}
