package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"lab/cmd/lab/internal/bundle"
	"lab/cmd/lab/internal/kube"
	"lab/internal/hint"
	"lab/lab"
	"lab/lab/experiment"
	"lab/lab/model"
)

func init() { verbs = append(verbs, kubeCommand) }

const nvidia = "nvidia.com/gpu"

func kubeCommand() *cobra.Command {
	var job kube.Job
	var file string
	cmd := &cobra.Command{
		Use:   "kube",
		Short: "Describe a run as a Kubernetes Job, with one pod for each shard",
		Long: `Check an experiment against its bundle, and print an Indexed Job that runs it. Each pod
runs one shard with a llama-server of its own, and a pod that fails or is deleted is
replaced by one that resumes. Merge the shards with lab report.

A volume is the name of a PersistentVolumeClaim, or the absolute path of a folder that
all nodes have. Pods see the model volume as /models.`,
		Example: `  lab bundle --agents all --cuda 12.8
  lab kube --agents all --model /models/qwen.gguf --repeats 5 --shards 8 \
      --model-volume models --result-volume results --image registry.example/lab:1 > job.yaml
  kubectl apply -f job.yaml`,
		Args: cobra.NoArgs,
	}
	var request experiment.Request
	addExperimentFlags(cmd, &request)
	f := cmd.Flags()
	f.IntVar(&job.Shards, "shards", 0, "split the plan into `N` shards")
	f.StringVar(&job.ResultVolume, "result-volume", "", "the `volume` that all shards write to")
	f.StringVar(&job.ModelVolume, "model-volume", "", "the `volume` that holds the models (default: each pod downloads them)")
	f.StringVar(&file, "bundle", bundle.DefaultFile, "the `file` that lab bundle wrote")
	f.StringVar(&job.Image, "image", "", "the bundle's `name` in a registry (default: its name once imported on the nodes)")
	f.StringVar(&job.Prefix, "name", "lab", "how the Job's `name` starts")
	f.IntVar(&job.Parallel, "parallel", 0, "run at most `N` pods at once (default: all)")
	f.IntVar(&job.Retries, "retries", 5, "resume each shard at most `N` times")
	f.IntVar(&job.GPUs, "gpus", 0, "give each pod `N` GPUs (default: 1, if it loads a real model)")
	f.StringVar(&job.GPUResource, "gpu-resource", nvidia, "the cluster's `name` for a GPU")
	f.StringVar(&job.CPU, "cpu", "", "reserve this `amount` of processors for each pod, such as 8")
	f.StringVar(&job.Memory, "memory", "", "reserve this `amount` of memory for each pod, such as 32Gi")
	f.StringToStringVar(&job.NodeSelector, "node-selector", nil, "use only nodes with these `label=value` pairs")
	f.StringVar(&job.RuntimeClass, "runtime-class", "", "the pods' RuntimeClass, by `name`")
	f.StringVar(&job.Secret, "secret", "", "the `name` of a Secret with variables for lab, such as HF_TOKEN; no jail sees them")
	f.BoolVar(&job.Privileged, "privileged", false, "ask for a privileged pod, in place of single capabilities")
	cobra.CheckErr(cmd.MarkFlagRequired("shards"))
	cobra.CheckErr(cmd.MarkFlagRequired("result-volume"))
	cobra.CheckErr(cmd.MarkFlagFilename("bundle", "tar"))

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := completeRequest(cmd, nil, &request); err != nil {
			return err
		}
		planned, err := lab.Survey(cmd.Context(), request, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		job.Flags = sharedFlags(f)
		if err := job.Adopt(planned); err != nil {
			return err
		}
		b, err := bundle.Open(file)
		if err == nil {
			err = b.Holds(planned)
		}
		if err == nil {
			job.Dir, err = os.Getwd()
		}
		if err != nil {
			return err
		}
		job.Image = cmp.Or(job.Image, b.Image)
		if !f.Changed("parallel") {
			job.Parallel = job.Shards
		}
		loads := func(m model.Spec) bool { return m.Server == "" && m.Source != model.Rehearsal }
		if !f.Changed("gpus") && slices.ContainsFunc(planned.AllSpecs(), loads) {
			job.GPUs = 1
		}
		text, err := job.YAML()
		if err != nil {
			return err
		}
		usesBundled := func(m model.Spec) bool { return loads(m) && m.Binary == "" }
		if job.GPUs > 0 && job.GPUResource == nvidia && b.CUDA == "" && slices.ContainsFunc(planned.AllSpecs(), usesBundled) {
			fmt.Fprintln(cmd.ErrOrStderr(), "Warning: the bundle's llama-server is the one for CPUs; use lab bundle --cuda VERSION (12.4 or later), or --gpus 0")
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "When the Job is done, merge its folder on the result volume with: lab report %s --out merged\n", job.Name())
		_, err = cmd.OutOrStdout().Write(text)
		return err
	}
	cmd.AddCommand(podCommand())
	return cmd
}

// sharedFlags are the experiment's flags that were typed, but those that the Job settles. Each is one word.
func sharedFlags(flags *pflag.FlagSet) []string {
	var words []string
	flags.Visit(func(f *pflag.Flag) {
		value := f.Value.String()
		if _, isList := f.Value.(pflag.SliceValue); isList {
			value = strings.TrimSuffix(value[1:], "]") // what is between the brackets is quoted as the flag reads it
		}
		if isExperimentFlag(f.Name) && !slices.Contains([]string{"config", "order-seed", "budget"}, f.Name) {
			words = append(words, "--"+f.Name+"="+value)
		}
	})
	return words
}

func podCommand() *cobra.Command {
	return &cobra.Command{
		Use: "pod RESULTS SHARDS -- FLAG...", Short: "Run this pod's shard", Hidden: true,
		Args: cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			shards, err := strconv.Atoi(args[1])
			if err != nil {
				return hint.Usage(err)
			}
			status, err := kube.RunPod(cmd.Context(), args[0], shards, args[2:], cmd.OutOrStdout(), cmd.ErrOrStderr())
			if status != 0 {
				os.Exit(status) // lab run has said why
			}
			return err
		},
	}
}
