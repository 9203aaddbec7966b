package record

// Model is a model and the server that ran it. Only Name is known until it has been loaded.
type Model struct {
	Name      string `json:"name"`
	Source    string `json:"source,omitempty"`
	Loaded    string `json:"loaded,omitempty"` // what the server says it has loaded
	Digest    string `json:"digest,omitempty"`
	Rehearsal bool   `json:"rehearsal,omitempty"`
	Context   int    `json:"context,omitempty"` // tokens for each conversation; 0 if unknown

	Server   string   `json:"server,omitempty"` // its kind, such as llama-server or ollama
	Attached bool     `json:"attached,omitempty"`
	Build    string   `json:"build,omitempty"`
	Flags    []string `json:"flags,omitempty"`
	Template string   `json:"template,omitempty"`
	Backend  string   `json:"backend,omitempty"` // CPU, or the GPUs by name

	PromptPerSecond *float64 `json:"prompt_per_second,omitempty"`
	OutputPerSecond *float64 `json:"output_per_second,omitempty"`
	ColdCache       bool     `json:"cold_cache"` // the reset between trials was proved to work
	Warnings        []string `json:"warnings,omitempty"`
}

// Price is what a million tokens cost. Cached and CacheWrite are as Input unless given.
type Price struct {
	Input      float64  `json:"input"`
	Cached     *float64 `json:"cached,omitempty"`
	CacheWrite *float64 `json:"cache_write,omitempty"`
	Output     float64  `json:"output"`
}
