//go:build linux

package kube

import (
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"lab/cmd/lab/internal/bundle"
	"lab/internal/hint"
	"lab/lab"
	"lab/lab/model"
)

const (
	mostShards  = 100_000 // Kubernetes' limit, for a Job that retries each index
	mostRetries = 1000
	mostPrefix  = 48 // a pod's host name adds the digest and the index, and has 63 characters
)

// check refuses what the API server would.
func (j *Job) check() error {
	_, badImage := reference.ParseNormalizedNamed(j.Image)
	switch {
	case j.Shards < 1 || j.Shards > mostShards:
		return hint.Usagef("--shards must be from 1 to %d", mostShards)
	case j.Parallel < 1 || j.Parallel > j.Shards:
		return hint.Usagef("--parallel must be from 1 to the number of shards")
	case j.Retries < 0 || j.Retries > mostRetries:
		return hint.Usagef("--retries must be from 0 to %d", mostRetries)
	case j.GPUs < 0:
		return hint.Usagef("--gpus cannot be negative")
	case len(j.Prefix) > mostPrefix:
		return hint.Usagef("--name can have at most %d characters", mostPrefix)
	case badImage != nil:
		return hint.Usagef("--image %q: %w", j.Image, badImage)
	case j.ResultVolume == "":
		return hint.With(hint.Usagef("the results need a volume"), "add --result-volume CLAIM")
	case !strings.Contains(j.GPUResource, "/"):
		return hint.Usagef("--gpu-resource %q is not a name such as amd.com/gpu", j.GPUResource)
	}
	for _, text := range append([]string{j.Dir, j.ResultVolume, j.ModelVolume}, j.Flags...) {
		if !utf8.ValidString(text) {
			return hint.Usagef("%q is not UTF-8, as all text in a Job must be", text)
		}
	}
	for name, amount := range j.requests() {
		if q, err := resource.ParseQuantity(amount); err != nil || q.Sign() <= 0 {
			return hint.With(hint.Usagef("--%s %q is not an amount", name, amount), "write it as Kubernetes does: --cpu 8 --memory 32Gi")
		}
	}
	return j.checkNames()
}

func (j *Job) checkNames() (err error) {
	try := func(flag, name string, rule func(string) []string) {
		if problems := rule(name); len(problems) > 0 && err == nil {
			err = hint.Usagef("--%s %q: %s", flag, name, problems[0])
		}
	}
	optional := func(name string) []string {
		if name == "" {
			return nil
		}
		return validation.IsDNS1123Subdomain(name)
	}
	volume := func(name string) []string {
		if path.IsAbs(name) || optional(name) == nil {
			return nil
		}
		return []string{"that is neither a claim's name nor an absolute path"}
	}
	try("name", j.Prefix, validation.IsDNS1123Label)
	try("result-volume", j.ResultVolume, volume)
	try("model-volume", j.ModelVolume, volume)
	try("secret", j.Secret, optional)
	try("runtime-class", j.RuntimeClass, optional)
	try("gpu-resource", j.GPUResource, validation.IsQualifiedName)
	for _, key := range slices.Sorted(maps.Keys(j.NodeSelector)) {
		try("node-selector", key, validation.IsQualifiedName)
		try("node-selector", j.NodeSelector[key], validation.IsValidLabelValue)
	}
	return err
}

// Adopt gives all shards what they must agree on, and checks that pods could run the experiment.
func (j *Job) Adopt(outline *lab.Outline) error {
	if j.Shards > outline.Rounds {
		return hint.With(hint.Usagef("%d shards are too many: models, tasks and repeats make only %d parts", j.Shards, outline.Rounds),
			"lower --shards, or raise --repeats")
	}
	// An empty --config keeps a pod from reading a lab.toml that has since been deleted here.
	j.Flags = append(j.Flags, "--config="+outline.Config, fmt.Sprint("--order-seed=", outline.OrderSeed))
	if outline.Budget != nil {
		j.Flags = append(j.Flags, fmt.Sprint("--budget=", *outline.Budget/float64(j.Shards)))
	}
	for _, m := range outline.Models {
		if err := j.checkModel(m); err != nil {
			return err
		}
	}
	return nil
}

func (j *Job) checkModel(m model.Spec) error {
	switch {
	case m.Server != "" && isLoopback(m.Server):
		return hint.With(hint.Usagef("in a pod, %s would be the pod itself", m.Server), "name the model, and each pod starts a llama-server for it")
	case m.Server != "" && m.Price == nil && j.Shards > 1:
		return hint.With(hint.Usagef("shards that shared %s would spoil each other's time and cache figures", m.Server),
			"name the model, and each pod starts a llama-server for it")
	case m.KeyEnv != "" && j.Secret == "":
		return hint.With(hint.Usagef("the pods need %s", m.KeyEnv), "put it in a Secret, and add --secret NAME")
	case m.Server != "":
		return nil
	}
	var files []string
	if m.Source != model.Rehearsal && !strings.HasPrefix(m.Source, "hf:") {
		files = append(files, m.Source)
	}
	if strings.Contains(m.Binary, "/") {
		files = append(files, m.Binary)
	}
	for _, file := range files {
		if !strings.HasPrefix(path.Clean(file), bundle.ModelsDir+"/") {
			return hint.With(hint.Usagef("a pod would not find %s", file),
				"put it on the --model-volume, and call it %s", path.Join(bundle.ModelsDir, path.Base(file)))
		} else if j.ModelVolume == "" {
			return hint.With(hint.Usagef("no volume holds %s", file), "add --model-volume CLAIM")
		}
	}
	return nil
}

func isLoopback(server string) bool {
	if !strings.Contains(server, "://") {
		server = "//" + server
	}
	u, err := url.Parse(server)
	if err != nil {
		return false
	}
	address, _ := netip.ParseAddr(u.Hostname())
	return strings.EqualFold(u.Hostname(), "localhost") || address.IsLoopback() || address.IsUnspecified()
}
