package main

import (
	"github.com/spf13/cobra"

	"lab/reports"
)

func init() { verbs = append(verbs, compareCommand) }

func compareCommand() *cobra.Command {
	var failOn []string
	var asJSON, asMarkdown bool
	cmd := &cobra.Command{
		Use:   "compare A B",
		Short: "Show what changed from one run to another",
		Long: `Set two runs side by side, paired by task: each agent's passes, time, tokens and
cache reuse, and the destinations that are new in B. A change that could be
chance is shown as noise.

--fail-on makes it a gate. It exits 3 if a named figure is worse in B, and 2 if
the runs are too small or too different to tell. The figures are passes, time,
tokens, cache, destinations and any. The first four take a limit, as in
tokens=10%.

For two runs of lab drill, it lists the cells that changed, and --fail-on drills
exits 3 if one of them got worse. For two audits, it lists the destinations, fields,
files and programs that are new or gone.`,
		Example: `  lab compare runs/before runs/after
  lab compare baseline candidate --fail-on passes,tokens=10%,destinations`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, dirs []string) error {
			if cmd.Flags().Changed("fail-on") && len(failOn) == 0 {
				failOn = []string{""} // an empty variable in a script must not open the gate
			}
			comparison, err := reports.Compare(dirs[0], dirs[1], failOn...)
			if err != nil {
				return err
			}
			switch out := cmd.OutOrStdout(); {
			case asJSON:
				err = comparison.JSON(out)
			case asMarkdown:
				err = comparison.Markdown(out)
			default:
				err = comparison.Print(out)
			}
			if err != nil {
				return err
			}
			return comparison.Check()
		},
	}
	cmd.Flags().StringSliceVar(&failOn, "fail-on", nil, "exit 3 if any of these `FIGURES` got worse")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&asMarkdown, "markdown", false, "print Markdown")
	cmd.MarkFlagsMutuallyExclusive("json", "markdown")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("fail-on",
		cobra.FixedCompletions([]string{"passes", "time", "tokens", "cache", "destinations", "drills", "any"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}
