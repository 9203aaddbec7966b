package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"lab/internal/hint"
	"lab/reports"
)

func init() { verbs = append(verbs, searchCommand) }

func searchCommand() *cobra.Command {
	var (
		q            reports.Query
		since, until string
	)
	cmd := &cobra.Command{
		Use:   "search TEXT [DIR...]",
		Short: "Find words in the transcripts of past runs",
		Long: `Search finds the trials in which one message holds all the words of TEXT.
Words match by their stems, so "deleting" finds "deleted". Double quotes make a
phrase, and a word that ends in * is a prefix. System prompts are searched only
with --role system.

Each DIR is a run folder, or a folder of them. Without one, search covers every
run that lab has made for you, and those in ./runs.`,
		Example: `  lab search 'permission denied'
  lab search '"pip install"' --agent codex --outcome fail --since 2026-03-01
  lab search sandbox runs/first --role system`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			var sinceErr, untilErr error
			q.Text, q.Dirs = args[0], args[1:]
			q.From, sinceErr = midnight("since", since, 0)
			q.Before, untilErr = midnight("until", until, 1)
			switch err := cmp.Or(sinceErr, untilErr); {
			case err != nil:
				return err
			case until != "" && !q.From.Before(q.Before):
				return hint.Usagef("--since %s is later than --until %s", since, until)
			case q.Limit < 0:
				return hint.Usagef("--limit is a number of trials, or 0 for all")
			}
			return reports.Search(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr(), q)
		},
	}
	addTrialFilter(cmd, &q.Filter)
	flags := cmd.Flags()
	flags.StringSliceVar(&q.Roles, "role", nil, "only messages in these `roles`: system, user, assistant, tool")
	flags.StringVar(&since, "since", "", "only trials started on this `day` (YYYY-MM-DD) or later")
	flags.StringVar(&until, "until", "", "only trials started on this `day` or earlier")
	flags.IntVar(&q.Limit, "limit", 20, "print at most `N` trials; 0 for all")
	flags.BoolVar(&q.JSON, "json", false, "print JSON")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("role",
		cobra.FixedCompletions([]string{"system", "user", "assistant", "tool"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

// midnight is the local time at which a day begins, some days later. It is zero if there is no day.
func midnight(flag, day string, later int) (time.Time, error) {
	if day == "" {
		return time.Time{}, nil
	}
	t, err := time.ParseInLocation(time.DateOnly, strings.TrimSpace(day), time.Local)
	if err != nil {
		return t, hint.With(hint.Usagef("--%s %q is not a day", flag, day), "write it as YYYY-MM-DD")
	}
	return t.AddDate(0, 0, later), nil
}
