package reports

import (
	"errors"
	"io"

	"lab/reports/internal/chart"
	"lab/reports/internal/page"
)

// writePictures writes the page, and the chart that report.md shows.
func (r *Report) writePictures(dir string) error {
	return errors.Join(
		writeFile(dir, "chart.svg", func(w io.Writer) error { return chart.Write(w, r.boards) }),
		writeFile(dir, "report.html", func(w io.Writer) error { return page.Write(w, r.doc, r.pool, r.boards) }),
	)
}
