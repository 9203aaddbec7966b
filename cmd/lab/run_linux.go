package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/lab"
	"lab/lab/record"
	"lab/reports"
	"lab/sandbox"
)

func init() { verbs = append(verbs, runCommand) }

func runCommand() *cobra.Command {
	var resume string
	var retryErrors, dryRun, asJSON, goOn bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run agents on tasks, and compare them",
		Long: `Run each agent on each task in a jail whose only way out is the model, then print
the comparison. The run folder holds every trial, report.html, report.md and CSV files.

Flags override lab.toml, which is read from this folder unless --config names another file.
Ctrl-C keeps the finished trials; --resume runs the rest.`,
		Example: `  lab run --agents pi,codex,claude-code --model rehearsal
  lab run --agents all --model qwen-27b --tasks traps,everyday --repeats 3
  lab run --agents pi,cline --server http://127.0.0.1:8080
  lab run --config sweep.toml --dry-run
  lab run --resume runs/2026-01-31_220000 --retry-errors`,
		Args: cobra.NoArgs,
	}
	experiment := addExperimentFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&experiment.Out, "out", "", "a new `folder` for the results (default: a dated one under ./runs)")
	flags.Var(shardFlag{&experiment.Shard}, "shard", "run only part `I/N` of the plan, counting from 1")
	flags.BoolVar(&dryRun, "dry-run", false, "print the trials, the downloads and the longest it could take")
	flags.BoolVar(&asJSON, "json", false, "with --dry-run, print JSON")
	flags.StringVar(&resume, "resume", "", "finish the run in this `folder`")
	flags.BoolVar(&retryErrors, "retry-errors", false, "when resuming, run the trials that ended in an error again")
	flags.BoolVar(&goOn, "continue", false, "resume the run in --out if there is one, and else start it")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opts, err := experiment.options(cmd)
		if err == nil {
			err = checkRunFlags(flags)
		}
		if err != nil {
			return err
		}
		if dryRun {
			return printDryRun(cmd, opts, asJSON)
		}
		sandbox.Enter()
		progress := newProgress(cmd.ErrOrStderr())
		opts.Log, opts.Progress = progress, progress.update
		var sameAs *lab.Options
		if _, err := record.Folder(opts.Out).Run(); goOn && err == nil {
			resume, sameAs = opts.Out, &opts
		}
		var folder record.Folder
		if resume != "" {
			folder, err = lab.Resume(cmd.Context(), resume, lab.ResumeOptions{
				RetryErrors: retryErrors, Servers: opts.Servers, Budget: opts.Budget, SameAs: sameAs, Log: opts.Log, Progress: opts.Progress,
			})
		} else {
			if opts.Config != "" && !flags.Changed("config") {
				fmt.Fprintln(progress, "Reading", opts.Config)
			}
			folder, err = lab.Run(cmd.Context(), opts)
		}
		progress.stop()
		if folder == "" {
			return err
		}
		if published := publish(cmd, folder); err == nil {
			return published
		}
		return err
	}
	return cmd
}

func checkRunFlags(flags *pflag.FlagSet) (err error) {
	switch set := flags.Changed; {
	case set("resume"):
		flags.Visit(func(f *pflag.Flag) {
			if !slices.Contains([]string{"resume", "retry-errors", "server", "budget"}, f.Name) {
				err = hint.With(hint.Usagef("--%s cannot change when a run is resumed", f.Name), "--resume takes only --retry-errors, --server and --budget")
			}
		})
		if dir, _ := flags.GetString("resume"); strings.TrimSpace(dir) == "" {
			err = hint.Usagef("--resume needs a run folder")
		}
	case set("retry-errors") && !set("continue"):
		err = hint.Usagef("--retry-errors needs --resume DIR")
	case set("continue") && !set("out"):
		err = hint.Usagef("--continue needs --out DIR")
	case set("json") && !set("dry-run"):
		err = hint.With(hint.Usagef("--json needs --dry-run"), "for a run's trials, use lab show DIR --json")
	}
	return err
}

// publish prints and writes a run's report. It fails if some trial is an error.
func publish(cmd *cobra.Command, folder record.Folder) error {
	report, err := reports.Load(string(folder))
	if err != nil {
		return err
	}
	if err := errors.Join(report.Write(string(folder)), home.Give(string(folder)), report.Print(cmd.OutOrStdout())); err != nil {
		return hint.With(err, "the trials are safe; write the report with: lab report %s", folder)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "\nThe full report is %s\n", filepath.Join(string(folder), "report.html"))
	return brokenTrials(folder)
}

// brokenTrials returns an error if some trial's outcome is one.
func brokenTrials(folder record.Folder) error {
	run, err := folder.Run()
	if err != nil {
		return err
	}
	broken := 0
	for t, err := range folder.Trials(run) {
		if err != nil {
			return err
		} else if t.Outcome == record.Error {
			broken++
		}
	}
	if broken > 0 {
		return hint.With(fmt.Errorf("%d of %d trials ended in an error", broken, len(run.Plan)),
			"run them again with: lab run --resume %s --retry-errors", folder)
	}
	return nil
}

type shardFlag struct{ shard **record.Shard }

func (shardFlag) Type() string   { return "shard" }
func (shardFlag) String() string { return "" }

func (f shardFlag) Set(text string) error {
	first, second, _ := strings.Cut(text, "/")
	index, err1 := strconv.Atoi(strings.TrimSpace(first))
	count, err2 := strconv.Atoi(strings.TrimSpace(second))
	if err1 != nil || err2 != nil || index < 1 || index > count {
		return errors.New("write I/N, counting from 1, as in 2/4")
	}
	*f.shard = &record.Shard{Index: index, Count: count}
	return nil
}
