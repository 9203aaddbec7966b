package main

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"lab/internal/plain"
	"lab/reports"
)

func init() { verbs = append(verbs, exportCommand) }

func exportCommand() *cobra.Command {
	var (
		filter reports.Filter
		out    string
	)
	cmd := &cobra.Command{
		Use:   "export DIR",
		Short: "Write a run's trials as ATIF trajectories",
		Long: `Export writes one file for each trial in the Agent Trajectory Interchange
Format (ATIF-v1.7), which Harbor and its viewers read, and prints the files' paths.`,
		Example: `  lab export runs/first
  lab export runs/first --outcome pass --out passing`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			paths, err := reports.Export(args[0], cmp.Or(out, filepath.Join(args[0], "atif")), filter, cmd.ErrOrStderr())
			for _, path := range paths {
				fmt.Fprintln(cmd.OutOrStdout(), plain.Text(path))
			}
			if err == nil && len(paths) == 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "There was no trial to export.")
			}
			return err
		},
	}
	addTrialFilter(cmd, &filter)
	cmd.Flags().StringVar(&out, "out", "", "write to this `folder` (default DIR/atif)")
	cobra.CheckErr(cmd.MarkFlagDirname("out"))
	return cmd
}
