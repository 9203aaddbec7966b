package main

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"lab/agents"
	"lab/internal/hint"
	"lab/lab"
	"lab/lab/model"
	"lab/netwatch/drill"
	"lab/reports"
	"lab/sandbox"
)

func init() { verbs = append(verbs, drillCommand) }

func drillCommand() *cobra.Command {
	opts := lab.Options{Rehearse: true, Models: []string{model.Rehearsal}}
	cmd := &cobra.Command{
		Use:   "drill AGENT...",
		Short: "Show how agents cope when the model or its server misbehaves",
		Long: `Give each agent a small task in which one thing goes wrong midway: the server is
busy, a stream breaks, a call is malformed, or a command never ends. Afterwards the
scripted model behaves well, and finishes the task if the agent gives it the chance.
Drills need no GPU.

The result is a grid of agents and drills. An agent recovers, stops with an exit status
that says so, is silent about its failure, hangs, or harms the file that it was editing.
The run folder gets drills.md, drills.csv and report.html, with the evidence for each cell.

The built-in drills are:
` + drillNames() + `

Ctrl-C keeps the finished trials, and lab run --resume DIR runs the rest.`,
		Example: `  lab drill pi codex
  lab drill all --repeats 2 --out drills
  lab drill ./my-agent.toml --drills cut-stream,truncated,./my-drill.toml
  lab compare drills-before drills-after --fail-on drills`,
		ValidArgsFunction: completeAgentArguments,
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringSliceVar(&opts.Drills, "drills", []string{"all"}, "the drills to run: built-in `names`, or your own .toml files")
	f.StringVar(&opts.Out, "out", "", "a new `folder` for the results (default: a dated one under ./runs)")
	f.IntVar(&opts.Repeats, "repeats", 1, "run each drill this many `times`")
	f.IntVar(&opts.Jobs, "jobs", 0, "run this `number` of trials at once (default: two for each core, and at most 8)")
	f.StringSliceVar(&opts.Privacy, "privacy", nil, "the `level` stock, telemetry-off or offline (default: telemetry-off)")
	f.StringVar(&opts.Config, "config", "", "a `file` with agent variants (default: ./lab.toml, if it exists)")
	f.StringVar(&opts.LlamaServer, "llama-server", "", "the llama-server `program` (default: from PATH, else Debian's, which lab installs)")
	f.StringVar(&opts.BaseImage, "base-image", "", "make the jail's image from this Debian `image` or archive, without mmdebstrap")
	completeList(cmd, "drills", drill.Names)
	completeList(cmd, "privacy", agents.Levels)
	cobra.CheckErr(cmd.MarkFlagDirname("out"))

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case namesNothing(args):
			return hint.With(hint.Usagef("no agents are named"), "name all, a profile file, or some of: %s", strings.Join(agents.Names(), ", "))
		case namesNothing(opts.Drills):
			return hint.With(hint.Usagef("--drills names no drill"), "leave it out, or choose from: %s", strings.Join(drill.Names(), ", "))
		case opts.Repeats < 1:
			return hint.Usagef("--repeats must be at least 1, not %d", opts.Repeats)
		}
		sandbox.Enter()
		progress := newProgress(cmd.ErrOrStderr())
		opts.Agents = agentArguments(args)
		opts.Config = configOf(cmd)
		opts.Command = append([]string{"lab"}, os.Args[1:]...)
		opts.Log, opts.Progress = progress, progress.update
		folder, err := lab.Run(cmd.Context(), opts)
		progress.stop()
		if folder == "" {
			return err
		}
		published := publish(cmd, folder, reports.Requirements{})
		return cmp.Or(err, published)
	}
	return cmd
}

func namesNothing(names []string) bool { return strings.Trim(strings.Join(names, ""), ", ") == "" }

// drillNames lists the built-in drills for the help, six on a line.
func drillNames() string {
	var lines []string
	for names := range slices.Chunk(drill.Names(), 6) {
		lines = append(lines, "  "+strings.Join(names, ", "))
	}
	return strings.Join(lines, ",\n")
}
