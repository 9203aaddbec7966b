package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/lab/model/install"
	"lab/lab/model/internal/hub"
	"lab/lab/record"
)

const (
	// Rehearsal is the source of the scripted model.
	Rehearsal = "rehearsal"
	// DefaultContext is the tokens for each conversation when neither the user nor the server says.
	DefaultContext = 65536
	// KeyVariable holds the API key of a server whose entry names no other variable.
	KeyVariable = "LAB_API_KEY"

	maxContext = 1 << 24
)

var catalogue = map[string]string{
	"qwen-27b": "hf:ggml-org/Qwen3.8-27B-GGUF:Q4_K_M",
	"qwen-9b":  "hf:unsloth/Qwen3.5-9B-GGUF:Q4_K_M",
	"qwen-2b":  "hf:unsloth/Qwen3.5-2B-GGUF:Q4_K_M",
}

// Names lists the built-in models.
func Names() []string { return append(slices.Sorted(maps.Keys(catalogue)), Rehearsal) }

// Spec is a model entry of lab.toml.
type Spec struct {
	Name string `toml:"name" json:"name,omitempty"` // in reports; empty: after the source
	// Source is a built-in name, a GGUF file or hf:REPO[:QUANT]. With Server it
	// is the server's own name for the model, and may be empty if it has only one.
	Source  string `toml:"source" json:"source,omitempty"`
	Context int    `toml:"context" json:"context,omitempty"` // tokens for each conversation
	record.Sampling

	Flags  []string `toml:"flags" json:"flags,omitempty"`   // for the llama-server that lab starts
	Binary string   `toml:"binary" json:"binary,omitempty"` // another llama-server, such as a fork
	// Dir is the folder of the lab.toml that has this entry. A path in Flags that is not found from
	// the working folder starts there. It is empty for a model that is named by itself, and only
	// for such a built-in name does lab choose settings that fit the GPU.
	Dir string `toml:"-" json:"-"`

	Server string `toml:"server" json:"server,omitempty"`   // the URL to attach to
	KeyEnv string `toml:"key_env" json:"key_env,omitempty"` // the variable that holds its API key
	Warm   bool   `toml:"warm" json:"warm,omitempty"`       // lab may probe it, though it does not know its kind
	Price  *Price `toml:"price" json:"price,omitempty"`
}

// Price is what a million tokens cost. Cached and CacheWrite are as Input unless given.
type Price struct {
	Input      float64  `toml:"input" json:"input"`
	Cached     *float64 `toml:"cached" json:"cached,omitempty"`
	CacheWrite *float64 `toml:"cache_write" json:"cache_write,omitempty"`
	Output     float64  `toml:"output" json:"output"`
}

// Check finds what is wrong with spec before any work starts, and returns it with
// its name, source and paths settled. It contacts an attached server, but loads
// and downloads nothing. Checking its result again changes nothing.
func Check(ctx context.Context, spec Spec) (Spec, error) {
	spec, err := tidy(spec)
	if err != nil {
		return spec, err
	}
	if spec.Server == "" {
		return checkOwn(ctx, spec)
	}
	route, err := attach(ctx, spec)
	if err != nil {
		return spec, err
	}
	defer route.close()
	spec.Server = route.URL.String()
	if route.scripted && spec.Source == "" {
		spec.Source = Rehearsal
	}
	spec.Source = cmp.Or(spec.Source, route.Model)
	if spec.Source == Rehearsal {
		spec.Name = cmp.Or(spec.Name, Rehearsal)
	}
	spec.Name = cmp.Or(spec.Name, route.Model, hub.Stem(route.loaded))
	return spec, nil
}

// tidy trims spec, and refuses values that can never be right.
func tidy(spec Spec) (Spec, error) {
	for _, s := range []*string{&spec.Name, &spec.Source, &spec.Binary, &spec.Server, &spec.KeyEnv} {
		*s = strings.TrimSpace(*s)
	}
	if strings.EqualFold(spec.Source, Rehearsal) {
		spec.Source = Rehearsal
	}
	if spec.Context < 0 || spec.Context > maxContext {
		return spec, hint.Usagef("a context of %d tokens is not between 1 and %d", spec.Context, maxContext)
	}
	if p := spec.Price; p != nil {
		for _, amount := range []*float64{&p.Input, p.Cached, p.CacheWrite, &p.Output} {
			if amount != nil && (*amount < 0 || math.IsNaN(*amount) || math.IsInf(*amount, 0)) {
				return spec, hint.Usagef("%v is not a price", *amount)
			}
		}
	}
	if err := checkSampling(spec.Sampling); err != nil {
		return spec, err
	}
	switch {
	case spec.Server != "" && (len(spec.Flags) > 0 || spec.Binary != ""):
		return spec, hint.With(hint.Usagef("lab does not start the server at a URL, so it can give it no flags or binary"),
			"remove them, or remove the URL")
	case spec.Server == "" && spec.KeyEnv != "":
		return spec, hint.With(hint.Usagef("key_env is set, but no server"), "add server = \"URL\" to the model's entry")
	case spec.Warm && spec.Price != nil:
		return spec, hint.With(hint.Usagef("warming a model that has a price would cost money"), "remove warm from the model's entry")
	}
	return spec, nil
}

// checkOwn checks a model for which lab starts the server.
func checkOwn(ctx context.Context, spec Spec) (Spec, error) {
	var name string
	var err error
	if spec.Source, name, err = settleSource(cmp.Or(spec.Source, spec.Name)); err != nil {
		return spec, err
	}
	spec.Name = cmp.Or(spec.Name, name)
	if spec.Flags, err = checkFlags(spec.Flags); err != nil {
		return spec, err
	}
	spec.Flags = withSamplingFlags(spec)
	if spec.Binary != "" {
		if spec.Binary, err = findBinary(spec.Binary); err != nil {
			return spec, err
		}
	}
	return spec, tryFlags(ctx, spec)
}

// settleSource turns what the user typed into Rehearsal, an hf: reference or an absolute path.
func settleSource(typed string) (source, name string, err error) {
	switch lower := strings.ToLower(typed); {
	case lower == "" || lower == Rehearsal:
		return Rehearsal, Rehearsal, nil
	case catalogue[lower] != "":
		return catalogue[lower], lower, nil
	case strings.HasPrefix(lower, hub.Prefix):
		source = hub.Prefix + typed[len(hub.Prefix):]
		ref, err := hub.Parse(source)
		name = strings.TrimSuffix(filepath.Base(ref.Repo), "-GGUF")
		return source, strings.TrimSuffix(name+"-"+ref.Quant, "-"), err
	case strings.Contains(typed, "://"):
		return "", "", hint.With(hint.Usagef("a URL is not a model"), "give a server's URL with --server, and a model on Hugging Face as hf:OWNER/REPO:QUANT")
	}
	source = home.Abs("", typed)
	err = checkGGUF(source)
	if errors.Is(err, os.ErrNotExist) && hub.Stem(typed) == filepath.Base(typed) {
		if !strings.Contains(typed, "/") {
			err = hint.Unknown("model", typed, Names())
		} else if _, bad := hub.Parse(hub.Prefix + typed); bad == nil {
			err = hint.With(err, "for a model on Hugging Face, write %s%s", hub.Prefix, typed)
		}
	}
	return source, hub.Stem(source), hint.Usage(err)
}

func checkGGUF(path string) error {
	for _, part := range hub.Parts(path) {
		if info, err := os.Stat(part); err != nil {
			return fmt.Errorf("reading the model: %w", err)
		} else if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a GGUF file", part)
		}
	}
	f, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("reading the model: %w", err)
	}
	defer f.Close()
	var magic [4]byte
	if _, err := io.ReadFull(f, magic[:]); err != nil || string(magic[:]) != "GGUF" {
		return hint.With(fmt.Errorf("%s is not a GGUF file", path), "it may be an unfinished download or a Git LFS pointer: fetch it again")
	}
	return nil
}

// findBinary resolves a path or a command that the user gave.
func findBinary(typed string) (binary string, err error) {
	if !strings.Contains(typed, "/") {
		binary, err = home.LookPath(typed)
	} else {
		binary, err = exec.LookPath(home.Abs("", typed))
	}
	if errors.Is(err, os.ErrPermission) {
		err = hint.With(err, "chmod +x %s", hint.Quote(typed))
	}
	if err != nil {
		return "", hint.Usagef("finding the server's binary: %w", err)
	}
	return binary, nil
}

// Need says which llama-server can run a checked spec.
func (s Spec) Need() install.Need {
	return install.Need{Binary: s.Binary}
}
