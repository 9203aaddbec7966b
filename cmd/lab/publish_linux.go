package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/lab"
	"lab/lab/record"
	"lab/reports"
)

// publish prints and writes the reports of a run of any kind. It fails if the run does not pass
// its kind's gate, or misses one of its stored requirements. With a true --json flag, it prints JSON and no table.
func publish(cmd *cobra.Command, folder record.Folder) error {
	run, err := folder.Run()
	if err != nil {
		return err
	}
	required, unread := reports.ParseRequirements(run.Require...)
	report, err := reports.Load(string(folder))
	if err = cmp.Or(err, unread); err != nil {
		return err
	}
	dir := string(folder)
	show := report.Print
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON { // it is false without the flag
		show = report.JSON
	}
	if err := errors.Join(report.Write(dir), home.Give(dir), show(cmd.OutOrStdout())); err != nil {
		return hint.With(err, "the trials are safe; write the report with: lab report %s", hint.Quote(dir))
	}
	nameMainFile(cmd, report, dir)
	return cmp.Or(report.Gate(), report.Check(required))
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
