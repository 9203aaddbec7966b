package reports

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"lab/internal/plain"
	"lab/lab/record"
	"lab/reports/internal/atif"
	"lab/reports/internal/evidence"
	"lab/reports/internal/table"
)

// Export writes each finished trial that passes the filter as an ATIF trajectory,
// out/ID.json, and returns the files' paths. The format cannot hold a trial that
// never reached the model; log is told of those.
func Export(dir, out string, filter Filter, log io.Writer) (paths []string, err error) {
	f := record.Folder(dir)
	run, err := f.Run()
	if err != nil {
		return nil, err
	}
	if filter, err = filter.resolve(run); err != nil {
		return nil, err
	}
	for t, err := range f.Trials(run) {
		if err != nil {
			fmt.Fprintf(log, "left out a damaged trial: %s\n", plain.Text(err.Error()))
			continue
		}
		if !filter.allows(t) {
			continue
		}
		d, _ := evidence.Conversation(f, t)
		if slices.Contains(d.Damaged, record.FileExchanges) || slices.Contains(d.Damaged, record.FileTranscript) {
			fmt.Fprintf(log, "left out %s: %s cannot be read\n", plain.Text(t.ID), plain.Text(table.List(d.Damaged)))
			continue
		}
		trajectory := atif.Of(run, d)
		if trajectory == nil {
			fmt.Fprintf(log, "left out %s: it has no conversation\n", plain.Text(t.ID))
			continue
		}
		if err := write(out, files{t.ID + ".json": func(w io.Writer) error { return encodeIndented(w, trajectory) }}); err != nil {
			return paths, err
		}
		paths = append(paths, filepath.Join(out, t.ID+".json"))
	}
	return paths, nil
}
