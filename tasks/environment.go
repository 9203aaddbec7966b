//go:build linux

package tasks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/lab/record"
	"lab/sandbox"
	"lab/tasks/internal/taskdir"
)

const (
	jailTools = "/opt/lab/tools" // the toolchains
	jailDeps  = "/opt/deps"      // a folder for the install step to fill

	toolchainKind = "task-toolchains"
	fileManifest  = "manifest.json" // of a cached toolchain or install
	dirLayer      = "layer"
)

// environment is the part of task.toml that says what a task's jails have besides the image.
type environment struct {
	Toolchains     []string          `toml:"toolchains"`
	Env            map[string]string `toml:"env"`
	Install        string            `toml:"install"`
	InstallFiles   []string          `toml:"install_files"`
	InstallTimeout userfile.Duration `toml:"install_timeout"`

	tools        string // the host's folder of the toolchains, once prepared
	installLayer string // the layer that the install step left
	manifest     record.Install
}

var (
	toolchainSpec = regexp.MustCompile(`^([a-z0-9][a-z0-9_.-]*) *((?:[=<>!~][0-9a-z=<>!~.,*|+_ ]*[0-9a-z*])?)$`)
	variableName  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

	// condaNames are the packages behind the names that people use. conda-forge's own "go" needs a C compiler.
	condaNames = map[string]string{"node": "nodejs", "go": "go-nocgo", "java": "openjdk"}
	// companions are what a toolchain cannot work without.
	companions = map[string][]string{"rust": {"gcc", "binutils"}, "python": {"pip"}}
)

func (e *environment) check() error {
	for _, spec := range e.Toolchains {
		if !toolchainSpec.MatchString(strings.ToLower(strings.TrimSpace(spec))) {
			return hint.With(fmt.Errorf("toolchains: %q is not a package with a version", spec), `name a conda-forge package, such as "python=3.12"`)
		}
	}
	for name, value := range e.Env {
		if !variableName.MatchString(name) || strings.ContainsRune(value, 0) {
			return fmt.Errorf("env: %q cannot be the name of a variable with that value", name)
		}
	}
	if e.Install = strings.TrimSpace(e.Install); e.Install == "" && len(e.InstallFiles) > 0 {
		return errors.New("install_files is set, but there is no install step to use them")
	}
	return nil
}

// addsFiles reports whether the jails need more files than the image has.
func (e *environment) addsFiles() bool { return len(e.Toolchains) > 0 || e.Install != "" }

// packages lists what to ask conda-forge for.
func (e *environment) packages() []string {
	var specs []string
	for _, spec := range e.Toolchains {
		m := toolchainSpec.FindStringSubmatch(strings.ToLower(strings.TrimSpace(spec)))
		specs = append(specs, cmp.Or(condaNames[m[1]], m[1])+m[2])
		specs = append(specs, companions[m[1]]...)
	}
	slices.Sort(specs)
	return slices.Compact(specs)
}

// variables are those of every jail of the task. A value may use $PATH and $HOME.
func (e *environment) variables() []string {
	values := map[string]string{}
	path := "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:" + sandbox.NodeDir + "/bin"
	if e.addsFiles() {
		path = jailDeps + "/bin:" + jailTools + "/bin:" + path
		values["PATH"] = path
	}
	if e.Install != "" { // these would be in the home, which an agent or the grader may move
		values["GOMODCACHE"] = jailDeps + "/go"
		values["CARGO_HOME"] = jailDeps + "/cargo"
	}
	expand := strings.NewReplacer("$PATH", path, "${PATH}", path, "$HOME", sandbox.Home, "${HOME}", sandbox.Home)
	for name, value := range e.Env {
		values[name] = expand.Replace(value)
	}
	var env []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, name+"="+values[name])
	}
	return env
}

// equip adds the toolchains, the variables and the installed dependencies to a jail.
func (e *environment) equip(spec *sandbox.Spec) {
	spec.Env = append(spec.Env, e.variables()...)
	if e.tools != "" {
		spec.Mounts = append(spec.Mounts, sandbox.Mount{Source: e.tools, Target: jailTools})
	}
	if e.installLayer != "" {
		spec.Layers = append(spec.Layers, e.installLayer)
	}
}

// keepPath writes a file into a layer, since a login shell would set PATH anew and lose the toolchains.
func (e *environment) keepPath(layer string) error {
	env := e.variables()
	i := slices.IndexFunc(env, func(v string) bool { return strings.HasPrefix(v, "PATH=") })
	if i < 0 {
		return nil
	}
	dir := filepath.Join(layer, "etc/profile.d")
	return errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "lab-task.sh"), []byte("export "+hint.Quote(env[i])+"\n"), 0o644))
}

func (e *environment) getToolchains(ctx context.Context, sb *sandbox.Sandbox) error {
	specs := e.packages()
	if len(specs) == 0 {
		return nil
	}
	dir, err := cachedWith(ctx, sb, toolchainKind, strings.Join(specs, " "), &e.manifest, func(dir string) (any, error) {
		versions, err := sb.Conda(ctx, filepath.Join(dir, "tools"), jailTools, specs...)
		if err != nil {
			return nil, hint.With(err, "check the names and versions of toolchains in %s against conda-forge", taskdir.Settings)
		}
		return record.Install{Toolchains: versions}, nil
	})
	e.tools = filepath.Join(dir, "tools")
	return err
}

// cachedWith is [sandbox.Sandbox.Cached] for a step that also has a result. That is kept as JSON, and read into manifest.
func cachedWith(ctx context.Context, sb *sandbox.Sandbox, kind, key string, manifest any, build func(dir string) (any, error)) (string, error) {
	dir, err := sb.Cached(ctx, kind, key, func(dir string) error {
		result, err := build(dir)
		if err != nil {
			return err
		}
		data, _ := json.Marshal(result) // plain data
		return os.WriteFile(filepath.Join(dir, fileManifest), data, 0o644)
	})
	if err != nil {
		return "", err
	}
	data, err := os.ReadFile(filepath.Join(dir, fileManifest))
	if err != nil {
		return "", err
	}
	return dir, json.Unmarshal(data, manifest)
}
