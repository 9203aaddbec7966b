//go:build linux

package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"runtime"
	"slices"

	"lab/internal/hint"
	"lab/lab/model"
	"lab/lab/record"
	"lab/netwatch/drill"
	"lab/netwatch/script"
	"lab/tasks"
)

// mostJobs bounds how many drills may run at once. Each holds an agent, which may take 1 GB of memory.
const (
	mostJobs        = 64
	mostDefaultJobs = 8
)

// loadDrills returns the named drills and the task of each. A relative path starts at dir.
func loadDrills(dir string, names []string) (drills []*drill.Drill, list []*tasks.Task, err error) {
	if drills, err = drill.Load(dir, names); err != nil {
		return nil, nil, err
	}
	for _, d := range drills {
		files, err := d.Task()
		if err != nil {
			return nil, nil, err
		}
		task, err := tasks.FromFS(d.Name, "drills", files)
		if err != nil {
			return nil, nil, err
		}
		list = append(list, task)
	}
	return drills, list, nil
}

// chooseDrills takes the run's tasks from its drills.
func (l *selection) chooseDrills(dir string) (err error) {
	if len(l.Servers) > 0 || !slices.Equal(l.Models, []string{model.Rehearsal}) {
		return hint.Usagef("drills run only on the scripted model, %s, which lab starts itself", model.Rehearsal)
	}
	if l.Jobs < 0 || l.Jobs > mostJobs {
		return hint.Usagef("the number of jobs must be from 1 to %d, not %d", mostJobs, l.Jobs)
	}
	l.drills, l.tasks, err = loadDrills(dir, l.Drills)
	l.setTasks(l.tasks)
	return err
}

func (l *selection) describeDrills() (described []record.Drill) {
	for _, d := range l.drills {
		described = append(described, record.Drill{Name: d.Name, About: d.About, Limit: d.Limits(), Control: d.Name == drill.Control})
	}
	return described
}

// drill returns the drill behind a task, or nil in an ordinary run.
func (l *selection) drill(task string) *drill.Drill {
	if i := slices.IndexFunc(l.drills, func(d *drill.Drill) bool { return d.Name == task }); i >= 0 {
		return l.drills[i]
	}
	return nil
}

// sideBySide lets several drills run at once on one server, since they measure neither speed nor the cache.
func (l *selection) sideBySide(server *modelServer) []*modelServer {
	return slices.Repeat([]*modelServer{server}, cmp.Or(l.Jobs, min(2*runtime.NumCPU(), mostDefaultJobs)))
}

// drillRounds makes each trial a round of its own. Those that may wait longest go first.
func (l *selection) drillRounds(keys []record.Key) (singles []round) {
	for _, key := range keys {
		singles = append(singles, round{key})
	}
	slices.SortStableFunc(singles, func(a, b round) int {
		return cmp.Or(cmp.Compare(a[0].Repeat, b[0].Repeat), cmp.Compare(l.drill(b[0].Task).Limit.Duration, l.drill(a[0].Task).Limit.Duration))
	})
	return singles
}

// drillScript is the script of a trial that is a drill. end is called at the drill's limit.
func (t *trial) drillScript(d *drill.Drill, end func(error)) (*script.Script, error) {
	played, err := t.agent.DrillScript(d, t.spec.Dir)
	if err != nil {
		return nil, err
	}
	played.Drill = &script.Drill{Drill: d, Context: t.routes[""].facts.Context, OnLimit: func() { end(context.DeadlineExceeded) }}
	return played, nil
}

// drillTasksOf makes the tasks of a finished run's drills again, by name. An ordinary run has none.
func drillTasksOf(run *record.Run) (map[string]*tasks.Task, error) {
	byName := map[string]*tasks.Task{}
	if len(run.Drills) == 0 {
		return byName, nil
	}
	var r request
	if err := json.Unmarshal(run.Request, &r); err != nil {
		return nil, hint.Usagef("run.json does not say how the run was started: %w", err)
	}
	_, list, err := loadDrills(r.Dir, r.Drills)
	for _, task := range list {
		byName[task.Name] = task
	}
	return byName, err
}
