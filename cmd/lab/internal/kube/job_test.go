//go:build linux

package kube

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	batch "k8s.io/api/batch/v1"
	"sigs.k8s.io/yaml"

	"lab/internal/hint"
	"lab/lab/experiment"
	"lab/lab/model"
	"lab/lab/plan"
	"lab/tasks"
)

func sample() *Job {
	return &Job{Prefix: "lab", Image: "localhost/lab:1", Dir: "/work", Shards: 4, Parallel: 2, Retries: 3, ResultVolume: "results", GPUResource: "nvidia.com/gpu"}
}

func render(t *testing.T, j *Job) (job batch.Job) {
	t.Helper()
	text, err := j.YAML()
	if err == nil {
		err = yaml.UnmarshalStrict(text, &job)
	}
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func TestShardsAgreeOnTheSeedAndShareTheBudget(t *testing.T) {
	j := sample()
	j.Flags = []string{"--tasks=./$(HOME) $$ \"a\": b\n; c"}
	if err := j.Adopt(planOf(experiment.Settings{Repeats: new(4), OrderSeed: new(uint64(7)), Budget: new(10.0)})); err != nil {
		t.Fatal(err)
	}
	c := render(t, j).Spec.Template.Spec.Containers[0]
	want := []string{
		"/usr/local/bin/lab", "kube", "pod", "/results/" + j.Name(), "4", "--",
		"--tasks=./$$(HOME) $$$$ \"a\": b\n; c", "--config=", "--order-seed=7", "--budget=2.5",
	}
	if got := slices.Concat(c.Command, c.Args); !slices.Equal(got, want) {
		t.Errorf("the command is\n%q, want\n%q", got, want)
	}
}

func TestOnlyTheSameExperimentHasTheSameFolder(t *testing.T) {
	for what, change := range map[string]func(*Job){
		"image": func(j *Job) { j.Image += "1" }, "flags": func(j *Job) { j.Flags = []string{"--order-seed=1"} },
		"shards": func(j *Job) { j.Shards++ }, "folder": func(j *Job) { j.Dir = "/" },
		"": func(j *Job) { j.Parallel, j.Retries, j.Memory, j.Privileged = 1, 9, "1Gi", true },
	} {
		j := sample()
		if change(j); (j.Name() == sample().Name()) != (what == "") {
			t.Errorf("changing %q gives %s, from %s", what, j.Name(), sample().Name())
		}
	}
}

func TestGPUsAndVolumes(t *testing.T) {
	j := sample()
	j.GPUs, j.ModelVolume = 2, "/srv/models/"
	pod := render(t, j).Spec.Template.Spec
	c := pod.Containers[0]
	if gpus := c.Resources.Limits["nvidia.com/gpu"]; gpus.Value() != 2 || pod.Tolerations[0].Key != "nvidia.com/gpu" {
		t.Errorf("GPUs: %v, %v", c.Resources, pod.Tolerations)
	}
	if pod.Volumes[0].PersistentVolumeClaim.ClaimName != "results" || pod.Volumes[1].HostPath.Path != "/srv/models" || !c.VolumeMounts[1].ReadOnly {
		t.Errorf("volumes: %v, %v", pod.Volumes, c.VolumeMounts)
	}
	if c.SecurityContext.Privileged != nil || *pod.AutomountServiceAccountToken || pod.HostNetwork || pod.HostPID {
		t.Errorf("it asks for too much: %v", pod)
	}
}

func TestRefusals(t *testing.T) {
	uses := func(m model.Spec) func(*Job, *plan.Plan) {
		return func(_ *Job, o *plan.Plan) { o.Specs[0] = []model.Spec{m} }
	}
	for want, change := range map[string]func(*Job, *plan.Plan){
		"only 3 parts":     func(_ *Job, o *plan.Plan) { o.Repeats = new(3) },
		"--shards":         func(j *Job, _ *plan.Plan) { j.Shards = 0 },
		"--parallel":       func(j *Job, _ *plan.Plan) { j.Parallel = 5 },
		"--retries":        func(j *Job, _ *plan.Plan) { j.Retries = -1 },
		"--gpus":           func(j *Job, _ *plan.Plan) { j.GPUs = -1 },
		"--gpu-resource":   func(j *Job, _ *plan.Plan) { j.GPUResource = "cpu" },
		`--name "My Run"`:  func(j *Job, _ *plan.Plan) { j.Prefix = "My Run" },
		"48 characters":    func(j *Job, _ *plan.Plan) { j.Prefix = strings.Repeat("a", 49) },
		"--image":          func(j *Job, _ *plan.Plan) { j.Image = "a b" },
		"--result-volume":  func(j *Job, _ *plan.Plan) { j.ResultVolume = "./results" },
		"--memory":         func(j *Job, _ *plan.Plan) { j.Memory = "32GB" },
		"--node-selector":  func(j *Job, _ *plan.Plan) { j.NodeSelector = map[string]string{"gpu": "a b"} },
		"UTF-8":            func(j *Job, _ *plan.Plan) { j.Flags = []string{"\xff"} },
		"would not find":   uses(model.Spec{Source: "/models/../x.gguf"}),
		"find ./server":    uses(model.Spec{Source: "hf:a/b", Binary: "./server"}),
		"no volume holds":  uses(model.Spec{Source: "/models/x.gguf"}),
		"the pod itself":   uses(model.Spec{Server: "127.0.0.1:8080"}),
		"spoil each other": uses(model.Spec{Server: "http://gpu.test"}),
		"need THE_KEY":     uses(model.Spec{Server: "https://api.test", Price: &model.Price{}, KeyEnv: "THE_KEY"}),
	} {
		j, planned := sample(), planOf(experiment.Settings{Repeats: new(9)})
		change(j, planned)
		err := j.Adopt(planned)
		if err == nil {
			_, err = j.YAML()
		}
		if err == nil || !strings.Contains(err.Error(), want) || hint.Status(err) != hint.StatusUsage {
			t.Errorf("got %v, want a usage error with %q", err, want)
		}
	}
}

// cancelling ends a context when something is written to it.
type cancelling struct {
	bytes.Buffer
	cancel func()
}

func (c *cancelling) Write(p []byte) (int, error) {
	c.cancel()
	return c.Buffer.Write(p)
}

func TestAPodWaitsForTheFormerOfItsShard(t *testing.T) {
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	log := &cancelling{cancel: cancel}
	for shard := 1; shard <= 2; shard++ {
		held, err := takeTurn(ctx, dir, shard, log)
		if err != nil {
			t.Fatal(err)
		}
		defer held.Close()
	}
	if _, err := takeTurn(ctx, dir, 2, log); !errors.Is(err, context.Canceled) || !strings.Contains(log.String(), "shard 2") {
		t.Errorf("got %v, and %q", err, log)
	}
}

// planOf has one task on one model.
func planOf(s experiment.Settings) *plan.Plan {
	e := &experiment.Experiment{Settings: s, Specs: [][]model.Spec{{{Source: model.Rehearsal}}}}
	e.SetTasks([]*tasks.Task{{}})
	return &plan.Plan{Experiment: e}
}
