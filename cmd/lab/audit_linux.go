package main

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"lab/agents"
	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/lab"
	"lab/lab/model"
	"lab/lab/record"
	"lab/reports"
	"lab/sandbox"
	"lab/tasks"
)

func init() { verbs = append(verbs, auditCommand) }

const (
	auditTask = "audit-project"
	auditHold = 70 * time.Second // past the one-minute timers that telemetry libraries favour
)

func auditCommand() *cobra.Command {
	opts := lab.Options{Audit: true, Rehearse: true, Models: []string{model.Rehearsal}}
	var hold, timeout userfile.Duration
	var task, expect, from string
	cmd := &cobra.Command{
		Use:   "audit AGENT...",
		Short: "Show whom agents call, with what, and which setting stops it",
		Long: `Run each agent on the scripted model at the privacy levels stock, telemetry-off and
offline, and keep it alive for a while so that its timers fire. Then print each
destination with its purpose, its process, what was sent and the first level that
silences it, and the settings to paste. It needs no GPU, and nothing that an agent
sends leaves the machine.

Every attempt is refused, so calls that would only follow a successful one are not
seen. --deep adds trials in which lab itself answers each request, and one trial in a
hostile repository. The run folder gets audit.md, audit.csv, files.csv and accesses.csv.

The file of --expect has a destination on each line, such as *.example.com or
example.com/v1/flags, perhaps followed by the strictest level at which it is allowed.`,
		Example: `  lab audit codex cline
  lab audit codex --deep
  lab audit all --hold 5m --out audit
  lab audit ./my-agent.toml --expect allowed.txt
  lab audit --from audit --expect allowed.txt`,
		ValidArgsFunction: cobra.FixedCompletions(append(agents.Names(), agents.Sets()...), cobra.ShellCompDirectiveDefault),
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.TextVar(&hold, "hold", userfile.Duration{Duration: auditHold}, "keep each agent alive for this `time` at each level")
	f.BoolVar(&opts.Deep, "deep", false, "add trials with answers, and one in a hostile repository")
	f.StringSliceVar(&opts.Replies, "replies", nil, "with --deep, a `file` of answers that take priority over the built-in ones")
	f.StringVar(&expect, "expect", "", "exit with status 3 if a secret is sent, or on a destination that this `file` does not list")
	f.StringVar(&opts.Out, "out", "", "a new `folder` for the results (default: a dated one under ./runs)")
	f.StringVar(&from, "from", "", "run nothing, and read the audit in this `folder`")
	f.StringSliceVar(&opts.Privacy, "privacy", agents.Levels(), "the `levels` to try")
	f.StringVar(&task, "task", auditTask, "the task to rehearse: a `name` or a folder")
	f.TextVar(&timeout, "timeout", userfile.Duration{}, "each agent's `time`, not counting the hold (default: the task's own, or 5m)")
	f.Lookup("timeout").DefValue = ""
	f.StringVar(&opts.Config, "config", "", "a `file` with agent variants and purposes (default: ./lab.toml, if it exists)")
	f.StringVar(&opts.LlamaServer, "llama-server", "", "the llama-server `program` (default: from PATH, else Debian's, which lab installs)")
	f.StringVar(&opts.BaseImage, "base-image", "", "make the jail's image from this Debian `image` or archive, without mmdebstrap")
	completeList(cmd, "privacy", agents.Levels)
	completeList(cmd, "task", tasks.Names)
	cobra.CheckErr(errors.Join(cmd.MarkFlagDirname("out"), cmd.MarkFlagDirname("from")))

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := checkAuditFlags(f, args); err != nil {
			return err
		}
		if from == "" {
			sandbox.Enter() // before reading the file, which may be a pipe
		}
		var expected *record.Expect
		if f.Changed("expect") {
			if expected, err = readExpect(expect); err != nil {
				return err
			}
		}
		if from != "" {
			return publishAudit(cmd, record.Folder(from), expected)
		}
		opts.Config = configOf(cmd)
		progress := newProgress(cmd.ErrOrStderr())
		opts.Agents, opts.Tasks = strings.Split(strings.Join(args, ","), ","), []string{task}
		opts.Hold, opts.Timeout = hold.Duration, timeout.Duration
		opts.Command, opts.Log, opts.Progress = repeatAudit(f, args), progress, progress.update
		folder, err := lab.Run(cmd.Context(), opts)
		progress.stop()
		if folder == "" {
			return err
		}
		return cmp.Or(err, publishAudit(cmd, folder, expected))
	}
	return cmd
}

func checkAuditFlags(flags *pflag.FlagSet, agentNames []string) (err error) {
	switch from, _ := flags.GetString("from"); {
	case from == "" && strings.Trim(strings.Join(agentNames, ""), ", ") == "":
		return hint.With(hint.Usagef("no agents are named"), "name all, a profile file, or some of: %s", strings.Join(agents.Names(), ", "))
	case from != "" && len(agentNames) > 0:
		return hint.Usagef("--from reads a finished audit, and takes no agents")
	case from != "":
		flags.Visit(func(f *pflag.Flag) {
			if f.Name != "from" && f.Name != "expect" {
				err = hint.Usagef("--from reads a finished audit, and takes no --%s", f.Name)
			}
		})
	}
	return err
}

func repeatAudit(flags *pflag.FlagSet, agentNames []string) []string {
	command := append([]string{"lab", "audit"}, agentNames...)
	flags.Visit(func(f *pflag.Flag) {
		if list, ok := f.Value.(pflag.SliceValue); ok {
			command = append(command, "--"+f.Name, strings.Join(list.GetSlice(), ","))
		} else if f.NoOptDefVal != "" {
			command = append(command, strings.TrimSuffix("--"+f.Name+"="+f.Value.String(), "=true"))
		} else if f.Name != "out" {
			command = append(command, "--"+f.Name, f.Value.String())
		}
	})
	return command
}

// readExpect reads the file of --expect, and refuses one with a wrong line.
func readExpect(file string) (*record.Expect, error) {
	text, err := userfile.Read(file)
	if err != nil {
		return nil, err
	}
	expect := record.Expect{File: file, Text: string(text)}
	return &expect, reports.CheckExpect(expect)
}

// publishAudit publishes a finished audit. If expect is set, it takes the place of the stored one in the gate.
func publishAudit(cmd *cobra.Command, folder record.Folder, expect *record.Expect) error {
	if run, err := folder.Run(); err != nil {
		return err
	} else if run.Kind != record.KindAudit {
		return hint.With(hint.Usagef("%s is not an audit", folder), "read it with: lab report %s", hint.Quote(folder))
	}
	report, err := reports.Load(string(folder))
	if err == nil && expect != nil {
		err = report.Expect(*expect)
	}
	if err == nil {
		err = deliver(cmd, report, string(folder))
	}
	if err != nil {
		return err
	}
	return report.Gate()
}
