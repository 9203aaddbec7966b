package main

import (
	"github.com/spf13/cobra"

	"lab/lab"
	"lab/lab/record"
	"lab/sandbox"
)

func init() { verbs = append(verbs, regradeCommand) }

func regradeCommand() *cobra.Command {
	var moved []string
	cmd := &cobra.Command{
		Use:   "regrade DIR",
		Short: "Grade a run's stored work again, without the model",
		Long: `Grade every stored workspace with its task's verifier as it is now, judge each
trial again, and write the report again. Each trial's record keeps the verdicts and
outcomes that were replaced. A task's prompt and starting files must not have changed.`,
		Example: "  lab regrade runs/2026-01-31_220000",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			sandbox.Enter()
			if err := lab.Regrade(cmd.Context(), args[0], moved, newProgress(cmd.ErrOrStderr())); err != nil {
				return err
			}
			return publish(cmd, record.Folder(args[0]))
		},
	}
	cmd.Flags().StringSliceVar(&moved, "tasks", nil, "the `folders` of tasks that have moved since the run")
	return cmd
}
