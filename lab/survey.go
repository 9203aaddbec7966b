//go:build linux

package lab

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"strings"

	"lab/agents"
	"lab/internal/hint"
	"lab/lab/experiment"
	"lab/lab/model"
	"lab/lab/plan"
	"lab/tasks"
)

// Outline is an experiment that other machines are to run, with its file, flags
// and defaults merged.
type Outline struct {
	Config    string // the path of its lab.toml, or ""
	BaseImage string
	Profiles  []*agents.Profile
	Optional  map[string]bool // the names of the profiles that came with "all"
	Tasks     []*tasks.Task
	Models    []model.Spec // on each of their servers, and those of roles
	Rounds    int          // the most shards that would all have work
	OrderSeed uint64
	Budget    *float64
}

// Survey checks the options as [Run] does, but does not look for a model's file,
// its llama-server or its attached server here. It needs no [sandbox.Enter].
func Survey(ctx context.Context, request experiment.Request, log io.Writer) (*Outline, error) {
	l, err := plan.New(ctx, request, log, checkElsewhere)
	if err != nil {
		return nil, err
	}
	if *l.Race || l.For.Duration > 0 {
		err := hint.Usagef("a race or a deadline needs one lab that sees every trial, so it cannot be split among machines")
		return nil, hint.With(err, "use lab run, with --server for each GPU")
	}
	return &Outline{
		Config: l.Config, BaseImage: l.BaseImage, Profiles: l.Profiles, Optional: l.Optional, Tasks: l.Ready,
		Models: l.AllSpecs(), Rounds: l.Rounds(), OrderSeed: l.Shuffle(), Budget: l.Budget,
	}, nil
}

// checkElsewhere is [model.Check] on a stand-in that needs nothing of this machine.
func checkElsewhere(ctx context.Context, spec model.Spec) (model.Spec, error) {
	spec.Server, spec.Source = strings.TrimSpace(spec.Server), strings.TrimSpace(spec.Source)
	standIn := spec
	if spec.Server != "" {
		// With its context ended, Check reads the URL and sends nothing.
		ended, end := context.WithCancel(ctx)
		end()
		standIn.KeyEnv = ""
		if _, err := model.Check(ended, standIn); err != nil && hint.Status(err) == hint.StatusUsage {
			return spec, err
		}
		spec.Name = cmp.Or(spec.Name, spec.Source)
		return spec, nil
	}
	standIn.Binary = ""
	source := cmp.Or(spec.Source, spec.Name)
	ext := filepath.Ext(source)
	isFile := strings.EqualFold(ext, ".gguf") && !strings.Contains(source, ":")
	if isFile {
		standIn.Source, standIn.Name = model.Rehearsal, cmp.Or(spec.Name, strings.TrimSuffix(filepath.Base(source), ext))
	}
	checked, err := model.Check(ctx, standIn)
	if checked.Binary = strings.TrimSpace(spec.Binary); isFile {
		checked.Source = source
	}
	return checked, err
}
