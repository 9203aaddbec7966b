// Package reports turns run folders into tables. A report is a pure function of
// the folders: it needs no jail, no model and no network.
//
//	report, err := reports.Load("shard-1", "shard-2")
//	…
//	err = report.Print(os.Stdout) // the short form
//	err = report.Write("merged")  // every file
package reports

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/google/renameio/v2"

	"lab/internal/home"
	"lab/reports/internal/drills"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/sections"
	"lab/reports/internal/sheets"
	"lab/reports/internal/table"
)

// Report is the results of one run, or of several merged.
type Report struct {
	pool   *pool.Pool
	boards []*figures.Board
	doc    *table.Document
	drills *drills.Grid // set, in place of boards, if the runs are drills
}

// Load reads run folders, or folders of them, and merges them. It refuses runs
// that use one name for different agents, tasks or models.
func Load(dirs ...string) (*Report, error) {
	p, err := pool.Load(dirs...)
	if err != nil {
		return nil, err
	}
	if grid, err := drills.Of(p); err != nil {
		return nil, err
	} else if grid != nil {
		return &Report{pool: p, doc: grid.Document(), drills: grid}, nil
	}
	boards := figures.Boards(p)
	return &Report{pool: p, boards: boards, doc: sections.Report(p, boards)}, nil
}

// Print writes the main tables for a terminal, in colour only if w is one.
func (r *Report) Print(w io.Writer) error { return r.doc.Print(w) }

// Write makes dir if need be, and replaces the report's files in it.
func (r *Report) Write(dir string) error {
	if err := home.MkdirAll(dir); err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	if r.drills != nil {
		return r.writeDrills(dir)
	}
	return errors.Join(r.writeTables(dir), r.writePictures(dir))
}

func (r *Report) writeTables(dir string) error {
	return errors.Join(
		writeFile(dir, "report.md", r.doc.Markdown),
		writeFile(dir, "summary.csv", func(w io.Writer) error { return table.Records(w, sheets.Summary(r.pool, r.boards)) }),
		writeSheet(dir, "trials.csv", sheets.Trials(r.pool)),
		writeSheet(dir, "connections.csv", sheets.Connections(r.pool)),
		writeSheet(dir, "tools.csv", sheets.Tools(r.boards)),
	)
}

func writeSheet[Row any](dir, name string, rows []Row) error {
	return writeFile(dir, name, func(w io.Writer) error { return table.CSV(w, rows) })
}

// writeFile replaces a file only once its new contents are whole.
func writeFile(dir, name string, render func(io.Writer) error) error {
	path := filepath.Join(dir, name)
	draft, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o644))
	if err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	defer func() { _ = draft.Cleanup() }()
	w := bufio.NewWriter(draft)
	err = errors.Join(render(w), w.Flush(), home.Give(draft.Name()))
	if err == nil {
		err = draft.CloseAtomicallyReplace()
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	return nil
}
