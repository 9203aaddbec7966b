package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"lab/agents/install"
	"lab/internal/hint"
	"lab/sandbox"
)

func init() { verbs = append(verbs, cleanCommand) }

func cleanCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Remove what killed runs left behind, and old builds of your own agents",
		Long: `Remove the scratch folders, control groups and half-built installs of runs that were
killed. Every run does the same when it starts. Also remove all but the last used
build of each agent that is installed from a folder. Run folders, model weights and
whatever a live run uses are never touched.`,
		Example: "  lab clean\n  lab clean --all",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			sandbox.Enter() // an ordinary user can remove jails' files only from in there
			swept, err := sandbox.Sweep()
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Leftovers removed:", swept)
			if !all {
				removed, err := install.RemoveSuperseded()
				if err != nil {
					fmt.Fprintln(cmd.ErrOrStderr(), "Old builds of agents were kept:", err)
				} else if removed > 0 {
					fmt.Fprintln(cmd.OutOrStdout(), "Old builds of agents removed:", removed)
				}
				return nil
			}
			if err := sandbox.Purge(); err != nil {
				return hint.With(err, "try again when it has finished")
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Removed all images and installed agents")
			return nil
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "also remove the cached images and installed agents")
	return cmd
}
