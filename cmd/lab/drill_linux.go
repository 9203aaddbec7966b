package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"lab/lab/experiment"
	"lab/lab/record"
	"lab/netwatch/drill"
	"lab/sandbox"
)

func init() { verbs = append(verbs, drillCommand) }

func drillCommand() *cobra.Command {
	request := experiment.Request{Kind: record.KindDrill, Rehearse: true}
	var out string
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
	f.StringSliceVar(&request.Drill.Names, "drills", []string{"all"}, "the drills to run: built-in `names`, or your own .toml files")
	f.IntVar(&request.Drill.Jobs, "jobs", 0, "run this `number` of trials at once (default: two for each core, and at most 8)")
	addOutFlag(cmd, &out)
	addExperimentFlags(cmd, &request, "repeats", "privacy", "config", "llama-server", "base-image")
	completeList(cmd, "drills", drill.Names)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request.Agents, err = namedAgents(args)
		if err = cmp.Or(err, completeRequest(cmd, args, &request)); err != nil {
			return err
		}
		sandbox.Enter()
		return start(cmd, request, out)
	}
	return cmd
}

// drillNames lists the built-in drills for the help, six on a line.
func drillNames() string {
	var lines []string
	for names := range slices.Chunk(drill.Names(), 6) {
		lines = append(lines, "  "+strings.Join(names, ", "))
	}
	return strings.Join(lines, ",\n")
}
