package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/sandbox"
	"lab/tasks/mine"
)

func tasksMineCommand() *cobra.Command {
	var opts mine.Options
	cmd := &cobra.Command{
		Use:   "mine REPO --out DIR",
		Short: "Make tasks from the history of a git repository",
		Long: `Make a task of each commit whose code change makes some of its tests pass, newest first.
REPO is a folder or a git URL. lab does not change it, and runs its code only in a jail.
Installing the project's dependencies uses the network.

Ctrl-C keeps the finished tasks, and the same command goes on from there.`,
		Example: `  lab tasks mine . --out ~/my-tasks --limit 30
  lab tasks mine ~/code/app --out ~/my-tasks --test 'python -m pytest tests/unit'
  lab run --agents pi,codex --model qwen-27b --tasks ~/my-tasks`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Repository, opts.Log, opts.Test = args[0], cmd.ErrOrStderr(), strings.TrimSpace(opts.Test)
			if strings.TrimSpace(opts.Out) == "" {
				return hint.Usagef("--out must name the folder for the tasks")
			}
			if cmd.Flags().Changed("limit") && opts.Limit < 1 {
				return hint.Usagef("--limit must be at least 1")
			}
			return inSandbox(cmd.Context(), opts.Log, func(sb *sandbox.Sandbox) error {
				yield, err := mine.Run(cmd.Context(), sb, opts)
				if yield.Dropped != nil {
					printYield(cmd.OutOrStdout(), yield)
				}
				if err == nil && yield.Kept == 0 {
					return hint.With(errors.New("no commit gave a task"), "a commit must change both code and tests; if the tests did not run, pass their command with --test")
				} else if err == nil {
					fmt.Fprintln(opts.Log, "Try them with: lab run --agents pi --tasks", folderArgument(opts.Out))
				}
				return err
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Out, "out", "", "the `folder` for the tasks")
	flags.IntVar(&opts.Limit, "limit", 0, "stop when `N` tasks are kept (default: all)")
	flags.StringVar(&opts.Commit, "commit", "", "mine only this `commit`")
	flags.StringVar(&opts.Test, "test", "", "the `command` that runs the tests (default: from the project's files)")
	return cmd
}

func printYield(w io.Writer, yield mine.Yield) {
	total := yield.Kept
	for _, n := range yield.Dropped {
		total += n
	}
	fmt.Fprintf(w, "Kept %d of %s.\n", yield.Kept, english.Plural(total, "commit", ""))
	for _, reason := range slices.SortedFunc(maps.Keys(yield.Dropped), func(a, b string) int {
		return cmp.Or(yield.Dropped[b]-yield.Dropped[a], cmp.Compare(a, b))
	}) {
		fmt.Fprintf(w, "%6d dropped: %s\n", yield.Dropped[reason], plain.Line(reason, 200))
	}
}
