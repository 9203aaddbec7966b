package reports

import (
	"errors"
	"io"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/reports/internal/drills"
	"lab/reports/internal/page"
	"lab/reports/internal/pool"
	"lab/reports/internal/sheets"
)

// writeDrills writes the files of a run of drills, which has no pass rates and so no summary.
func (r *Report) writeDrills(dir string) error {
	return errors.Join(
		writeFile(dir, "drills.md", r.doc.Markdown),
		writeSheet(dir, "drills.csv", r.drills.Rows()),
		writeSheet(dir, "connections.csv", sheets.Connections(r.pool)),
		writeFile(dir, "report.html", func(w io.Writer) error { return page.Write(w, r.doc, r.pool, nil) }),
	)
}

// compareDrills compares two runs of drills. It returns nil if neither run is one.
func compareDrills(dirs [2]string, pools [2]*pool.Pool, failOn []string) (*Comparison, error) {
	a, errA := drills.Of(pools[0])
	b, errB := drills.Of(pools[1])
	if err := errors.Join(errA, errB); err != nil {
		return nil, err
	}
	names := func(name string) func(string) bool {
		return func(rule string) bool { return strings.EqualFold(strings.TrimSpace(rule), name) }
	}
	switch {
	case a == nil && b == nil && slices.ContainsFunc(failOn, names("drills")):
		return nil, hint.With(hint.Usagef("--fail-on drills needs two runs of drills"), "make them with lab drill")
	case a == nil && b == nil:
		return nil, nil
	case a == nil || b == nil:
		return nil, hint.Usagef("only one of %s and %s is a run of drills, so they cannot be compared", dirs[0], dirs[1])
	}
	for _, rule := range failOn {
		if !names("drills")(rule) && !names("any")(rule) {
			return nil, hint.With(hint.Usagef("runs of drills have no figure %q", rule), "use --fail-on drills")
		}
	}
	changes, err := drills.Compare(dirs[0], dirs[1], a, b)
	if err != nil {
		return nil, err
	}
	c := &Comparison{changes: changes, check: func() error { return nil }}
	if len(failOn) > 0 {
		c.check = changes.Check
	}
	return c, nil
}
