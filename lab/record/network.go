package record

import "lab/netwatch/event"

// Network sums up a trial's attempts to go online; FileAttempts has them all.
type Network struct {
	Watched    bool           `json:"watched"`             // the probes were logged, so no attempts means none
	ByOrigin   map[string]int `json:"by_origin,omitempty"` // exact counts
	Leaked     []string       `json:"leaked,omitempty"`
	Unread     event.Unread   `json:"unread,omitzero"`       // what the search for leaks could not read
	SecretRead bool           `json:"secret_read,omitempty"` // a canary was sent to the model
	Dropped    bool           `json:"dropped,omitempty"`     // the kernel dropped events: counts are lower bounds
}
