package record

// DataSet says how a run's tasks were chosen, if they are not all that were found.
type DataSet struct {
	Found   int           `json:"found"`           // how many tasks the run's names stood for
	Sample  int           `json:"sample,omitzero"` // how many were to be drawn; 0 if all were wanted
	Seed    uint64        `json:"seed,omitzero"`   // of the sample
	LeftOut []LeftOutTask `json:"left_out,omitzero"`
}

// LeftOutTask is a task of a data set that lab could not load or prepare.
type LeftOutTask struct {
	Name   string `json:"name"`
	Source string `json:"source"` // its folder
	Reason string `json:"reason"`
}
