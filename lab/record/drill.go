package record

// Drill describes one drill of a run. The run has a task of the same name.
type Drill struct {
	Name    string `json:"name"`
	About   string `json:"about"`
	Limit   string `json:"limit"`            // when an agent counts as hanging, in words
	Control bool   `json:"control,omitzero"` // nothing goes wrong in it
}
