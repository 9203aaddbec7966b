package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/lab"
	"lab/lab/record"
	"lab/reports"
)

// publish prints and writes a run's report. It fails if some trial is an error, or a requirement is not met.
func publish(cmd *cobra.Command, folder record.Folder, required reports.Requirements) error {
	report, err := reports.Load(string(folder))
	if err != nil {
		return err
	}
	if err := errors.Join(report.Write(string(folder)), home.Give(string(folder)), report.Print(cmd.OutOrStdout())); err != nil {
		return hint.With(err, "the trials are safe; write the report with: lab report %s", hint.Quote(folder))
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "\nThe full report is %s\n", filepath.Join(string(folder), "report.html"))
	return cmp.Or(brokenTrials(folder), report.Check(required))
}

// brokenTrials returns an error if some trial's outcome is one, or is unknown.
func brokenTrials(folder record.Folder) error {
	run, err := folder.Run()
	if err != nil {
		return err
	}
	broken := 0
	for t, err := range folder.Trials(run) {
		if err != nil || t.Outcome == record.Error {
			broken++
		}
	}
	if broken > 0 {
		return hint.With(fmt.Errorf("%d of %d trials ended in an error", broken, len(run.Plan)),
			"run them again with: lab run --resume %s --retry-errors", hint.Quote(folder))
	}
	return nil
}

// keepReportFresh writes the report of an unfinished run between its trials. Each writing is followed by
// a pause many times as long, so all of them together take a small, fixed share of the run's time.
func keepReportFresh(next func(lab.Progress)) func(lab.Progress) {
	const leastPause, pauseFactor = 2 * time.Second, 30
	var due time.Time
	return func(p lab.Progress) {
		next(p)
		began := time.Now()
		if p.Finished == nil || p.Done == p.Total || began.Before(due) {
			return
		}
		if report, err := reports.Load(string(p.Folder)); err == nil {
			_ = report.Write(string(p.Folder)) // the last writing, after the run, reports any failure
		}
		due = time.Now().Add(max(leastPause, pauseFactor*time.Since(began)))
	}
}
