package reports

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/internal/plain"
	"lab/lab/pastruns"
	"lab/lab/record"
	"lab/reports/internal/index"
	"lab/reports/internal/listing"
	"lab/reports/internal/pool"
	"lab/reports/internal/table"
)

// Query asks for the trials in which one message holds all the words of Text.
type Query struct {
	Text string   // words match by their stems; "quotes" make a phrase, and a closing * a prefix
	Dirs []string // run folders, or folders of them; if empty, all past runs and those in ./runs
	Filter
	Roles        []string  // of system, user, assistant and tool; if empty, all but system
	From, Before time.Time // bounds on the trial's start, if not zero
	Limit        int       // the most trials to print; 0 for all
	JSON         bool
}

// Search brings the index in lab's cache up to date with the run folders, and
// prints the matching trials to w, best first. Warnings and counts go to log.
func Search(ctx context.Context, w, log io.Writer, q Query) error {
	if _, err := index.Match(q.Text); err != nil {
		return err
	}
	roles, err := spellAs("role", q.Roles, []string{"system", "user", "assistant", "tool"})
	if err != nil {
		return err
	} else if roles == nil {
		roles = []string{"user", "assistant", "tool"}
	}
	skip := func(err error) { fmt.Fprintln(log, "not searched:", plain.Text(err.Error())) }
	folders, runs, err := runsToSearch(q.Dirs, skip)
	if err != nil {
		return err
	}
	filter, err := q.resolve(runs...)
	if err != nil {
		return err
	}

	var hits []index.Hit
	var total int
	err = index.Use(ctx, filepath.Join(home.Cache(), "search"), func(x *index.Index) (err error) {
		if err := x.Prune(ctx); err != nil {
			return err
		}
		for i, f := range folders {
			if err := x.Update(ctx, f, runs[i], skip); err != nil {
				return err
			}
		}
		hits, total, err = x.Search(ctx, index.Query{
			Text: q.Text, Runs: folders, Agents: filter.Agents, Models: filter.Models, Tasks: filter.Tasks,
			Outcomes: filter.Outcomes, Roles: roles, From: q.From, Before: q.Before, Limit: q.Limit,
		})
		return err
	})
	if err != nil {
		return fmt.Errorf("search index: %w", err)
	}

	if q.JSON {
		err = encodeIndented(w, append([]index.Hit{}, hits...))
	} else {
		err = listing.Hits(w, hits)
	}
	fmt.Fprintln(log, listing.Tally(len(hits), total, len(folders)))
	return err
}

// runsToSearch reads the runs' plans. The folders come back as real paths, each once.
func runsToSearch(dirs []string, skip func(error)) (folders []record.Folder, runs []*record.Run, err error) {
	var found []record.Folder
	for _, dir := range dirs {
		if _, err := record.Folder(dir).Run(); err == nil {
			found = append(found, record.Folder(dir))
		} else if inside := pool.RunsIn(dir); inside != nil {
			found = append(found, inside...)
		} else if _, missing := os.Stat(dir); missing != nil {
			return nil, nil, hint.With(err, "to search for several words, put them in quotes")
		} else {
			return nil, nil, err
		}
	}
	if len(dirs) == 0 {
		past, err := pastruns.List()
		if err != nil {
			return nil, nil, err
		}
		found = append(table.Each(past, func(dir string) record.Folder { return record.Folder(dir) }), pool.RunsIn("runs")...)
	}
	for _, f := range found {
		path, err := filepath.Abs(string(f))
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil {
			return nil, nil, err
		}
		if slices.Contains(folders, record.Folder(path)) {
			continue
		}
		if run, err := f.Run(); err != nil {
			skip(err)
		} else {
			folders, runs = append(folders, record.Folder(path)), append(runs, run)
		}
	}
	if len(runs) == 0 {
		return nil, nil, hint.With(hint.Usagef("there are no past runs to search"), "make one with lab run, or name a run folder after the text")
	}
	return folders, runs, nil
}
