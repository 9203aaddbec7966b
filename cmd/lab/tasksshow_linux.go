package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"lab/internal/plain"
	"lab/tasks"
)

func tasksShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show TASK...",
		Short: "Print a task's prompt, tests and solution",
		Long: `Print each task's prompt, its tests or the changes to them, and its solution, so that
you can judge whether the prompt says enough. A suite or a folder shows all of its tasks.`,
		Example:           "  lab tasks show typo\n  lab tasks show ./my-tasks | less",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeTaskArguments,
		RunE: func(cmd *cobra.Command, args []string) error {
			all, err := loadRunnableTasks(cmd.ErrOrStderr(), args)
			if err != nil {
				return err
			}
			for _, t := range all {
				if err := printTask(cmd.OutOrStdout(), t); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// printTask indents the task's own text, so that none of it can pose as a heading.
func printTask(w io.Writer, t *tasks.Task) error {
	parts, err := t.Parts()
	if err != nil {
		return fmt.Errorf("task %s: %w", t.Name, err)
	}
	fmt.Fprintf(w, "# %s\n\n", plain.Line(t.Name, 400))
	for _, part := range parts {
		fmt.Fprintf(w, "## %s\n\n", plain.Line(part.Title, 400))
		for line := range strings.SplitSeq(strings.TrimRight(plain.Text(part.Text), "\n"), "\n") {
			if line != "" {
				line = "    " + line
			}
			fmt.Fprintln(w, line)
		}
		fmt.Fprintln(w)
	}
	return nil
}
