package main

import (
	"fmt"
	"regexp"
	"slices"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"lab/cmd/lab/internal/bundle"
	"lab/internal/hint"
	"lab/internal/plain"
	"lab/lab"
	"lab/lab/experiment"
	"lab/sandbox"
)

func init() { verbs = append(verbs, bundleCommand) }

func bundleCommand() *cobra.Command {
	var out, cuda string
	cmd := &cobra.Command{
		Use:   "bundle",
		Short: "Pack lab, agents and tasks into one file for other machines",
		Long: `Pack everything that an experiment needs, except models, into one OCI archive: lab,
containerd, llama-server, the jail's image, the installed agents, the tasks, your
profiles and lab.toml. It prints the image's name.

The archive is the image of the pods that lab kube describes. On a machine with no
container engine, use lab bundle unpack.`,
		Example: `  lab bundle --agents all --tasks traps,everyday --cuda 12.8
  lab bundle --config sweep.toml --out sweep.tar`,
		Args: cobra.NoArgs,
	}
	var request experiment.Request
	addExperimentFlags(cmd, &request)
	// The rest are checked and change nothing, so that one set of flags serves lab bundle and lab kube.
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		f.Hidden = !slices.Contains([]string{"agents", "tasks", "config", "base-image"}, f.Name)
	})
	cmd.Flags().StringVar(&cuda, "cuda", "", "the CUDA `version` of the workers' driver; from 12.4, pack the CUDA build of llama-server (default: for CPUs and Vulkan)")
	cmd.Flags().StringVar(&out, "out", bundle.DefaultFile, "the archive's `file`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch err := completeRequest(cmd, nil, &request); {
		case err != nil:
			return err
		case out == "":
			return hint.Usagef("--out needs a file")
		case cmd.Flags().Changed("cuda") && !regexp.MustCompile(`^\d+\.\d+$`).MatchString(cuda):
			return hint.With(hint.Usagef("%q is not a CUDA version, such as 12.8", cuda), "nvidia-smi prints it, on a worker")
		}
		sandbox.Enter()
		planned, err := lab.Survey(cmd.Context(), request, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		for _, m := range planned.AllSpecs() {
			if m.Binary != "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "Warning: %s is not packed; the workers need it at that path\n", plain.Text(m.Binary))
				break
			}
		}
		b, err := bundle.Pack(cmd.Context(), planned, out, bundle.Options{CUDA: cuda, Log: cmd.ErrOrStderr()})
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %s (%s)\n", plain.Text(out), humanize.Bytes(uint64(b.Size)))
		_, err = fmt.Fprintln(cmd.OutOrStdout(), b.Image)
		return err
	}
	cmd.AddCommand(unpackCommand())
	return cmd
}

func unpackCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "unpack FILE DIR",
		Short: "Unpack a bundle, on a machine with no network and no container engine",
		Long: `Check a bundle against its digests and unpack it into a new folder. DIR/lab then runs
the bundle's lab, with the bundle's containerd, llama-server, agents and tasks.`,
		Example: `  tar -xf lab-bundle.tar lab
  sudo ./lab bundle unpack lab-bundle.tar /opt/sweep
  sudo /opt/sweep/lab run --agents all --model ~/qwen.gguf --shard 2/4`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			b, err := bundle.Open(args[0])
			if err != nil {
				return err
			}
			syscall.Umask(0o022) // under sudo, llama-server runs as the user
			program, workDir, err := b.Unpack(cmd.Context(), args[1])
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Run it as %s\nThe files of the folder where it was packed are in %s\n", plain.Text(hint.Quote(program)), plain.Text(workDir))
			return err
		},
	}
}
