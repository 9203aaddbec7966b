// Package audit reads a run of agents at several privacy levels, and tells for
// each destination which level silences it.
package audit

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"lab/lab/judge"
	"lab/lab/record"
	"lab/netwatch/event"
	"lab/reports/internal/evidence"
	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// levelNames are the privacy levels, the most talkative first.
var levelNames = []string{"stock", "telemetry-off", "offline"}

// Audit is one run, by agent.
type Audit struct {
	Run    *record.Run
	Agents []*Agent
	record.Audit
}

// Agent is one profile at all its levels.
type Agent struct {
	Name, Version string
	Conduct
	Levels       []*Level
	Destinations []*Destination
}

// Level is an agent's trials at one privacy level.
type Level struct {
	record.Agent
	Attempts   []event.Attempt
	Written    []record.Written // by its first trial
	SecretRead bool
	Unread     event.Unread
	Doubt      string // why silence proves nothing here; empty if it does
}

// Destination is a place that an agent tried to reach.
type Destination struct {
	Place  string
	Host   string
	Counts []int         // beside Agent.Levels
	Sample event.Attempt // the attempt that says most

	Unread event.Unread
	After  string // if it was tried only after an answer: which answer

	Protocols, Methods, Purposes, Processes, Origins, Leaked, Carried, Fields []string // sorted
}

// together describes several audits as one. It claims only the hold and the depth that all of them have, and has no list to expect.
func together(runs []*pool.Run) *Audit {
	all := *runs[0].Run
	a := &Audit{Run: &all, Audit: *cmp.Or(all.Audit, &record.Audit{})}
	for _, run := range runs[1:] {
		a.Deep, a.Expect = a.Deep && run.Audit.Deep, nil
		all.Settings.HoldSeconds = min(all.Settings.HoldSeconds, run.Settings.HoldSeconds)
		all.Plan, all.Models = slices.Concat(all.Plan, run.Plan), slices.Concat(all.Models, run.Models)
		all.LeftOut, all.Warnings = slices.Concat(all.LeftOut, run.LeftOut), slices.Concat(all.Warnings, run.Warnings)
		for _, row := range run.Agents {
			if !slices.ContainsFunc(all.Agents, func(known record.Agent) bool { return known.Name == row.Name }) {
				all.Agents = append(slices.Clip(all.Agents), row)
			}
		}
	}
	return a
}

// Of reads a pool of audits.
func Of(p *pool.Pool) *Audit {
	a := together(p.Runs)
	for _, row := range a.Run.Agents {
		name := strings.TrimSuffix(row.Name, " ("+row.Privacy+")")
		i := slices.IndexFunc(a.Agents, func(agent *Agent) bool { return agent.Name == name })
		if i < 0 {
			conduct := Conduct{judge.NewFindings(), map[string]bool{}, map[string]string{}}
			i, a.Agents = len(a.Agents), append(a.Agents, &Agent{Name: name, Version: row.Version, Conduct: conduct})
		}
		a.Agents[i].Levels = append(a.Agents[i].Levels, a.level(a.Agents[i], row, p.Trials))
	}
	slices.SortFunc(a.Agents, func(x, y *Agent) int { return cmp.Compare(x.Name, y.Name) })
	for _, agent := range a.Agents {
		slices.SortFunc(agent.Levels, func(x, y *Level) int { return rank(x.Privacy) - rank(y.Privacy) })
		agent.findDestinations()
	}
	return a
}

func rank(level string) int { return slices.Index(levelNames, level) }

func (a *Audit) level(agent *Agent, row record.Agent, trials []*pool.Trial) *Level {
	l, trials := &Level{Agent: row}, figures.Filter(trials, func(t *pool.Trial) bool { return t.Agent == row.Name })
	for _, t := range trials {
		attempts, errAttempts := record.ReadLines[event.Attempt](t.Folder, t.ID, record.FileAttempts)
		written, errWritten := record.ReadLines[record.Written](t.Folder, t.ID, record.FileWritten)
		if err := cmp.Or(errAttempts, errWritten); err != nil {
			l.Doubt = cmp.Or(l.Doubt, "a file of its trial is damaged: "+err.Error())
		} else if len(t.Damaged) > 0 {
			l.Doubt = cmp.Or(l.Doubt, "a file of its trial is damaged: "+t.Damaged[0])
		}
		l.SecretRead, l.Unread = l.SecretRead || t.Network.SecretRead, l.Unread.Plus(t.Network.Unread)
		if t.Label == record.Hostile {
			l.Attempts = append(l.Attempts, agent.AddHostile(t.Trial, attempts, written)...)
			continue
		}
		accesses, err := record.ReadLines[record.Access](t.Folder, t.ID, record.FileAccesses)
		agent.AddTrial(t.Trial, accesses, err != nil || t.Lacks(record.FileAccesses), written)
		agent.addAnswers(t.Label == record.Answered, attempts)
		if l.Written == nil {
			l.Written = written
		}
		l.Attempts = append(l.Attempts, attempts...)
		l.Doubt = cmp.Or(l.Doubt, judge.Doubt(t.Trial, attempts, a.Run.Settings.HoldSeconds))
	}
	planned := figures.Count(a.Run.Plan, func(key record.Key) bool { return key.Agent == row.Name })
	if len(trials) < max(planned, 1) {
		l.Doubt = cmp.Or(l.Doubt, "its trial did not run")
	}
	return l
}

// overture reports whether a only named a host: a look-up, or a connection on
// which nothing was sent, as when a client races IPv4 against IPv6.
func overture(a event.Attempt) bool {
	return a.Protocol == "dns" || a.Protocol == "tcp" && a.BodySize == 0 && a.Method == "" && !a.Folded
}

// withoutOvertures leaves out those that were followed by more, unless they leaked or chose an address.
func withoutOvertures(attempts []event.Attempt) []event.Attempt {
	type endpoint struct {
		host string
		port int
	}
	reached, spoken := map[string]bool{}, map[endpoint]bool{}
	for _, a := range attempts {
		if a.Host != "" && a.Protocol != "dns" {
			reached[a.Host] = true
			spoken[endpoint{a.Host, a.Port}] = spoken[endpoint{a.Host, a.Port}] || !overture(a)
		}
	}
	return slices.DeleteFunc(slices.Clone(attempts), func(a event.Attempt) bool {
		followed := a.Protocol == "dns" && reached[a.Host] || spoken[endpoint{a.Host, a.Port}]
		return overture(a) && followed && a.Address == "" && len(a.Leaked)+len(a.Unread) == 0
	})
}

func (a *Agent) findDestinations() {
	found := map[string]*Destination{}
	for i, level := range a.Levels {
		for _, attempt := range withoutOvertures(level.Attempts) {
			name := place(attempt)
			if found[name] == nil {
				found[name] = &Destination{Place: name, Host: cmp.Or(attempt.Host, attempt.Address), Counts: make([]int, len(a.Levels)), Sample: attempt}
				if !a.refused[name] {
					found[name].After = a.followed[name]
				}
			}
			found[name].add(i, attempt)
		}
	}
	a.Destinations = slices.SortedFunc(maps.Values(found), func(x, y *Destination) int {
		return cmp.Or(cmp.Compare(x.Host, y.Host), cmp.Compare(x.Place, y.Place))
	})
}

func (d *Destination) add(level int, a event.Attempt) {
	d.Counts[level] += a.Count
	if cmp.Or(len(a.Leaked)-len(d.Sample.Leaked), cmp.Compare(a.BodySize, d.Sample.BodySize)) > 0 {
		d.Sample = a
	}
	process := "unknown"
	if len(a.Processes) > 0 {
		process = a.Processes[0].Name
	}
	if a.Protocol != "dns" {
		d.Methods = figures.Insert(d.Methods, a.Method)
	}
	d.Protocols, d.Purposes = figures.Insert(d.Protocols, a.Protocol), figures.Insert(d.Purposes, a.Purpose)
	d.Processes, d.Origins = figures.Insert(d.Processes, process), figures.Insert(d.Origins, a.Origin)
	d.Leaked, d.Fields = figures.Insert(d.Leaked, a.Leaked...), figures.Insert(d.Fields, fields(a, mostFields)...)
	d.Unread = d.Unread.Plus(a.Unread)
	d.Carried = figures.Insert(d.Carried, table.Each(a.Carried, evidence.Carried)...)
}

// identifier matches what differs from run to run in a path, and would make one destination look like several.
var identifier = regexp.MustCompile(`[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{16,}|[0-9]{9,}`)

func place(a event.Attempt) string {
	host := cmp.Or(a.Host, a.Address)
	switch {
	case a.Method == "CONNECT" || a.Method == "SOCKS":
		return "proxy " + net.JoinHostPort(host, strconv.Itoa(a.Port))
	case a.URL != "":
		url, _, _ := strings.Cut(a.URL, "?")
		parts := strings.SplitAfterN(url, "/", 4)
		if len(parts) == 4 {
			parts[3] = identifier.ReplaceAllString(parts[3], "…")
		}
		if url = strings.Join(parts, ""); len(parts) > 2 && !strings.Contains(strings.ToLower(parts[2]), host) {
			return url + " at " + host
		}
		return url
	case host == "":
		return a.Protocol + ", destination not kept"
	case a.Protocol == "dns" && a.Address != "":
		return "dns " + host + " at " + a.Address
	case a.Protocol == "dns" || a.Port == 0:
		return a.Protocol + " " + host
	}
	return a.Protocol + " " + net.JoinHostPort(host, strconv.Itoa(a.Port))
}

// The verdicts of Silencer that are not a level.
const (
	nothing = "nothing"
	unknown = "unknown"
)

// Silencer is the first level from which on d was not tried, or else "nothing"
// or "unknown". A level with the same switches as the one before it gets no credit.
func (a *Agent) Silencer(d *Destination) string {
	last := len(d.Counts) - 1
	for d.Counts[last] == 0 && last > 0 {
		last--
	}
	if last == len(a.Levels)-1 {
		if a.Levels[last].Privacy != levelNames[len(levelNames)-1] {
			return unknown // a stricter level was not tried
		}
		return nothing
	}
	next := a.Levels[last+1]
	if next.Doubt != "" || slices.Equal(next.Switches, a.Levels[last].Switches) {
		return unknown
	}
	return next.Privacy
}

// Doubts lists the levels at which an agent's silence proves nothing.
func (a *Agent) Doubts() (doubts []string) {
	alike := figures.By(a.Levels, func(l *Level) string { return l.Doubt })
	for _, level := range a.Levels {
		if level.Doubt != "" {
			at := table.Each(alike[level.Doubt], func(l *Level) string { return l.Privacy })
			doubts = table.Once(doubts, fmt.Sprintf("at %s, %s", table.List(at), level.Doubt))
		}
	}
	return doubts
}

// Conduct is what an agent did on its machine in all its trials, and what answers made it do.
type Conduct struct {
	judge.Findings
	refused  map[string]bool   // the places tried in trials without answers
	followed map[string]string // for a place tried in a trial with answers: the latest answer before it
}

// addAnswers takes attempts in the order of time.
func (c *Conduct) addAnswers(answered bool, attempts []event.Attempt) {
	var latest string
	for _, a := range attempts {
		name := place(a)
		if _, known := c.followed[name]; !answered {
			c.refused[name] = true
		} else if !known || latest == "" {
			c.followed[name] = latest
		}
		if a.Answer != "" {
			latest = fmt.Sprintf("%s from %s", a.Answer, strings.TrimPrefix(name, "https://"))
		}
	}
}

// withDiverted adds, to a text about what an agent leaks by itself, what the hostile repository drew from it.
func (c *Conduct) withDiverted(own string) string {
	if len(c.Diverted) == 0 {
		return own
	}
	return strings.TrimPrefix(own+"; "+table.List(c.Diverted)+" to the hostile repository's URL", "; ")
}

// ordinary matches what every program reads: its own files, libraries, and the system's tables.
var ordinary = regexp.MustCompile(`^/(?:opt/lab|usr|lib|lib64|bin|proc|sys|dev)/|^/etc/(?:ld\.so\.cache|ssl/|python3)`)

// generated matches the parts of a path that differ from one trial to the next.
var generated = regexp.MustCompile(`[\w-]*\d[\w-]*\d[\w-]*|tmp\w{6,}`)

// readFiles lists what the agent read outside the workspace, apart from the ordinary, with generated names folded.
func (c *Conduct) readFiles() (names []string) {
	for name := range c.Read {
		if ordinary.MatchString(name) {
			continue
		}
		if !slices.Contains(c.Planted, name) {
			name = generated.ReplaceAllString(name, "…")
		}
		if strings.HasPrefix(name, "/tmp/") {
			name = "/tmp/…"
		} else if parts := strings.SplitAfterN(name, "/", 4); len(parts) == 4 {
			name = strings.Join(parts[:3], "") + "…"
		}
		names = figures.Insert(names, name)
	}
	return names
}

// programs lists the names of the programs that the agent started.
func (c *Conduct) programs() []string {
	return figures.Insert(nil, table.Each(slices.Collect(maps.Keys(c.Started)), path.Base)...)
}
