package sections

import (
	"fmt"

	"lab/reports/internal/pool"
	"lab/reports/internal/stats"
	"lab/reports/internal/table"
)

// followUps shows how much of the cache each later prompt of a task reused.
func (r report) followUps() table.Section {
	s := table.Section{ID: "follow-ups", Title: "Cache reuse at follow-up prompts", Where: table.FilesOnly,
		Table: r.byRow("Task", ">Prompt", ">Reused", ">Tokens processed")}
	for _, row := range r.rows {
		for _, task := range r.Tasks {
			if task.FollowUps == nil || len(row.ByTask[task.Name]) == 0 {
				continue
			}
			for turn := 1; turn <= len(*task.FollowUps); turn++ {
				reused, processed := followUpCells(row.ByTask[task.Name], turn)
				s.Table.Add(r.lead(row, table.Text(task.Name), table.Int(turn+1), reused, processed)...)
			}
		}
	}
	if len(s.Table.Rows) > 0 {
		s.Notes = []string{
			"The cache is not emptied between the prompts of a task. Reused is the share of the conversation before a prompt that the server " +
				"took from its cache in the first request for that prompt. Tokens processed is the rest of that request. Both are medians over the repeats.",
			fmt.Sprintf("A figure is %s if no trial reached that prompt, or if the server gave no counts.", table.Dash),
		}
	}
	if len(s.Table.Rows) <= 2*terminalLines {
		s.Where = table.Everywhere
	}
	return s
}

func followUpCells(trials []*pool.Trial, turn int) (reused, processed table.Cell) {
	var shares, tokens []float64
	for _, t := range trials {
		for _, f := range t.FollowUps {
			if f.Turn != turn || f.BeforeTokens == nil || f.PromptTokens == nil || f.CachedTokens == nil || *f.BeforeTokens == 0 {
				continue
			}
			// The cache also holds the model's last reply, so more than the last prompt can be reused.
			shares = append(shares, min(float64(*f.CachedTokens)/float64(*f.BeforeTokens), 1))
			tokens = append(tokens, float64(*f.PromptTokens-*f.CachedTokens))
		}
	}
	cell := func(values []float64, format func(float64) string) table.Cell {
		if len(values) == 0 {
			return behind(table.Number(nil, format), trials)
		}
		return behind(table.Number(new(stats.Median(values)), format), trials)
	}
	return cell(shares, table.Percent), cell(tokens, table.Count)
}
