package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"lab/agents/install"
	"lab/internal/hint"
	llama "lab/lab/model/install"
	"lab/sandbox"
)

func init() { verbs = append(verbs, cleanCommand) }

func cleanCommand() *cobra.Command {
	var all, server bool
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Remove what killed runs left behind, and old builds of your own agents",
		Long: `Remove the scratch folders, control groups and half-built installs of runs that were
killed. Every run does the same when it starts. Also remove all but the last used
build of each agent that is installed from a folder. Run folders, model weights and
whatever a live run uses are never touched.`,
		Example: "  lab clean\n  lab clean --all\n  lab clean --server",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			sandbox.Enter() // an ordinary user can remove jails' files only from in there
			swept, err := sandbox.Sweep()
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Leftovers removed:", swept)
			if server {
				if err := sandbox.CheckAlone(); err != nil {
					return hint.With(err, "try again when it has finished")
				}
				if err := llama.Remove(); err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), "Removed lab's llama-server; the next run installs Debian's newest")
			}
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
	cmd.Flags().BoolVar(&server, "server", false, "also remove the llama-server that lab installed, so that the next run gets a newer one")
	return cmd
}
