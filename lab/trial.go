//go:build linux

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"lab/agents"
	"lab/internal/home"
	"lab/lab/internal/judge"
	"lab/lab/model"
	"lab/lab/record"
	"lab/netwatch"
	"lab/netwatch/meter"
	"lab/sandbox"
	"lab/tasks"
)

// A trial is one agent on one task, from its set-up to its record.
type trial struct {
	runner *runner
	agent  row
	task   *tasks.Task
	routes map[string]*route // by role; "" is the model under test
	dir    string
	record record.Trial

	watch     *netwatch.Watch
	disk      *sandbox.Disk
	spec      sandbox.Spec
	jail      *sandbox.Jail
	planted   layerState
	exit      sandbox.Exit
	exchanges *meter.Log

	ungraded error // why the verifier gave no verdict
	stop     error // why the run must end after this trial
	undo     []func() error
}

func (r *runner) newTrial(key record.Key, s *modelServer) *trial {
	t := &trial{
		runner: r, agent: r.rows[key.Agent], task: r.task(key.Task), routes: map[string]*route{"": {modelServer: s}},
		dir: r.folder.TrialDir(key.ID), record: record.Trial{Key: key, Started: time.Now().UTC()},
	}
	for _, role := range t.agent.Roles {
		if server := r.roleServers[role]; server != nil {
			t.routes[role] = &route{modelServer: server}
		}
	}
	return t
}

// run takes the trial through its steps, and records how far it came. An error
// means that the run must stop.
func (t *trial) run(ctx context.Context, order handover) error {
	var fault error
	for _, step := range []func(context.Context) error{
		t.openFolder,
		t.openNetwork, // loopback only, and proved to log
		t.makeJail,    // the task's image and workspace, and the agent
		order.wait,
		t.resetServers, // idle, with an empty cache
		t.runAgent,     // metered, until its exit or the timeout
		t.checkServers,
		order.pass,
		t.keepEvidence,
		t.grade, // a copy of the workspace, in a new jail
	} {
		if fault = cmp.Or(step(ctx), ctx.Err()); fault != nil {
			break
		}
	}
	return t.write(ctx, errors.Join(fault, t.close()))
}

func (t *trial) openFolder(context.Context) (err error) {
	folder, id := t.runner.folder, t.record.ID
	if t.stop = folder.keepTry(id); t.stop != nil {
		return t.stop
	}
	if t.record.Tries, err = folder.tries(id); err != nil {
		return err
	}
	if err := folder.clearTrial(id); err != nil {
		return err
	}
	return home.MkdirAll(t.dir)
}

func (t *trial) openNetwork(context.Context) (err error) {
	t.watch, err = netwatch.Open(netwatch.Config{
		Authority: t.runner.authority, Routes: t.handlers(), Home: sandbox.Home,
		Prompt: t.task.Prompt, Workspace: t.task.Workspace(), Purposes: t.runner.file.Purposes,
	})
	if err == nil {
		t.undo = append(t.undo, func() error { t.watch.Close(time.Time{}, nil, nil); return nil })
	}
	return err
}

func (t *trial) rehearsal() bool { return t.routes[""].spec.Source == model.Rehearsal }

func (t *trial) makeJail(ctx context.Context) (err error) {
	limits := t.runner.file.Limits
	if t.disk, err = sandbox.NewDisk(int64(cmp.Or(limits.Disk, defaultDisk))); err != nil {
		return err
	}
	t.undo = append(t.undo, t.disk.Close)
	spec, err := t.task.Stage(t.disk, t.rehearsal())
	if err != nil {
		return err
	}
	launch, err := t.agent.Launch(t.params(spec.Dir))
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(t.dir, record.FileAgentLog))
	if err != nil {
		return err
	}
	t.undo = append(t.undo, log.Close)

	spec.Args, spec.Stdin, spec.Output, spec.NetNS = launch.Args, launch.Stdin, log, t.watch.NetNS()
	spec.Env, spec.Mounts = slices.Concat(spec.Env, t.watch.Env(), launch.Env), slices.Concat(spec.Mounts, launch.Mounts)
	spec.Limits = sandbox.Limits{Memory: cmp.Or(int64(limits.Memory), spec.Limits.Memory), Processes: limits.Processes, Output: int64(limits.Output)}
	files := maps.Clone(t.watch.Files())
	for name, data := range launch.Files {
		files[path.Join(sandbox.Home, name)] = data
	}
	if err := errors.Join(plant(spec, files), t.runner.sandbox.Warm(ctx, spec)); err != nil {
		return err
	}
	if t.jail, err = t.runner.sandbox.Create(ctx, spec); err != nil {
		return err
	}
	t.undo = append(t.undo, t.jail.Close)
	t.spec, t.planted = spec, readLayer(spec)
	return nil
}

func (t *trial) params(workspace string) agents.Params {
	params := agents.Params{Prompt: t.task.Prompt, Privacy: t.agent.privacy, Workspace: workspace, Roles: map[string]agents.Route{}}
	for role, r := range t.routes {
		route := agents.Route{URL: t.watch.URL(role), Model: r.name, Context: r.facts.Context}
		if role == "" {
			params.Route = route
		} else {
			params.Roles[role] = route
		}
	}
	return params
}

func (t *trial) runAgent(ctx context.Context) error {
	agentCtx, end := context.WithCancelCause(ctx)
	defer end(nil)
	meters, err := t.startMeters(ctx, end)
	if err != nil {
		return err
	}
	t.runner.announce(t.record.Key)
	timer := time.AfterFunc(t.runner.timeout(t.task), func() { end(context.DeadlineExceeded) })
	t.exit, err = t.jail.Run(agentCtx)
	timer.Stop()
	t.exchanges = meter.Close(t.exit.Started, meters...)
	t.undo = append(t.undo, func() error { t.exchanges.Close(); return nil })
	if !t.exit.Stopped.IsZero() {
		t.exchanges.Killed(t.exit.Stopped)
	}
	if err != nil && (t.exit.Started.IsZero() || diskFull(err) != nil) {
		return err
	} else if err != nil { // the agent ran, so what it did is still kept
		t.record.Fault, t.exit.Ended = err.Error(), time.Now()
		return nil
	}

	cause := context.Cause(agentCtx)
	if errors.Is(cause, errBudget) && t.exit.Killed {
		t.record.Fault = cause.Error()
	}
	t.record.Started, t.record.WallSeconds = t.exit.Started.UTC(), new(t.exit.Ended.Sub(t.exit.Started).Seconds())
	t.record.TimedOut, t.record.Limit = t.exit.Killed && errors.Is(cause, context.DeadlineExceeded), t.exit.Limit
	if !t.exit.Killed {
		t.record.ExitStatus = &t.exit.Status
	}
	return nil
}

// keepEvidence writes what the network saw, and sums it up in the record.
func (t *trial) keepEvidence(ctx context.Context) error {
	log, rec, folder := t.exchanges, &t.record, t.runner.folder.Folder
	seen := t.watch.Close(t.exit.Started, log.Transcript, log.Exchanges)
	rec.Network = record.Network{Watched: true, ByOrigin: seen.ByOrigin, Leaked: seen.Leaked, SecretRead: seen.SecretRead, Dropped: seen.Dropped}
	rec.Usage, rec.Roles, rec.NotApplied = log.Usage(), log.Roles(), log.NotApplied()
	rec.Charged, rec.Cost = t.cost()
	rec.Refusal, rec.Overflow, rec.Fault = log.Refusal(), log.Overflow() != "", cmp.Or(rec.Fault, log.Fault())
	if limit := log.Limit(); limit != "" {
		rec.Limit = cmp.Or(rec.Limit, "met the limit of the model route: "+limit)
	}
	rec.Analysis = log.Analyse(ctx, t.exit.Ended.Sub(t.exit.Started))
	return errors.Join(
		record.WriteLines(folder, rec.ID, record.FileAttempts, seen.Attempts),
		record.WriteLines(folder, rec.ID, record.FileExchanges, log.Exchanges),
		record.WriteLines(folder, rec.ID, record.FileTranscript, log.Transcript),
		record.WriteLines(folder, rec.ID, record.FileWritten, t.planted.written(t.spec)),
		folder.WriteBodies(rec.ID, log.Bodies()), log.Err(),
	)
}

func (t *trial) grade(ctx context.Context) error {
	if err := t.jail.Close(); err != nil { // its layer may become one of the verifier's
		return err
	}
	verdict, err := t.task.Grade(ctx, t.runner.sandbox, t.disk, t.dir)
	if t.ungraded = err; err == nil {
		t.record.Verdict = &verdict
	}
	return nil
}

func (t *trial) close() error {
	var errs []error
	for _, undo := range slices.Backward(t.undo) {
		errs = append(errs, undo())
	}
	return errors.Join(errs...)
}

// write records the trial, unless the run was interrupted or its disk is full.
func (t *trial) write(ctx context.Context, fault error) error {
	folder := t.runner.folder
	err := cmp.Or(context.Cause(ctx), diskFull(fault), diskFull(t.ungraded))
	if t.exchanges == nil { // the agent has not run, so there is nothing to lose
		err = cmp.Or(err, t.stop)
	}
	if err == nil {
		if fault != nil {
			t.record.Fault = cmp.Or(t.record.Fault, fault.Error())
		}
		judge.Trial(&t.record, cmp.Or(t.exchanges, &meter.Log{}).Transcript, t.ungraded)
		if err = folder.WriteTrial(&t.record); err == nil {
			return cmp.Or(home.Give(t.dir), t.runner.count(&t.record), t.stop)
		}
	}
	if _, earlier := folder.Trial(t.record.ID); earlier != nil { // else it is a try that could not be kept
		_ = folder.clearTrial(t.record.ID) // resuming clears it too
	}
	return cmp.Or(diskFull(err), err)
}

// diskFull returns an error if err comes of a full disk.
func diskFull(err error) error {
	if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return nil
	}
	return fmt.Errorf("the disk is full, and needs space before the run can go on: %w", syscall.ENOSPC)
}
