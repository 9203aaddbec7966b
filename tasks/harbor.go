//go:build linux

package tasks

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
)

// harborSettings is what lab reads of Harbor's task.toml. Like Harbor, it ignores other keys.
type harborSettings struct {
	Metadata map[string]any `toml:"metadata"`
	Agent    struct {
		Timeout float64 `toml:"timeout_sec"`
		User    any     `toml:"user"`
	} `toml:"agent"`
	Verifier struct {
		Timeout     float64            `toml:"timeout_sec"`
		User        any                `toml:"user"`
		Env         map[string]string  `toml:"env"`
		Mode        string             `toml:"environment_mode"`
		Environment *harborEnvironment `toml:"environment"`
		Collect     []any              `toml:"collect"`
	} `toml:"verifier"`
	Environment harborEnvironment `toml:"environment"`
	Solution    struct {
		Env map[string]string `toml:"env"`
	} `toml:"solution"`
	Artifacts []any `toml:"artifacts"` // paths, or tables with a source
	Steps     []any `toml:"steps"`
}

type harborEnvironment struct {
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

// harborDefaultTimeout is Harbor's, for a verifier and for a build.
const harborDefaultTimeout = 10 * time.Minute

var (
	// canaryLines are the marks against training on a benchmark, which Harbor keeps from agents.
	canaryLines  = regexp.MustCompile(`(?i)\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)+`)
	hostVariable = regexp.MustCompile(`^\$\{([^}:]+)(:-(.*))?\}$`)
)

func readHarbor(t *Task) (*harbor, error) {
	h := &harbor{task: t, recording: &registry.Recording{Complete: true}}
	text, err := t.files.text(fileSettings)
	if err != nil {
		return nil, err
	}
	if err := toml.Unmarshal([]byte(text), &h.harborSettings); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			return nil, fmt.Errorf("%s:%d: %s", fileSettings, line, strings.TrimPrefix(err.Error(), "toml: "))
		}
		return nil, fmt.Errorf("%s: %w", fileSettings, err)
	}
	if needs := h.unsupported(); len(needs) > 0 {
		return nil, hint.With(fmt.Errorf("it needs what lab does not support: %s", strings.Join(needs, ", ")), "leave it out of --tasks")
	}
	if t.Prompt, err = t.files.text(fileInstruction); err != nil {
		return nil, err
	}
	t.Prompt = canaryLines.ReplaceAllString(t.Prompt, "")
	t.Axis, _ = h.Metadata["category"].(string)
	t.Timeout = seconds(h.Agent.Timeout)
	return h, h.readRest()
}

func (h *harbor) readRest() (err error) {
	for _, limit := range []float64{h.Agent.Timeout, h.Verifier.Timeout, h.Environment.BuildTimeout} {
		if !(limit >= 0 && limit < 1e9) {
			return fmt.Errorf("%s: %v is not a number of seconds to wait", fileSettings, limit)
		}
	}
	switch mode := strings.ToLower(strings.TrimSpace(h.Verifier.Mode)); mode {
	case "", "shared", "separate":
		h.separate = mode == "separate" || mode == "" && h.Verifier.Environment != nil
	default:
		return fmt.Errorf("%s: %w", fileSettings, hint.Unknown("environment_mode", mode, []string{"shared", "separate"}))
	}
	if h.Environment.Image == "" && !h.task.files.has(path.Join(dirEnvironment, fileDockerfile)) {
		return fmt.Errorf("it has neither %s/%s nor a docker_image in %s", dirEnvironment, fileDockerfile, fileSettings)
	}
	if !h.bundled() {
		if _, err := h.task.files.text(fileTestSh); err != nil {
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
			return fmt.Errorf("%s: artifacts: %v names no file or folder", fileSettings, entry)
		}
		h.artifacts = append(h.artifacts, a)
	}
	return nil
}

// verifierEnvironment is the [environment] that holds for the verifier.
func (h *harbor) verifierEnvironment() *harborEnvironment {
	if h.separate && h.Verifier.Environment != nil {
		return h.Verifier.Environment
	}
	return &h.Environment
}

// bundled reports whether the verifier has an image of its own, with /tests in it.
func (h *harbor) bundled() bool {
	own := h.Verifier.Environment
	return h.separate && (own != nil && own.Image != "" || h.task.files.has(path.Join(dirTests, fileDockerfile)))
}

// unsupported names all that the task asks for and a jail cannot give.
func (h *harbor) unsupported() []string {
	needs := map[string]bool{
		"several steps":              len(h.Steps) > 0,
		"[[verifier.collect]] hooks": len(h.Verifier.Collect) > 0,
	}
	need := func(what string, needed bool) { needs[what] = needs[what] || needed }
	need("Docker Compose", h.task.files.has(path.Join(dirEnvironment, fileCompose)) || h.separate && h.task.files.has(path.Join(dirTests, fileCompose)))
	variables := []map[string]string{h.Verifier.Env, h.Solution.Env}
	for _, e := range []*harborEnvironment{&h.Environment, cmp.Or(h.Verifier.Environment, &h.Environment)} {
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
func (e *harborEnvironment) memory() (int64, error) {
	if e.MemoryMB < 0 || e.MemoryMB > 1<<30 {
		return 0, fmt.Errorf("%s: memory_mb: %d is out of range", fileSettings, e.MemoryMB)
	}
	if e.MemoryMB > 0 || e.Memory == "" {
		return e.MemoryMB << 20, nil
	}
	bytes, err := humanize.ParseBytes(strings.TrimSpace(e.Memory) + "iB")
	if err != nil || bytes > 1<<50 {
		return 0, fmt.Errorf("%s: memory: %q is not a size such as 2G", fileSettings, e.Memory)
	}
	return int64(bytes), nil
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
