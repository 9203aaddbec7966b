package record

import "lab/netwatch/event"

// FollowUp says how much of the server's cache a task's later prompt reused. Its counts
// are those of the main conversation's requests on either side of the start of its turn.
type FollowUp struct {
	Turn         int    `json:"turn"`                   // 1 for the task's second prompt
	BeforeTokens *int64 `json:"before_tokens,omitzero"` // the prompt of the last request before the turn
	PromptTokens *int64 `json:"prompt_tokens,omitzero"` // the prompt of the turn's first request
	CachedTokens *int64 `json:"cached_tokens,omitzero"` // the part of that prompt that came from the cache
}

// FollowUpsOf finds the follow-ups that the model answered in a trial.
func FollowUpsOf(exchanges []event.Exchange) []FollowUp {
	var followUps []FollowUp
	var last event.Exchange
	for _, x := range exchanges {
		if x.Side || x.Role != "" || x.Error != "" || x.Status == 0 {
			continue
		}
		if x.Turn > last.Turn {
			followUps = append(followUps, FollowUp{Turn: x.Turn, BeforeTokens: last.PromptTokens, PromptTokens: x.PromptTokens, CachedTokens: x.CachedTokens})
		}
		last = x
	}
	return followUps
}
