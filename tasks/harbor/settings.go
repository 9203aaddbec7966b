//go:build linux

package harbor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/pelletier/go-toml/v2"

	"lab/internal/hint"
	"lab/sandbox/registry"
	"lab/tasks/internal/taskdir"
)

// settings is what lab reads of Harbor's task.toml. Like Harbor, it ignores other keys.
type settings struct {
	Metadata map[string]any `toml:"metadata"`
	Agent    struct {
		Timeout float64 `toml:"timeout_sec"`
		User    any     `toml:"user"`
	} `toml:"agent"`
	Verifier struct {
		Timeout     float64           `toml:"timeout_sec"`
		User        any               `toml:"user"`
		Env         map[string]string `toml:"env"`
		Mode        string            `toml:"environment_mode"`
		Environment *environment      `toml:"environment"`
		Collect     []any             `toml:"collect"`
	} `toml:"verifier"`
	Environment environment `toml:"environment"`
	Solution    struct {
		Env map[string]string `toml:"env"`
	} `toml:"solution"`
	Artifacts []any `toml:"artifacts"` // paths, or tables with a source
	Steps     []any `toml:"steps"`
}

type environment struct {
	Image        string            `toml:"docker_image"`
	BuildTimeout float64           `toml:"build_timeout_sec"`
	MemoryMB     int64             `toml:"memory_mb"`
	Memory       string            `toml:"memory"` // the older form, such as "2G"
	Workdir      string            `toml:"workdir"`
	Env          map[string]string `toml:"env"`

	OS          string `toml:"os"`
	GPUs        int    `toml:"gpus"`
	TPU         any    `toml:"tpu"`
	MCPServers  []any  `toml:"mcp_servers"`
	Healthcheck any    `toml:"healthcheck"`
	Skills      string `toml:"skills_dir"`
}

// artifact is a path that is carried from the agent's container to a separate verifier's.
type artifact struct {
	source  string
	exclude []string
}

// defaultTimeout is Harbor's, for a verifier and for a build.
const defaultTimeout = 10 * time.Minute

var (
	// canaryLines are the marks against training on a benchmark, which Harbor keeps from agents.
	canaryLines  = regexp.MustCompile(`(?i)\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)+`)
	hostVariable = regexp.MustCompile(`^\$\{([^}:]+)(:-(.*))?\}$`)
)

// Read reads the task of that name, and refuses one that needs what a jail cannot give.
func Read(name string, files *taskdir.Files) (*Task, error) {
	h := &Task{name: name, files: files, recording: &registry.Recording{Complete: true}}
	text, err := files.Text(taskdir.Settings)
	if err != nil {
		return nil, err
	}
	if err := toml.Unmarshal([]byte(text), &h.settings); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			return nil, fmt.Errorf("%s:%d: %s", taskdir.Settings, line, strings.TrimPrefix(err.Error(), "toml: "))
		}
		return nil, fmt.Errorf("%s: %w", taskdir.Settings, err)
	}
	if needs := h.unsupported(); len(needs) > 0 {
		return nil, hint.With(fmt.Errorf("it needs what lab does not support: %s", strings.Join(needs, ", ")), "leave it out of --tasks")
	}
	if h.Prompt, err = h.files.Text(taskdir.Instruction); err != nil {
		return nil, err
	}
	h.Prompt = canaryLines.ReplaceAllString(h.Prompt, "")
	h.Axis, _ = h.Metadata["category"].(string)
	h.Timeout = seconds(h.Agent.Timeout)
	return h, h.readRest()
}

func (h *Task) readRest() (err error) {
	for _, limit := range []float64{h.Agent.Timeout, h.Verifier.Timeout, h.Environment.BuildTimeout} {
		if !(limit >= 0 && limit < 1e9) {
			return fmt.Errorf("%s: %v is not a number of seconds to wait", taskdir.Settings, limit)
		}
	}
	switch mode := strings.ToLower(strings.TrimSpace(h.Verifier.Mode)); mode {
	case "", "shared", "separate":
		h.separate = mode == "separate" || mode == "" && h.Verifier.Environment != nil
	default:
		return fmt.Errorf("%s: %w", taskdir.Settings, hint.Unknown("environment_mode", mode, []string{"shared", "separate"}))
	}
	if h.Environment.Image == "" && !h.files.Has(path.Join(taskdir.Environment, fileDockerfile)) {
		return fmt.Errorf("it has neither %s/%s nor a docker_image in %s", taskdir.Environment, fileDockerfile, taskdir.Settings)
	}
	if !h.bundled() {
		if _, err := h.files.Text(taskdir.TestSh); err != nil {
			return err
		}
	}
	if _, err := h.Environment.memory(); err != nil {
		return err
	}
	h.artifacts = []artifact{{source: "/logs/artifacts"}}
	for _, entry := range h.Artifacts {
		var a artifact
		a.source, _ = entry.(string)
		if table, ok := entry.(map[string]any); ok {
			a.source, _ = table["source"].(string)
			patterns, _ := table["exclude"].([]any)
			for _, pattern := range patterns {
				a.exclude = append(a.exclude, fmt.Sprint(pattern))
			}
		}
		if a.source = path.Clean(a.source); a.source == "." || a.source == "/" {
			return fmt.Errorf("%s: artifacts: %v names no file or folder", taskdir.Settings, entry)
		}
		h.artifacts = append(h.artifacts, a)
	}
	return nil
}

// bundled reports whether the verifier has an image of its own, with /tests in it.
func (h *Task) bundled() bool {
	own := h.Verifier.Environment
	return h.separate && (own != nil && own.Image != "" || h.files.Has(path.Join(taskdir.Tests, fileDockerfile)))
}

// unsupported names all that the task asks for and a jail cannot give.
func (h *Task) unsupported() []string {
	needs := map[string]bool{
		"several steps":              len(h.Steps) > 0,
		"[[verifier.collect]] hooks": len(h.Verifier.Collect) > 0,
	}
	need := func(what string, needed bool) { needs[what] = needs[what] || needed }
	need("Docker Compose", h.files.Has(path.Join(taskdir.Environment, fileCompose)) || h.separate && h.files.Has(path.Join(taskdir.Tests, fileCompose)))
	variables := []map[string]string{h.Verifier.Env, h.Solution.Env}
	for _, e := range []*environment{&h.Environment, cmp.Or(h.Verifier.Environment, &h.Environment)} {
		need("GPUs", e.GPUs > 0)
		need("a TPU", e.TPU != nil)
		need(e.OS+" containers", e.OS != "" && !strings.EqualFold(e.OS, "linux"))
		need("MCP servers", len(e.MCPServers) > 0)
		need("a health check", e.Healthcheck != nil)
		need("a skills folder", e.Skills != "")
		variables = append(variables, e.Env)
	}
	for _, env := range variables {
		for _, value := range env {
			if m := hostVariable.FindStringSubmatch(value); m != nil {
				need("the host's variable "+m[1], m[2] == "")
			}
		}
	}
	maps.DeleteFunc(needs, func(_ string, needed bool) bool { return !needed })
	return slices.Sorted(maps.Keys(needs))
}

// variables lists a table of variables. ${NAME:-default} is its default, since a jail gets nothing of the host's.
func variables(env map[string]string) []string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+hostVariable.ReplaceAllString(env[name], "$3"))
	}
	return list
}

// memory is in bytes, or 0 for the jail's default.
func (e *environment) memory() (int64, error) {
	if e.MemoryMB < 0 || e.MemoryMB > 1<<30 {
		return 0, fmt.Errorf("%s: memory_mb: %d is out of range", taskdir.Settings, e.MemoryMB)
	}
	if e.MemoryMB > 0 || e.Memory == "" {
		return e.MemoryMB << 20, nil
	}
	bytes, err := humanize.ParseBytes(strings.TrimSpace(e.Memory) + "iB")
	if err != nil || bytes > 1<<50 {
		return 0, fmt.Errorf("%s: memory: %q is not a size such as 2G", taskdir.Settings, e.Memory)
	}
	return int64(bytes), nil
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
