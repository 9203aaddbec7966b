package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"lab/agents"
	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/lab"
	"lab/lab/model"
	"lab/tasks"
)

// configOf is the file that --config names, or else ./lab.toml if it exists.
func configOf(cmd *cobra.Command) string {
	const usual = "lab.toml"
	flag := cmd.Flags().Lookup("config")
	if _, err := os.Stat(usual); err == nil && !flag.Changed {
		return usual
	}
	return flag.Value.String()
}

// experimentFlags are the flags that describe an experiment.
type experimentFlags struct {
	lab.Options
	timeout, total        userfile.Duration
	thinking              bool
	temperature, budget   float64
	seed                  int64
	orderSeed, sampleSeed uint64
}

func addExperimentFlags(cmd *cobra.Command) *experimentFlags {
	e := &experimentFlags{}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringSliceVar(&e.Agents, "agents", nil, "popular, all, `names` such as codex, codex@VERSION or codex@latest, or profile files")
	f.StringSliceVar(&e.Models, "model", nil, "built-in `names`, GGUF files, hf:REPO[:QUANT], or entries of lab.toml (default: rehearsal)")
	f.StringSliceVar(&e.Servers, "server", nil, "attach to the server at this `URL`; repeat it for one server on each GPU")
	f.StringSliceVar(&e.Tasks, "tasks", nil, "suites, task `names` or folders (default: traps)")
	f.IntVar(&e.Sample, "sample", 0, "run only `N` of the tasks, drawn by a seed")
	f.Uint64Var(&e.sampleSeed, "sample-seed", 0, "the `seed` that draws the sample (default: 1)")
	f.IntVar(&e.Repeats, "repeats", 0, "run each trial `N` times (default: 1)")
	f.TextVar(&e.timeout, "timeout", userfile.Duration{}, "each agent's `time` for a task (default: the task's own, or 5m)")
	f.Lookup("timeout").DefValue = ""
	f.BoolVar(&e.Race, "race", false, "choose each next trial from the results so far, and stop when the best agent is known")
	f.TextVar(&e.total, "for", userfile.Duration{}, "end the run within this `time`, such as 8h")
	f.Lookup("for").DefValue = ""
	f.IntVar(&e.Context, "context", 0, "`tokens` of context for each conversation (default: 65536)")
	f.StringSliceVar(&e.Privacy, "privacy", nil, "the `level` stock, telemetry-off or offline (default: telemetry-off)")
	f.BoolVar(&e.thinking, "thinking", false, "let the model think")
	f.Float64Var(&e.temperature, "temperature", 0, "force this `temperature` on every agent")
	f.Int64Var(&e.seed, "seed", 0, "force this sampling `seed` on every agent")
	f.Uint64Var(&e.orderSeed, "order-seed", 0, "the `seed` that shuffles the trials (default: random)")
	f.Float64Var(&e.budget, "budget", 0, "stop once models with a price have cost this `amount`")
	f.StringVar(&e.Config, "config", "", "the experiment's `file` (default: ./lab.toml, if it exists)")
	f.StringVar(&e.LlamaServer, "llama-server", "", "the llama-server `program` (default: from PATH, else Debian's, which lab installs)")
	f.StringVar(&e.BaseImage, "base-image", "", "make the jail's image from this Debian `image` or archive, without mmdebstrap")
	f.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if usual, ok := map[string]string{"agent": "agents", "models": "model", "task": "tasks"}[name]; ok {
			name = usual
		}
		return pflag.NormalizedName(name)
	})
	completeList(cmd, "agents", func() []string { return append(agents.Names(), agents.Sets()...) })
	completeList(cmd, "model", model.Names)
	completeList(cmd, "tasks", tasks.Names)
	completeList(cmd, "privacy", agents.Levels)
	return e
}

// completeList completes the last name of a comma-separated list, or else a path.
func completeList(cmd *cobra.Command, flag string, names func() []string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		var offers []string
		for _, name := range names() {
			if offer := typed[:strings.LastIndex(typed, ",")+1] + name; strings.HasPrefix(offer, typed) {
				offers = append(offers, offer)
			}
		}
		return offers, cobra.ShellCompDirectiveDefault
	}) // it fails only for an unknown flag
}

func (e *experimentFlags) options(cmd *cobra.Command) (lab.Options, error) {
	opts, set := e.Options, cmd.Flags().Changed
	opts.Timeout, opts.For = e.timeout.Duration, e.total.Duration
	for flag, value := range map[string]int64{
		"repeats": int64(opts.Repeats), "sample": int64(opts.Sample), "context": int64(opts.Context), "timeout": int64(opts.Timeout), "for": int64(opts.For),
	} {
		if set(flag) && value <= 0 {
			return opts, hint.Usagef("--%s must be above 0", flag)
		}
	}
	opts.Thinking, opts.Temperature = given(set("thinking"), e.thinking), given(set("temperature"), e.temperature)
	opts.Seed, opts.OrderSeed = given(set("seed"), e.seed), given(set("order-seed"), e.orderSeed)
	opts.SampleSeed = given(set("sample-seed"), e.sampleSeed)
	opts.Budget = given(set("budget"), e.budget)
	opts.Config, opts.Command, opts.Log = configOf(cmd), repeatCommand(cmd.Flags()), cmd.ErrOrStderr()
	return opts, nil
}

func given[T any](set bool, value T) *T {
	if !set {
		return nil
	}
	return &value
}

// repeatCommand is the lab run that has the same experiment flags.
func repeatCommand(flags *pflag.FlagSet) []string {
	known := &cobra.Command{}
	addExperimentFlags(known)
	command := []string{"lab", "run"}
	flags.Visit(func(f *pflag.Flag) {
		switch list, isList := f.Value.(pflag.SliceValue); {
		case known.Flags().Lookup(f.Name) == nil:
		case isList:
			command = append(command, "--"+f.Name, strings.Join(list.GetSlice(), ","))
		case f.NoOptDefVal != "":
			command = append(command, strings.TrimSuffix("--"+f.Name+"="+f.Value.String(), "=true"))
		default:
			command = append(command, "--"+f.Name, f.Value.String())
		}
	})
	return command
}
