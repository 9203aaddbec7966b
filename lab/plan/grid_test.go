//go:build linux

package plan

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"lab/lab/record"
	"lab/lab/schedule"
)

func TestShardsPartitionThePlan(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	names := rapid.SliceOfNDistinct(rapid.OneOf(rapid.StringMatching(`[aA_/. ]{1,3}`), rapid.StringN(1, 300, -1)), 1, 4, rapid.ID)
	rapid.Check(t, func(t *rapid.T) {
		agents, models, tasks := names.Draw(t, "agents"), names.Draw(t, "models"), names.Draw(t, "tasks")
		repeats, count := rapid.IntRange(1, 3).Draw(t, "repeats"), rapid.IntRange(1, 5).Draw(t, "shards")
		ids := map[string]bool{}
		var sizes []int
		for i := range count {
			// Each shard has another seed, as when none is given.
			plan := grid(agents, models, tasks, repeats, uint64(i), &record.Shard{Index: i + 1, Count: count})
			for _, key := range plan {
				if id := strings.ToLower(key.ID); ids[id] || filepath.Base(id) != id || len(id) > 200 {
					t.Fatalf("the id %q is repeated or unsafe", id)
				}
				ids[strings.ToLower(key.ID)] = true
			}
			for _, model := range models {
				if slices.ContainsFunc(schedule.Rounds(plan, model), func(r []record.Key) bool { return len(r) != len(agents) }) {
					t.Fatalf("a round was split")
				}
			}
			sizes = append(sizes, len(plan)/len(agents))
		}
		if len(ids) != len(agents)*len(models)*len(tasks)*repeats || slices.Max(sizes)-slices.Min(sizes) > 1 {
			t.Fatalf("%d trials, in shards of %v rounds", len(ids), sizes)
		}
	})
}

func TestTheSeedDecidesTheOrder(t *testing.T) {
	plan := func(seed uint64) string {
		return fmt.Sprint(grid([]string{"a", "b", "c"}, []string{"m"}, []string{"x", "y", "z"}, 2, seed, nil))
	}
	if first := plan(1); first != plan(1) || first == plan(2) {
		t.Errorf("seed 1: %s\nseed 2: %s", first, plan(2))
	}
}
