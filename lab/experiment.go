//go:build linux

package lab

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"lab/agents"
	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/lab/model"
	"lab/lab/record"
	"lab/netwatch"
	"lab/tasks"
)

const (
	defaultSuite   = "traps"
	defaultTimeout = 5 * time.Minute
	defaultDisk    = 2 << 30
	mostTrials     = 1_000_000
)

// Options says what to run. A zero field has the value that the Config file
// gives it, or else its default.
type Options struct {
	Config string `json:"config,omitempty"` // the path of a lab.toml

	Agents  []string `json:"agents,omitempty"`
	Models  []string `json:"models,omitempty"`
	Tasks   []string `json:"tasks,omitempty"`
	Privacy []string `json:"privacy,omitempty"` // each agent runs at each level
	Repeats int      `json:"repeats,omitempty"`

	// Sample, if it is above 0, is how many of the tasks to run. SampleSeed draws them; by default it is 1.
	Sample     int     `json:"sample,omitzero"`
	SampleSeed *uint64 `json:"sample_seed,omitzero"`

	Servers     []string `json:"servers,omitempty"` // URLs to attach to, all with the same model
	LlamaServer string   `json:"llama_server,omitempty"`
	Context     int      `json:"context,omitempty"`
	Thinking    *bool    `json:"thinking,omitempty"`
	Temperature *float64 `json:"temperature,omitempty"`
	Seed        *int64   `json:"seed,omitempty"` // for sampling

	Timeout   time.Duration `json:"timeout,omitempty"`
	Hold      time.Duration `json:"hold,omitempty"` // how long a rehearsal keeps its agent waiting at the end
	Budget    *float64      `json:"budget,omitempty"`
	OrderSeed *uint64       `json:"order_seed,omitempty"`
	Shard     *record.Shard `json:"shard,omitempty"`
	BaseImage string        `json:"base_image,omitempty"`

	// Race chooses each next trial from the results so far, and ends when more trials would settle nothing.
	Race bool `json:"race,omitempty"`
	// For is the time within which the run ends. It starts no trial whose timeout does not fit.
	For time.Duration `json:"-"`

	// Drills, if there are any, take the place of Tasks, and need the rehearsal model. Each is a
	// built-in name, "all" or a file. Jobs of them run at once; by default, two for each core.
	Drills []string `json:"drills,omitzero"`
	Jobs   int      `json:"jobs,omitzero"`

	// Audit records the files that agents read and the programs that they start, which slows them.
	// Deep adds trials in which requests are answered, and one in a hostile repository.
	// Replies are files of answers, which come before the built-in ones.
	Audit   bool     `json:"audit,omitzero"`
	Deep    bool     `json:"deep,omitzero"`
	Replies []string `json:"replies,omitzero"`

	// Rehearse leaves out all that the Config file says of models and of the
	// experiment, and keeps only its agent variants, purposes, limits and programs.
	Rehearse bool `json:"rehearse,omitempty"`

	Out      string         `json:"-"` // a new or empty folder; by default one under ./runs
	Command  []string       `json:"-"` // recorded as the way to repeat the run
	Log      io.Writer      `json:"-"` // is told of slow work, and of warnings
	Progress func(Progress) `json:"-"`

	script    scripter // what a rehearsal does in place of solving the task
	elsewhere bool     // the models are on another machine

	raceSettled bool // Race holds even if it is false and the Config file says otherwise
}

// config is lab.toml.
type config struct {
	Agents      names             `toml:"agents"`
	Models      names             `toml:"models"`
	Tasks       names             `toml:"tasks"`
	Privacy     names             `toml:"privacy"`
	Repeats     *int              `toml:"repeats"`
	Sample      int               `toml:"sample"`
	SampleSeed  *uint64           `toml:"sample_seed"`
	Server      names             `toml:"server"`
	LlamaServer string            `toml:"llama_server"`
	Context     int               `toml:"context"`
	Thinking    *bool             `toml:"thinking"`
	Temperature *float64          `toml:"temperature"`
	Seed        *int64            `toml:"seed"`
	Timeout     userfile.Duration `toml:"timeout"`
	Budget      *float64          `toml:"budget"`
	OrderSeed   *uint64           `toml:"order_seed"`
	BaseImage   string            `toml:"base_image"`
	Patience    userfile.Duration `toml:"server_patience"`
	Race        bool              `toml:"race"`
	For         userfile.Duration `toml:"for"`

	Limits struct {
		Memory    size  `toml:"memory"`
		Processes int64 `toml:"processes"`
		Disk      size  `toml:"disk"`
		Output    size  `toml:"output"`
	} `toml:"limits"`
	Model    []model.Spec        `toml:"model"`
	Agent    []agents.Definition `toml:"agent"`
	Roles    map[string]string   `toml:"roles"`
	Purposes netwatch.Purposes   `toml:"purposes"`
}

// names is a TOML array, or one string written as on the command line.
type names []string

func (n *names) UnmarshalText(text []byte) error {
	*n = strings.Split(string(text), ",")
	return nil
}

// size is a number of bytes, written as "8GiB" or "500 MB".
type size int64

func (s *size) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(strings.TrimSpace(string(text)))
	if err != nil || bytes > math.MaxInt64 {
		return fmt.Errorf("%q is not a size, such as 500MB or 8GiB", text)
	}
	*s = size(bytes)
	return nil
}

// request is a run as it was asked for. The run folder keeps it, for resuming.
type request struct {
	Options
	Dir        string `json:"dir"`                   // where relative paths start
	ConfigText string `json:"config_text,omitempty"` // used if the file has gone

	// Where the relative paths of agents and of tasks start, if resuming replaced those lists.
	AgentsDir string `json:"agents_dir,omitempty"`
	TasksDir  string `json:"tasks_dir,omitempty"`

	// Latest is the version that "latest" stood for, by the source of each profile that asked for it.
	Latest map[string]string `json:"latest,omitempty"`

	moved bool // it is being resumed on other servers
}

// experiment is a request with its file, flags and defaults merged.
type experiment struct {
	Options
	file        config
	latest      map[string]string // the request's own map
	contextFlag int               // it overrides a model's entry, as the file's own default does not
	serverFlag  bool              // likewise
}

func newRequest(opts Options) (*request, error) {
	dir, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	r := &request{Options: opts, Dir: dir}
	return r, r.readConfig()
}

func (r *request) configPath() string { return anchor(r.Dir, r.Config) }

func (r *request) readConfig() error {
	if r.Config == "" {
		return nil
	}
	text, err := userfile.Read(r.configPath())
	if err == nil {
		r.ConfigText = string(text)
	}
	return err
}

// anchor turns name into a path that works from here, if it names a file in dir.
func anchor(dir, name string) string {
	path := filepath.Join(dir, name)
	if here, _ := filepath.Abs(name); name == "" || filepath.IsAbs(name) || path == here {
		return name
	}
	if _, err := os.Stat(path); err != nil {
		return name
	}
	return path
}

// anchorName is anchor for what may be a known name, or a profile with a version.
func anchorName(dir, name string, known []string) string {
	name = strings.TrimSpace(name)
	if slices.ContainsFunc(known, func(k string) bool { return strings.EqualFold(k, name) }) {
		return name
	}
	if file, version, ok := strings.Cut(name, ".toml@"); ok {
		return anchor(dir, file+".toml") + "@" + version
	}
	return anchor(dir, name)
}

// tidy trims and anchors names, and drops empty and repeated ones.
func tidy(dir string, list, known []string) []string {
	var kept []string
	for _, name := range list {
		if name = anchorName(dir, name, known); name != "" && !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return kept
}

func (r *request) experiment() (*experiment, error) {
	if r.Latest == nil {
		r.Latest = map[string]string{}
	}
	e := &experiment{Options: r.Options, latest: r.Latest, contextFlag: r.Context, serverFlag: len(r.Servers) > 0}
	f := &e.file
	if err := userfile.DecodeTOML(r.Config, []byte(r.ConfigText), f); err != nil {
		return nil, err
	}
	if r.Rehearse {
		*f = config{Agent: f.Agent, Purposes: f.Purposes, Limits: f.Limits, LlamaServer: f.LlamaServer, BaseImage: f.BaseImage}
	}
	e.Config = r.configPath()
	dir, err := filepath.Abs(filepath.Dir(e.Config))
	if err != nil {
		return nil, err
	}
	list := func(flagDir string, flag, key, known []string, fallback ...string) []string {
		if flag = tidy(cmp.Or(flagDir, r.Dir), flag, known); len(flag) > 0 {
			return flag
		}
		if key = tidy(dir, key, known); len(key) > 0 {
			return key
		}
		return fallback
	}
	path := func(flag, key string) string { return cmp.Or(anchorName(r.Dir, flag, nil), anchorName(dir, key, nil)) }
	for i := range f.Model {
		m := &f.Model[i]
		m.Name, m.Source, m.Binary = strings.TrimSpace(m.Name), anchorName(dir, m.Source, model.Names()), path("", m.Binary)
		m.Dir = dir
	}
	models, profiles := append(model.Names(), e.entryNames()...), append(agents.Names(), agents.Sets()...)
	for _, variant := range f.Agent {
		profiles = append(profiles, strings.TrimSpace(variant.Name))
	}
	for role, name := range f.Roles {
		f.Roles[role] = anchorName(dir, name, models)
	}
	e.Agents = list(r.AgentsDir, e.Agents, f.Agents, profiles)
	e.Tasks = list(r.TasksDir, e.Tasks, f.Tasks, tasks.Names(), defaultSuite)
	e.Models = list(r.Dir, e.Models, f.Models, models)
	e.Servers = list(r.Dir, e.Servers, f.Server, nil)
	e.Privacy = list(r.Dir, e.Privacy, f.Privacy, agents.Levels(), agents.TelemetryOff)
	e.Race = e.Race || f.Race && !r.raceSettled
	e.For = cmp.Or(e.For, f.For.Duration)
	e.LlamaServer, e.BaseImage = path(e.LlamaServer, f.LlamaServer), path(e.BaseImage, f.BaseImage)
	e.Repeats = cmp.Or(e.Repeats, *cmp.Or(f.Repeats, new(1)))
	e.Context, e.Timeout = cmp.Or(e.Context, f.Context), cmp.Or(e.Timeout, f.Timeout.Duration)
	e.Thinking = cmp.Or(e.Thinking, f.Thinking, new(false))
	e.Temperature, e.Seed = cmp.Or(e.Temperature, f.Temperature), cmp.Or(e.Seed, f.Seed)
	e.Budget, e.OrderSeed = cmp.Or(e.Budget, f.Budget), cmp.Or(e.OrderSeed, f.OrderSeed)
	e.Sample, e.SampleSeed = cmp.Or(e.Sample, f.Sample), cmp.Or(e.SampleSeed, f.SampleSeed)
	if e.Log == nil {
		e.Log = io.Discard
	}
	return e, e.check()
}

func (e *experiment) check() error {
	for i, level := range e.Privacy {
		if e.Privacy[i] = strings.ToLower(level); !slices.Contains(agents.Levels(), e.Privacy[i]) {
			return hint.Unknown("privacy level", level, agents.Levels())
		}
	}
	e.Privacy = tidy("", e.Privacy, agents.Levels())
	limits := e.file.Limits
	switch {
	case len(e.Agents) == 0:
		return hint.With(hint.Usagef("no agents are named"), "add --agents popular or --agents all, or choose from: %s", strings.Join(agents.Names(), ", "))
	case e.Repeats < 1 || e.Repeats > mostTrials:
		return hint.Usagef("repeats must be from 1 to %s, not %d", humanize.Comma(mostTrials), e.Repeats)
	case e.Sample < 0 || e.Sample == 0 && e.SampleSeed != nil:
		return hint.With(hint.Usagef("a sample must have at least 1 task"), "give its size, as in --sample 50")
	case e.Context < 0:
		return hint.Usagef("the context must be a positive number of tokens, not %d", e.Context)
	case e.Timeout < 0 || e.Hold < 0 || e.For < 0:
		return hint.Usagef("a length of time cannot be negative")
	case e.Temperature != nil && !(*e.Temperature >= 0 && *e.Temperature <= 100):
		return hint.Usagef("the temperature must be from 0 to 100, not %v", *e.Temperature)
	case e.Budget != nil && !(*e.Budget > 0 && *e.Budget < math.Inf(1)):
		return hint.Usagef("the budget must be above 0, not %v", *e.Budget)
	case e.Shard != nil && (e.Shard.Index < 1 || e.Shard.Index > e.Shard.Count):
		return hint.Usagef("there is no shard %d of %d: shards count from 1", e.Shard.Index, e.Shard.Count)
	case e.Race && e.Shard != nil:
		err := hint.Usagef("a race cannot have shards, because it chooses each trial from all the results so far")
		return hint.With(err, "give one race several servers, with --server for each")
	case limits.Processes != 0 && limits.Processes < 16:
		return hint.Usagef("%s: limits.processes must be at least 16", e.Config)
	}
	for key, bytes := range map[string]size{"memory": limits.Memory, "disk": limits.Disk, "output": limits.Output} {
		if bytes != 0 && bytes < 1e6 {
			return hint.With(hint.Usagef("%s: limits.%s is only %d bytes", e.Config, key, bytes), `give it a unit, as in "%dGiB"`, max(bytes%100, 1))
		}
	}
	if err := e.file.Purposes.Check(); err != nil {
		return hint.Usagef("%s: %w", e.Config, err)
	}
	return nil
}
