package pool

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"lab/lab/record"
	"lab/reports/internal/table"
)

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
		names := slices.Concat(table.Each(run.Tasks, taskName), table.Each(run.Agents, agentName),
			table.Each(run.Models, func(m record.Model) string { return m.Name }),
			table.Each(run.LeftOut, func(l record.LeftOut) string { return l.Agent }))
		slices.Sort(names)
		key := plan{run.Shard.Count, run.Settings.Repeats, strings.Join(slices.Compact(names), "\n")}
		plans = table.Once(plans, key)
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
