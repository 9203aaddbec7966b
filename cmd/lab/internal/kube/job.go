//go:build linux

// Package kube describes an experiment as a Kubernetes Indexed Job, and is what
// its pods run. Scheduling and retrying are left to the cluster.
package kube

import (
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"lab/cmd/lab/internal/bundle"
	"lab/internal/hint"
)

const containerName = "lab"

// capabilities are what a pod cannot do without. docs/scaling.md says why, and
// scripts/cluster-test --privileges shows that each is needed.
var capabilities = []core.Capability{
	"SYS_ADMIN", "NET_ADMIN", "NET_RAW", "NET_BIND_SERVICE", "SYS_PTRACE",
	"SETUID", "SETGID", "SETPCAP", "CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL",
}

// Job is a sharded run.
type Job struct {
	Prefix string   // of its name
	Image  string   // a bundle's
	Dir    string   // where the flags' relative paths start
	Flags  []string // those of lab run that all shards share

	Shards, Parallel, Retries int

	// A volume is the name of a claim, or the absolute path of a folder on the nodes.
	ResultVolume, ModelVolume string
	Secret                    string // its keys become variables

	GPUs         int
	GPUResource  string
	CPU, Memory  string
	NodeSelector map[string]string
	RuntimeClass string
	Privileged   bool
}

// Name is also the folder of the results. It ends in a digest of the experiment,
// so that applying the same one again resumes it, and another never does.
func (j *Job) Name() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d", j.Image, j.Dir, j.Flags, j.Shards))
	return fmt.Sprintf("%s-%x", j.Prefix, sum[:4])
}

// YAML checks the job, and returns what kubectl is to apply.
func (j *Job) YAML() ([]byte, error) {
	if err := j.check(); err != nil {
		return nil, err
	}
	labels := map[string]string{"app.kubernetes.io/name": "lab", "app.kubernetes.io/instance": j.Name()}
	return yaml.Marshal(batch.Job{
		TypeMeta:   meta.TypeMeta{APIVersion: batch.SchemeGroupVersion.String(), Kind: "Job"},
		ObjectMeta: meta.ObjectMeta{Name: j.Name(), Labels: labels},
		Spec: batch.JobSpec{
			CompletionMode:       new(batch.IndexedCompletion),
			Completions:          new(int32(j.Shards)),
			Parallelism:          new(int32(j.Parallel)),
			BackoffLimitPerIndex: new(int32(j.Retries)),
			PodReplacementPolicy: new(batch.Failed), // not while the former pod still writes
			PodFailurePolicy: &batch.PodFailurePolicy{Rules: []batch.PodFailurePolicyRule{{
				Action:          batch.PodFailurePolicyActionIgnore, // an eviction uses up no retry
				OnPodConditions: []batch.PodFailurePolicyOnPodConditionsPattern{{Type: core.DisruptionTarget, Status: core.ConditionTrue}},
			}, {
				Action: batch.PodFailurePolicyActionFailIndex,
				OnExitCodes: &batch.PodFailurePolicyOnExitCodesRequirement{
					ContainerName: new(containerName), Operator: batch.PodFailurePolicyOnExitCodesOpIn, Values: []int32{hint.StatusUsage},
				},
			}}},
			Template: core.PodTemplateSpec{ObjectMeta: meta.ObjectMeta{Labels: labels}, Spec: j.pod()},
		},
	})
}

func (j *Job) pod() core.PodSpec {
	pod := core.PodSpec{
		RestartPolicy:                core.RestartPolicyNever,
		AutomountServiceAccountToken: new(false),
		EnableServiceLinks:           new(false),
		NodeSelector:                 j.NodeSelector,
		Containers:                   []core.Container{j.container()},
		Volumes: []core.Volume{
			{Name: "results", VolumeSource: volume(j.ResultVolume, core.HostPathDirectoryOrCreate)},
			{Name: "models", VolumeSource: volume(j.ModelVolume, core.HostPathDirectory)},
		},
	}
	if j.RuntimeClass != "" {
		pod.RuntimeClassName = &j.RuntimeClass
	}
	if j.GPUs > 0 {
		pod.Tolerations = []core.Toleration{{Key: j.GPUResource, Operator: core.TolerationOpExists, Effect: core.TaintEffectNoSchedule}}
	}
	return pod
}

func volume(name string, kind core.HostPathType) core.VolumeSource {
	switch {
	case name == "":
		return core.VolumeSource{EmptyDir: &core.EmptyDirVolumeSource{}}
	case path.IsAbs(name):
		return core.VolumeSource{HostPath: &core.HostPathVolumeSource{Path: path.Clean(name), Type: &kind}}
	}
	return core.VolumeSource{PersistentVolumeClaim: &core.PersistentVolumeClaimVolumeSource{ClaimName: name}}
}

func (j *Job) container() core.Container {
	args := slices.Concat([]string{"kube", "pod", path.Join(bundle.ResultsDir, j.Name()), strconv.Itoa(j.Shards), "--"}, j.Flags)
	for i, arg := range args {
		args[i] = strings.ReplaceAll(arg, "$", "$$") // or Kubernetes would expand $(NAME)
	}
	c := core.Container{
		Name: containerName, Image: j.Image, Command: []string{bundle.Program}, Args: args, WorkingDir: j.Dir,
		TerminationMessagePolicy: core.TerminationMessageFallbackToLogsOnError,
		SecurityContext:          j.privileges(),
		Resources:                core.ResourceRequirements{Requests: core.ResourceList{}, Limits: core.ResourceList{}},
		VolumeMounts: []core.VolumeMount{
			{Name: "results", MountPath: bundle.ResultsDir},
			// Pods that downloaded into one volume would overwrite each other's files.
			{Name: "models", MountPath: bundle.ModelsDir, ReadOnly: j.ModelVolume != ""},
		},
	}
	for name, amount := range j.requests() {
		c.Resources.Requests[name] = resource.MustParse(amount)
	}
	if j.GPUs > 0 {
		gpus := *resource.NewQuantity(int64(j.GPUs), resource.DecimalSI)
		c.Resources.Requests[core.ResourceName(j.GPUResource)], c.Resources.Limits[core.ResourceName(j.GPUResource)] = gpus, gpus
	}
	if j.Secret != "" {
		c.EnvFrom = []core.EnvFromSource{{SecretRef: &core.SecretEnvSource{LocalObjectReference: core.LocalObjectReference{Name: j.Secret}}}}
	}
	return c
}

func (j *Job) requests() map[core.ResourceName]string {
	requests := map[core.ResourceName]string{}
	if j.CPU != "" {
		requests[core.ResourceCPU] = j.CPU
	}
	if j.Memory != "" {
		requests[core.ResourceMemory] = j.Memory
	}
	return requests
}

func (j *Job) privileges() *core.SecurityContext {
	if j.Privileged {
		return &core.SecurityContext{Privileged: new(true)}
	}
	return &core.SecurityContext{
		Capabilities:    &core.Capabilities{Drop: []core.Capability{"ALL"}, Add: capabilities},
		SeccompProfile:  &core.SeccompProfile{Type: core.SeccompProfileTypeUnconfined},
		AppArmorProfile: &core.AppArmorProfile{Type: core.AppArmorProfileTypeUnconfined},
	}
}
