package agents

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/sandbox"
)

// Agent is a profile whose packages are in the cache.
type Agent struct {
	*Profile
	manifest   manifest
	root       string   // the install on the host, or ""
	besideRoot string   // the copy of the files from beside the profile, or ""
	besideSum  string   // their digest
	program    []string // replaces the command's first word, if the install has it
}

// Launch is how one trial starts an agent.
type Launch struct {
	Args   []string
	Env    []string          // NAME=value, to add to the jail's own
	Stdin  []byte            // then the end of input
	Files  map[string][]byte // by path below the home; the agent must be able to change them and their folders
	Mounts []sandbox.Mount   // read-only, in the order to mount them
}

// Launch fills in the profile's templates for one trial.
func (a *Agent) Launch(params Params) (Launch, error) {
	r, err := a.render(params)
	if err != nil {
		return Launch{}, fmt.Errorf("%s: %w", a.Name, err)
	}
	l := Launch{Args: a.argv(r), Stdin: []byte(r.stdin), Files: map[string][]byte{}}
	for _, name := range slices.Sorted(maps.Keys(r.env)) {
		l.Env = append(l.Env, name+"="+r.env[name])
	}
	for name, text := range r.files {
		l.Files[name] = []byte(text)
	}
	if a.root != "" {
		l.Mounts = append(l.Mounts, sandbox.Mount{Source: a.root, Target: installDir})
	}
	if a.besideRoot != "" {
		l.Mounts = append(l.Mounts, sandbox.Mount{Source: a.besideRoot, Target: besideDir})
	}
	if slices.ContainsFunc(slices.Concat(l.Args, l.Env), func(s string) bool { return len(s) > maxArgument || strings.Contains(s, "\x00") }) {
		return Launch{}, hint.With(hint.Usagef("%s takes its prompt as an argument, which must be under 128 KiB and hold no NUL", a.Name),
			"move the bulk of the prompt into a file of the workspace")
	}
	return l, nil
}

func (a *Agent) argv(r rendered) []string {
	if a.program == nil {
		return r.args
	}
	return slices.Concat(a.program, r.args[1:])
}

// Record describes the agent at a privacy level, with URL, MODEL and PROMPT
// standing for what each trial fills in.
func (a *Agent) Record(privacy string) (record.Agent, error) {
	r, err := a.render(a.sample(privacy))
	if err != nil {
		return record.Agent{}, err
	}
	return record.Agent{
		Name:     a.Name,
		Profile:  a.base,
		Version:  cmp.Or(a.manifest.Version, a.Version()),
		Digest:   "sha256:" + digest(a.command, a.stdin, a.layers, a.Roles, a.recipe.Script, a.manifest, a.besideSum),
		Packages: a.manifest.Packages,
		API:      a.API,
		Privacy:  privacy,
		Switches: r.switches,
		Command:  a.argv(r),
		Env:      r.env,
		Files:    r.files,
		Notes:    a.notes,
		Untried:  a.Untried != "",
		Locked:   a.recipe.lockDigest() != "",
	}, nil
}
