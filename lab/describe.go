//go:build linux

package lab

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"lab/internal/hint"
	"lab/internal/version"
	"lab/lab/pastruns"
	"lab/lab/record"
)

// describe starts a run's record, with all that is known before anything is installed.
func (l *selection) describe() *record.Run {
	limits := l.file.Limits
	run := &record.Run{
		Format: record.Format, Lab: version.String(), Started: time.Now().UTC(), Command: l.Command,
		Seed: l.orderSeed(), Shard: l.Shard, Host: describeHost(), Prices: l.prices(), Drills: l.describeDrills(),
		Settings: record.Settings{
			Repeats: l.Repeats, TimeoutSeconds: l.Timeout.Seconds(), HoldSeconds: l.Hold.Seconds(),
			Thinking: *l.Thinking, Temperature: l.Temperature, SamplingSeed: l.Seed,
			Limits: record.Limits{
				MemoryBytes: int64(limits.Memory), Processes: limits.Processes,
				DiskBytes: int64(limits.Disk), OutputBytes: int64(limits.Output),
			},
		},
	}
	for _, m := range l.models {
		run.Models = append(run.Models, record.Model{Name: m[0].Name})
	}
	return run
}

// begin gives a new run its plan. Nothing is written until its first model has loaded.
func (r *runner) begin(request *request) (err error) {
	if r.record.Request, err = json.Marshal(request); err != nil {
		return err
	}
	if r.OrderSeed == nil && len(r.Command) > 1 && r.Command[1] == "run" {
		r.record.Command = append(slices.Clone(r.Command), "--order-seed", fmt.Sprint(r.record.Seed))
	}
	r.record.Plan = withoutLeftOut(r.plan(r.record.Seed), r.record.LeftOut)
	if len(r.record.Plan) == 0 && r.Shard == nil {
		return hint.With(hint.Usagef("every task has several turns, and none of the agents can continue a session"), "add a [continue] table to the profile")
	}
	r.pending = slices.Clone(r.record.Plan)
	return nil
}

// save writes run.json.
func (r *runner) save() error {
	if err := r.folder.WriteRun(r.record); err != nil {
		return err
	}
	if err := pastruns.Add(string(r.folder.Folder)); err != nil {
		fmt.Fprintln(r.Log, "Warning: lab search will not find this run by itself:", err)
	}
	return nil
}
