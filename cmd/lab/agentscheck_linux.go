package main

import (
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"lab/lab/experiment"
	"lab/lab/record"
	"lab/sandbox"
)

const fullCheckWait = 3 * time.Minute

func agentsCheckCommand() *cobra.Command {
	request := experiment.Request{Kind: record.KindCheck}
	var out string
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
	f.BoolVar(&request.Check.Full, "full", false, "add a long wait, and ten turns of edits")
	durationVar(f, &request.Check.Wait, "wait", "delay the first reply by this `time`, which --timeout does not count (default: 3m with --full)")
	addExperimentFlags(cmd, &request, "model", "server", "privacy", "timeout", "config")
	f.StringVar(&out, "out", "", "keep the run in this new `folder` (default: kept only if an agent fails, or the check is stopped)")
	f.Bool("json", false, "print JSON")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := completeRequest(cmd, args, &request); err != nil {
			return err
		}
		request.Agents, request.Rehearse = agentArguments(args), request.Models == nil && request.Servers == nil
		if request.Check.Full && !f.Changed("wait") {
			request.Check.Wait.Duration = fullCheckWait
		}
		sandbox.Enter()
		if out != "" {
			return start(cmd, request, out)
		}
		if out, err = os.MkdirTemp("", "lab-check-"); err != nil {
			return err
		}
		if err = start(cmd, request, out); err != nil && record.Folder(out).Started() {
			return err
		}
		return errors.Join(err, os.RemoveAll(out))
	}
	return cmd
}
