//go:build linux

// Package lab is the controller: it plans a run, takes each trial through its
// jail, and writes the run folder.
//
//	sandbox.Enter()
//	folder, err := lab.Run(ctx, lab.Options{Agents: []string{"pi", "codex"}, Models: []string{"rehearsal"}})
//
// [Resume] finishes a run that was stopped in any way, [Regrade] judges one
// again, and [DryRun] tells what a run would do. Package reports renders the folder.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"lab/agents"
	"lab/agents/install"
	"lab/internal/hint"
	"lab/lab/record"
	"lab/netwatch"
	"lab/sandbox"
)

// Run runs an experiment into a new folder. If it stops early, it returns the
// folder with the error, unless the run had not begun. Trials whose outcome is
// an error are not an error of Run's.
func Run(ctx context.Context, opts Options) (record.Folder, error) {
	began := time.Now()
	request, err := newRequest(opts)
	if err != nil {
		return "", err
	}
	l, err := request.selection(ctx)
	if err != nil {
		return "", err
	}
	if err := l.checkTime(); err != nil {
		return "", err
	}
	folder, err := lockNewFolder(opts.Out)
	if err != nil {
		return "", err
	}
	r := &runner{selection: l, folder: folder}
	return r.execute(ctx, began, func() error { return r.begin(request) })
}

// A runner is a run in progress.
type runner struct {
	*selection
	folder      *lockedFolder
	sandbox     *sandbox.Sandbox
	authority   *netwatch.Authority
	rows        map[string]row
	roleServers map[string]*modelServer // by role
	spending    spending
	host        record.Host

	overBudget context.Context // ends every running agent
	endAgents  context.CancelCauseFunc
	untilDue   context.Context // ends with the run's time; it is for waits, and never cuts a trial short

	mu        sync.Mutex
	record    *record.Run
	pending   []record.Key // in the plan, and not finished when the present model was loaded
	tally     tally        // of the finished trials
	clock     clock
	scheduler scheduler
	faults    int   // in a row
	halted    error // why no further trial may start
}

// A row is an installed agent at one privacy level.
type row struct {
	*agents.Agent
	privacy string
}

// execute prepares all that trials need, lets settlePlan fill in the record and
// the pending trials, and runs those.
func (r *runner) execute(ctx context.Context, began time.Time, settlePlan func() error) (_ record.Folder, err error) {
	defer func() { err = errors.Join(err, r.folder.release()) }()
	r.overBudget, r.endAgents = context.WithCancelCause(context.Background())
	defer r.endAgents(nil)
	defer r.setDeadline(ctx, began)()
	if r.sandbox, err = sandbox.Open(ctx, sandbox.Options{Log: r.Log, Base: r.BaseImage}); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, r.sandbox.Close()) }()
	if err = r.prepare(r.untilDue); err == nil {
		err = settlePlan()
	}
	if err != nil {
		return "", r.explainLateness(err)
	}
	r.record.ForSeconds = r.For.Seconds()
	err = r.runModels(ctx)
	if !r.folder.started() {
		return "", r.explainLateness(err)
	}
	if err != nil {
		err = hint.With(err, "%s", cmp.Or(hint.Of(err), "finish the run with: lab run --resume "+hint.Quote(r.folder.Folder)))
	}
	return r.folder.Folder, err
}

// prepare builds and installs, and describes the result in a record without a plan.
func (r *runner) prepare(ctx context.Context) (err error) {
	r.record = r.describe()
	switch r.record.Kind = record.KindRun; {
	case r.drills != nil:
		r.record.Kind = record.KindDrill
	case r.Audit:
		r.record.Kind, r.record.Audit = record.KindAudit, &record.Audit{Deep: r.Deep}
	case r.Race:
		r.record.Kind = record.KindRace
	}
	r.host = r.record.Host
	for _, p := range r.profiles {
		for _, m := range r.models {
			if err := fits(p, m[0], m[0].Context); err != nil && !r.optional[p.Name] {
				return err
			}
		}
	}
	if why := r.sandbox.Unenforced(); why != "" {
		r.warn("Limits on memory and processes are not enforced: " + why + ".")
	}
	if len(r.Servers) > 1 {
		r.warn(fmt.Sprintf("Trials ran on %d servers at once, so agents shared this machine's processors.", len(r.Servers)))
	}
	image, err := r.sandbox.DefaultImage(ctx)
	if err != nil {
		return err
	}
	r.record.Image = image.Digest
	if r.authority, err = netwatch.NewAuthority(); err != nil {
		return err
	}
	if err := r.prepareTasks(ctx); err != nil {
		return err
	}
	return r.installAgents(ctx)
}

func (r *runner) installAgents(ctx context.Context) error {
	unresolved := slices.DeleteFunc(slices.Clone(r.profiles), func(p *agents.Profile) bool { return !p.WantsLatest() })
	installed, errs := install.Agents(ctx, r.sandbox, r.profiles, r.Log)
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, p := range unresolved {
		r.latest[p.Source] = p.Version()
		if !strings.HasSuffix(p.Source, "@latest") {
			continue
		}
		r.record.Command = slices.Clone(r.record.Command)
		for i, word := range r.record.Command { // the command must repeat this run, and not a later version's
			r.record.Command[i] = strings.Replace(word, p.Source, strings.TrimSuffix(p.Source, "latest")+p.Version(), 1)
		}
	}
	r.rows = map[string]row{}
	for i, p := range r.profiles {
		err := errs[i]
		if err == nil {
			err = r.addRows(installed[i])
		}
		if err != nil {
			leftOut, err := r.leaveOut(p, "", err)
			if err != nil {
				return err
			}
			r.record.LeftOut = append(r.record.LeftOut, leftOut...)
		}
	}
	if len(r.rows) == 0 {
		return errors.New("none of the agents could be installed")
	}
	return nil
}

// addRows enters an agent at each privacy level, once it is sure to launch on every task.
func (r *runner) addRows(agent *agents.Agent) error {
	for _, task := range r.tasks {
		if _, err := agent.Launch(agents.Params{Prompt: task.Prompt, Privacy: r.Privacy[0]}); err != nil {
			return fmt.Errorf("task %s: %w", task.Name, err)
		}
	}
	for _, level := range r.Privacy {
		facts, err := agent.Record(level)
		if err != nil {
			return err
		}
		facts.Name = r.label(agent.Name, level)
		if _, taken := r.rows[facts.Name]; taken {
			return hint.Usagef("%s is named twice, once as the latest version", facts.Name)
		}
		r.leaveOutOfTurns(agent, facts.Name)
		r.record.Agents, r.rows[facts.Name] = append(r.record.Agents, facts), row{agent, level}
	}
	return nil
}

// leaveOutOfTurns leaves an agent that cannot continue a session out of the tasks of several turns.
func (r *runner) leaveOutOfTurns(agent *agents.Agent, name string) {
	for _, task := range r.tasks {
		if len(task.FollowUps) > 0 && !agent.CanContinue() {
			const why = "the task has several turns, and the agent's profile does not say how it continues a session"
			fmt.Fprintf(r.Log, "Leaving %s out of %s: %s\n", name, task.Name, why)
			r.record.LeftOut = append(r.record.LeftOut, record.LeftOut{Agent: name, Task: task.Name, Reason: why})
		}
	}
}

func (r *runner) warn(warning string) {
	if !slices.Contains(r.record.Warnings, warning) {
		fmt.Fprintln(r.Log, "Warning:", warning)
		r.record.Warnings = append(r.record.Warnings, warning)
	}
}

// orderSeed is small enough to survive any JSON reader, and to be typed again.
func (l *selection) orderSeed() uint64 { return *cmp.Or(l.OrderSeed, new(rand.Uint64N(1e9))) }
