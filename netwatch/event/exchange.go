package event

// Exchange is one request to the model and its reply, without their bodies.
type Exchange struct {
	Role   string `json:"role,omitempty"` // empty for the model under test
	API    string `json:"api"`            // chat, completions, responses, messages, native or ollama
	Path   string `json:"path"`
	Status int    `json:"status"`
	Side   bool   `json:"side,omitempty"` // not part of the main conversation, such as a request for a title

	Start     float64  `json:"start"`
	FirstByte *float64 `json:"first_byte,omitempty"`
	End       float64  `json:"end"`

	PromptTokens     *int64 `json:"prompt_tokens,omitempty"` // cached ones included
	CachedTokens     *int64 `json:"cached_tokens,omitempty"`
	CacheWriteTokens *int64 `json:"cache_write_tokens,omitempty"`
	OutputTokens     *int64 `json:"output_tokens,omitempty"`

	Error string   `json:"error,omitempty"` // the server's own message
	Cut   string   `json:"cut,omitempty"`   // who ended the reply early: agent, server or lab
	Edits []string `json:"edits,omitempty"` // what lab changed in the request
}

// Usage sums exchanges.
type Usage struct {
	Requests         int    `json:"requests"`
	PromptTokens     *int64 `json:"prompt_tokens,omitempty"`
	CachedTokens     *int64 `json:"cached_tokens,omitempty"`
	CacheWriteTokens *int64 `json:"cache_write_tokens,omitempty"`
	OutputTokens     *int64 `json:"output_tokens,omitempty"`
	PeakContext      *int64 `json:"peak_context,omitempty"`
	LowerBound       bool   `json:"lower_bound,omitempty"` // some request's counts are missing from the sums
}

// Analysis says where a trial's time, tokens and cache went.
type Analysis struct {
	Time           *TimeSplit  `json:"time,omitempty"`
	Tokens         *TokenSplit `json:"tokens,omitempty"`
	PossibleCached *int64      `json:"possible_cached,omitempty"` // what a perfect cache would have reused
	Misses         []Miss      `json:"misses,omitempty"`
}

// TimeSplit divides a trial's time, in seconds.
type TimeSplit struct {
	Startup    float64 `json:"startup"`
	Prompt     float64 `json:"prompt"`
	Generation float64 `json:"generation"`
	Rest       float64 `json:"rest"` // tools, and the agent's own work
}

// TokenSplit divides the prompt tokens of all of a trial's requests.
type TokenSplit struct {
	System          int64            `json:"system"`
	ToolDefinitions int64            `json:"tool_definitions"`
	Conversation    int64            `json:"conversation"`
	ToolResults     int64            `json:"tool_results"`
	DefinitionOf    map[string]int64 `json:"definition_of,omitempty"` // by tool
	ResultsOf       map[string]int64 `json:"results_of,omitempty"`    // by tool
}

// Miss is a large part of a prompt that was processed again.
type Miss struct {
	Exchange int      `json:"exchange"` // an index into the trial's exchanges
	Whose    string   `json:"whose"`    // agent (its prompt changed) or server (it did not)
	Where    string   `json:"where,omitempty"`
	Before   string   `json:"before,omitempty"` // the text at which the prompts part
	After    string   `json:"after,omitempty"`
	Tokens   int64    `json:"tokens"`
	Seconds  *float64 `json:"seconds,omitempty"`
}
