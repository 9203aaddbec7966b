package record

// Check is what a check of agents was asked to do.
type Check struct {
	Full        bool    `json:"full,omitzero"`         // each agent holds ten turns, and edits a file with its own tool
	WaitSeconds float64 `json:"wait_seconds,omitzero"` // how long the headers of the first reply were kept back
}
