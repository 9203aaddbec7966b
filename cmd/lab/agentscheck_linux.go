package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"lab/agents"
	"lab/internal/hint"
	"lab/internal/home"
	"lab/internal/plain"
	"lab/internal/userfile"
	"lab/lab"
	"lab/lab/model"
	"lab/sandbox"
)

const fullCheckWait = 3 * time.Minute

func agentsCheckCommand() *cobra.Command {
	var opts lab.CheckOptions
	var wait, timeout userfile.Duration
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check [AGENT...]",
		Short: "Give agents one tiny task, and say what works",
		Long: `Install the named agents, or all of them, and have each change one line of a file.
For one that fails, print the server's error and the end of the agent's own output.

The model is the scripted one unless --model or --server names another. With --full,
each agent must also wait three minutes for its first reply, as it may on a slow
machine, and then hold ten turns that use its own editing tool.

The exit status is 3 if an agent fails. An untried profile that came with "all"
and cannot be installed is no failure.`,
		Example: `  lab agents check pi
  lab agents check ./my-agent.toml --full
  lab agents check codex --server http://127.0.0.1:8080`,
		ValidArgsFunction: completeAgentArguments,
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.BoolVar(&opts.Full, "full", false, "add a long wait, and ten turns of edits")
	f.TextVar(&wait, "wait", userfile.Duration{}, "delay the first reply by this `time` (default: 3m with --full)")
	f.StringSliceVar(&opts.Models, "model", nil, "a built-in `name`, a GGUF file or hf:REPO[:QUANT] (default: rehearsal)")
	f.StringSliceVar(&opts.Servers, "server", nil, "attach to the server at this `URL`")
	f.StringSliceVar(&opts.Privacy, "privacy", nil, "the `level` stock, telemetry-off or offline (default: telemetry-off)")
	f.TextVar(&timeout, "timeout", userfile.Duration{}, "each agent's `time`, not counting the wait (default: 5m)")
	f.StringVar(&opts.Config, "config", "", "a `file` with agent variants and model entries (default: ./lab.toml, if it exists)")
	f.StringVar(&opts.Out, "out", "", "keep the run in this new `folder` (default: kept only if an agent fails)")
	f.BoolVar(&asJSON, "json", false, "print JSON")
	f.Lookup("wait").DefValue, f.Lookup("timeout").DefValue = "", ""
	completeList(cmd, "model", model.Names)
	completeList(cmd, "privacy", agents.Levels)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		opts.Agents, opts.Wait, opts.Timeout, opts.Command = agentArguments(args), wait.Duration, timeout.Duration, append([]string{"lab"}, os.Args[1:]...)
		opts.Config = configOf(cmd)
		if opts.Full && !f.Changed("wait") {
			opts.Wait = fullCheckWait
		}
		sandbox.Enter()
		keep := opts.Out != ""
		if !keep {
			if opts.Out, err = os.MkdirTemp("", "lab-check-"); err != nil {
				return err
			}
		}
		defer func() {
			if keep {
				_ = home.Give(opts.Out) // it is missing if the run never began
			} else {
				err = errors.Join(err, os.RemoveAll(opts.Out))
			}
		}()
		progress := newProgress(cmd.ErrOrStderr())
		opts.Log, opts.Progress = progress, progress.update
		checks, folder, err := lab.CheckAgents(cmd.Context(), opts)
		progress.stop()
		if err != nil && strings.Contains(hint.Of(err), "--resume") {
			return hint.With(err, "run the check again")
		} else if err != nil {
			return err
		}
		if asJSON {
			enc := json.NewEncoder(cmd.OutOrStdout())
			enc.SetIndent("", "  ")
			err = enc.Encode(checks)
		} else {
			err = printChecks(cmd.OutOrStdout(), checks)
		}
		if failed := failedAgents(checks); len(failed) > 0 {
			keep = true
			return hint.With(hint.Check(fmt.Errorf("the check failed for %s", strings.Join(failed, ", "))), "read the trials with: lab show %s", hint.Quote(folder))
		}
		return err
	}
	return cmd
}

func failedAgents(checks []lab.AgentCheck) (names []string) {
	for _, c := range checks {
		if c.Problem != "" && (!c.LeftOut || !c.Untried) {
			names = append(names, c.Agent)
		}
	}
	return names
}

func printChecks(w io.Writer, checks []lab.AgentCheck) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Agent\tVersion\tModel\tResult\tTurns\tPrompt tokens\tCached\tTools called")
	var problems strings.Builder
	for _, c := range checks {
		count := func(n *int64) string {
			switch {
			case n == nil:
				return "-"
			case c.Usage.LowerBound:
				return "≥" + humanize.Comma(*n)
			}
			return humanize.Comma(*n)
		}
		name, result, turns := c.Agent, "works", fmt.Sprint(c.Turns)
		if c.Untried {
			name += " (untried)"
		}
		if c.Problem != "" {
			result = "fails"
			fmt.Fprintf(&problems, "\n%s: %s\n", c.Agent, plain.Line(c.Problem, 1000))
		}
		if c.NotTried != "" {
			fmt.Fprintf(&problems, "\n%s: the check did not try %s.\n", c.Agent, c.NotTried)
		}
		if c.LeftOut {
			result, turns = "left out", "-"
		}
		if !strings.Contains(c.Problem, c.Server) {
			fmt.Fprintf(&problems, "  The server said: %s\n", plain.Line(c.Server, 500))
		}
		if c.Output != "" {
			fmt.Fprintf(&problems, "  Its output ended:\n    %s\n", strings.ReplaceAll(c.Output, "\n", "\n    "))
		}
		cells := []string{name, c.Version, c.Model, result, turns, count(c.Usage.PromptTokens), count(c.Usage.CachedTokens), strings.Join(c.Tools, ", ")}
		for i, cell := range cells {
			cells[i] = cmp.Or(plain.Line(cell, 60), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(w, plain.Text(problems.String()))
	return err
}
