package pool

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"lab/internal/hint"
	"lab/lab/record"
	"lab/reports/internal/table"
)

// Fact is one thing that is known of an agent, a task or a model. An empty value is unknown.
type Fact struct{ Name, Value string }

// Differ describes the first fact that both sides know and disagree on, or returns "".
func Differ(a, b []Fact) string {
	for i := range a {
		if x, y := a[i].Value, b[i].Value; x != "" && y != "" && x != y {
			if a[i].Name == "digest" && Short(x) != Short(y) {
				x, y = Short(x), Short(y)
			}
			return fmt.Sprintf("%s %s against %s", a[i].Name, x, y)
		}
	}
	return ""
}

// Short is enough of a digest to tell it from others.
func Short(digest string) string {
	digest = strings.TrimPrefix(digest, "sha256:")
	return digest[:min(len(digest), 12)]
}

// AgentFacts are what makes an agent the same agent.
func AgentFacts(a record.Agent) []Fact {
	return []Fact{{"version", a.Version}, {"privacy level", a.Privacy}, {"digest", a.Digest}}
}

// ModelFacts are what makes a model the same model, as a run with those settings used it.
func ModelFacts(m record.Model, s record.Settings) []Fact {
	facts := []Fact{
		{"rehearsal", strconv.FormatBool(m.Rehearsal)},
		{"digest", m.Digest},
		{"thinking", map[bool]string{false: "off", true: "on"}[s.Thinking]},
		{"temperature", forced(s.Temperature)},
		{"file", ""},
		{"context", ""},
	}
	if m.Digest == "" && m.Loaded != "" {
		facts[4].Value = path.Base(m.Loaded) // its folder differs between machines
	}
	if m.Context > 0 {
		facts[5].Value = strconv.Itoa(m.Context)
	}
	return facts
}

// Conditions can move a model's figures, though it stays the same model.
func Conditions(m record.Model, r *record.Run) [][]Fact {
	timeout := "of each task"
	if r.Settings.TimeoutSeconds > 0 {
		timeout = table.Seconds(r.Settings.TimeoutSeconds)
	}
	return [][]Fact{
		{{"server", m.Server}, {"server build", m.Build}},
		{{"server flags", strings.Join(m.Flags, " ")}},
		{{"timeout", timeout}},
		{{"limits", Limits(r.Settings.Limits)}},
		{{"sampling seed", forced(r.Settings.SamplingSeed)}},
	}
}

// Limits describes the limits that a run set for its jails.
func Limits(l record.Limits) string {
	var parts []string
	for i, n := range []int64{l.MemoryBytes, l.DiskBytes, l.OutputBytes} {
		if n > 0 {
			parts = append(parts, humanize.IBytes(uint64(n))+" of "+[]string{"memory", "disk", "output"}[i])
		}
	}
	if l.Processes > 0 {
		parts = append(parts, fmt.Sprintf("%d processes", l.Processes))
	}
	return cmp.Or(table.List(parts), "as by default")
}

func forced[T any](v *T) string {
	if v == nil {
		return "unset"
	}
	return fmt.Sprint(*v)
}

// clash refuses two runs that use one name for different things.
func clash(a, b *Run) error {
	refuse := func(kind, name, difference string) error {
		err := hint.Usagef("the %s %s is not the same in %s and %s: %s", kind, name, a.Folder(), b.Folder(), difference)
		return hint.With(err, "report each run by itself, or set them side by side with lab compare")
	}
	for _, x := range a.Agents {
		if i := slices.IndexFunc(b.Agents, func(y record.Agent) bool { return y.Name == x.Name }); i >= 0 {
			if d := Differ(AgentFacts(x), AgentFacts(b.Agents[i])); d != "" {
				return refuse("agent", x.Name, d)
			}
		}
	}
	digests := map[string]string{}
	for _, y := range b.Tasks {
		digests[y.Name] = y.Digest
	}
	for _, x := range a.Tasks {
		if d := Differ([]Fact{{"digest", x.Digest}}, []Fact{{"digest", digests[x.Name]}}); d != "" {
			return refuse("task", x.Name, d)
		}
	}
	for _, x := range a.Models {
		if y, ok := b.Model(x.Name); ok && Loaded(x) && Loaded(y) {
			if d := Differ(ModelFacts(x, a.Settings), ModelFacts(y, b.Settings)); d != "" {
				return refuse("model", x.Name, d)
			}
		}
	}
	for _, role := range slices.Sorted(maps.Keys(a.Roles)) {
		if y, ok := b.Roles[role]; ok {
			if d := Differ(RoleFacts(a.Roles[role]), RoleFacts(y)); d != "" {
				return refuse("role", role, d)
			}
		}
	}
	return nil
}

// RoleFacts are what makes the model of a role the same.
func RoleFacts(m record.Model) []Fact {
	return append(ModelFacts(m, record.Settings{}), Fact{"model", m.Name})
}

// Loaded reports whether the run got as far as m, so that more than its name is known.
func Loaded(m record.Model) bool {
	return m.Server != "" || m.Loaded != "" || m.Digest != "" || m.Context > 0 || m.Rehearsal || m.ColdCache
}

// Model returns the run's own facts about a model.
func (r *Run) Model(name string) (record.Model, bool) {
	if i := slices.IndexFunc(r.Models, func(m record.Model) bool { return m.Name == name }); i >= 0 {
		return r.Models[i], true
	}
	return record.Model{Name: name}, false
}

// absorb takes from a copy of the run what the copy learnt after it was made.
func (r *Run) absorb(twin *Run) error {
	if err := clash(r, twin); err != nil {
		return err
	}
	for i, m := range r.Models {
		if !Loaded(m) {
			r.Models[i], _ = twin.Model(m.Name)
		}
	}
	r.Warnings = append(r.Warnings, twin.Warnings...)
	return nil
}

func (p *Pool) mergeNames() error {
	agents, tasks := map[string]bool{}, map[string]bool{}
	for i, run := range p.Runs {
		for _, earlier := range p.Runs[:i] {
			if err := clash(earlier, run); err != nil {
				return err
			}
		}
		for _, a := range run.Agents {
			if !agents[a.Name] {
				agents[a.Name], p.Agents = true, append(p.Agents, a)
			}
		}
		for _, t := range run.Tasks {
			if !tasks[t.Name] {
				tasks[t.Name], p.Tasks = true, append(p.Tasks, t)
			}
		}
		for _, m := range run.Models {
			p.addModel(run, m)
		}
		for _, key := range run.Plan {
			if _, ok := run.Model(key.Model); !ok || !agents[key.Agent] || !tasks[key.Task] {
				return hint.Usagef("%s plans the trial %s, but does not describe its agent, model and task", run.Folder(), key.ID)
			}
		}
	}
	return nil
}

func (p *Pool) addModel(run *Run, m record.Model) {
	i := slices.IndexFunc(p.Models, func(known record.Model) bool { return known.Name == m.Name })
	switch {
	case i < 0:
		p.Models = append(p.Models, m)
	case !Loaded(p.Models[i]):
		p.Models[i] = m
	case Loaded(m):
		p.Models[i].ColdCache = p.Models[i].ColdCache && m.ColdCache
		p.Models[i].Warnings = slices.Concat(p.Models[i].Warnings, m.Warnings)
		first := p.FirstWith(m.Name)
		before := Conditions(p.Models[i], first.Run)
		for j, now := range Conditions(m, run.Run) {
			if d := Differ(before[j], now); d != "" {
				if w := fmt.Sprintf("The merged runs of %s differ: %s.", m.Name, d); !slices.Contains(p.Warnings, w) {
					p.Warnings = append(p.Warnings, w)
				}
			}
		}
	}
}

// FirstWith is the oldest run that loaded the model, or else the oldest of all.
func (p *Pool) FirstWith(model string) *Run {
	for _, run := range p.Runs {
		if m, _ := run.Model(model); Loaded(m) {
			return run
		}
	}
	return p.Runs[0]
}

// missingShards names the absent parts of each sharded plan.
func (p *Pool) missingShards() []string {
	type plan struct {
		count, repeats int
		names          string
	}
	var plans []plan
	present := map[plan][]int{}
	for _, run := range p.Runs {
		if run.Shard == nil {
			continue
		}
		var names []string
		for _, m := range run.Models {
			names = append(names, m.Name)
		}
		for _, t := range run.Tasks {
			names = append(names, t.Name)
		}
		for _, a := range run.Agents {
			names = append(names, a.Name)
		}
		for _, l := range run.LeftOut {
			names = append(names, l.Agent)
		}
		slices.Sort(names)
		key := plan{run.Shard.Count, run.Settings.Repeats, strings.Join(slices.Compact(names), "\n")}
		if present[key] == nil {
			plans = append(plans, key)
		}
		present[key] = append(present[key], run.Shard.Index)
	}
	var warnings []string
	for _, key := range plans {
		have := slices.Compact(slices.Sorted(slices.Values(present[key])))
		switch missing := gaps(have, key.count); key.count - len(have) {
		case 0:
		case 1:
			warnings = append(warnings, fmt.Sprintf("Shard %s of %d is missing.", table.List(missing), key.count))
		default:
			warnings = append(warnings, fmt.Sprintf("Shards %s of %d are missing.", table.List(missing), key.count))
		}
	}
	return warnings
}

// gaps names the numbers from 1 to n that the sorted list lacks.
func gaps(have []int, n int) []string {
	var missing []string
	next := 1
	for _, i := range append(have, n+1) {
		if i-next > 3 {
			missing = append(missing, fmt.Sprintf("%d to %d", next, i-1))
		} else {
			for ; next < i; next++ {
				missing = append(missing, strconv.Itoa(next))
			}
		}
		next = i + 1
	}
	return missing
}

// Machine is the hardware behind a time: the agents' host, and the model's back end.
type Machine struct {
	CPU, Arch string
	Cores     int
	MemoryGiB int // rounded, since equal machines report slightly different amounts
	Backend   string
}

func (p *Pool) machine(t *Trial) int {
	m, _ := t.Run.Model(t.Model)
	h := t.Run.Host
	if resumed := t.Trial.Machine; resumed != nil {
		h, m.Backend = resumed.Host, resumed.Backend
	}
	machine := Machine{h.CPU, h.Arch, h.Cores, int(math.Round(float64(h.MemoryBytes) / (1 << 30))), m.Backend}
	if !slices.Contains(p.Machines, machine) {
		p.Machines = append(p.Machines, machine)
	}
	return slices.Index(p.Machines, machine)
}

func (m Machine) String() string {
	return fmt.Sprintf("%s (%s, %s, %d GiB), model on %s",
		cmp.Or(m.CPU, "an unknown CPU"), m.Arch, table.Plural(m.Cores, "core"), m.MemoryGiB, cmp.Or(m.Backend, "unknown hardware"))
}

// MachineName is the short name of Pool.Machines[i].
func MachineName(i int) string { return "M" + strconv.Itoa(i+1) }
