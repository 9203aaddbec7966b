package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"lab/internal/hint"
	"lab/lab"
	"lab/lab/record"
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
Ctrl-C keeps the finished trials; --resume runs the rest. With --resume, the flags
--agents, --tasks and --repeats make the run grow: each gives the whole new set.`,
		Example: `  lab run --agents pi,codex,claude-code --model rehearsal
  lab run --agents all --model qwen-27b --tasks traps,everyday --repeats 3
  lab run --agents all --model qwen-27b --tasks ./mine --race --for 8h
  lab run --agents pi,cline --server http://127.0.0.1:8080
  lab run --config sweep.toml --dry-run
  lab run --resume runs/2026-01-31_220000 --retry-errors
  lab run --resume runs/2026-01-31_220000 --agents pi,codex,cline --repeats 3`,
		Args: cobra.NoArgs,
	}
	experiment := addExperimentFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&experiment.Out, "out", "", "a new `folder` for the results (default: a dated one under ./runs)")
	flags.Var(shardFlag{&experiment.Shard}, "shard", "run only part `I/N` of the plan, counting from 1")
	flags.BoolVar(&dryRun, "dry-run", false, "run nothing, and print the trials, the downloads and the longest possible time")
	flags.BoolVar(&asJSON, "json", false, "with --dry-run, print JSON")
	flags.StringVar(&resume, "resume", "", "finish the run in this `folder`")
	flags.BoolVar(&retryErrors, "retry-errors", false, "when resuming, run the trials that ended in an error again")
	flags.BoolVar(&goOn, "continue", false, "resume the run in --out if there is one, and otherwise start it")
	requirements := addRequireFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		required, err := requirements()
		if err != nil {
			return err
		}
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
		opts.Log, opts.Progress = progress, keepReportFresh(progress.update)
		again := lab.ResumeOptions{
			RetryErrors: retryErrors, Servers: opts.Servers, Budget: opts.Budget, For: opts.For, Log: opts.Log, Progress: opts.Progress,
		}
		if _, err := record.Folder(opts.Out).Run(); goOn && err == nil {
			resume, again.SameAs = opts.Out, &opts
		} else {
			again.Repeats, again.Agents, again.Tasks = opts.Repeats, opts.Agents, opts.Tasks
		}
		var folder record.Folder
		if resume != "" {
			folder, err = lab.Resume(cmd.Context(), resume, again)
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
		published := publish(cmd, folder, required)
		return cmp.Or(err, published)
	}
	return cmd
}

func checkRunFlags(flags *pflag.FlagSet) (err error) {
	switch set := flags.Changed; {
	case set("resume"):
		flags.Visit(func(f *pflag.Flag) {
			if !slices.Contains([]string{"resume", "retry-errors", "server", "budget", "for", "agents", "tasks", "repeats", "require"}, f.Name) {
				err = hint.With(hint.Usagef("--%s cannot change when a run is resumed", f.Name),
					"--resume takes only --agents, --tasks, --repeats, --for, --retry-errors, --server, --budget and --require")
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
