package owner

import (
	"time"

	"lab/netwatch/event"
)

// Process is one process of the jail.
type Process struct {
	event.Process
	PID     int       // as the controller sees it
	Started time.Time // up to 10 ms early
}

// Lineage is a process and then its parents, without the jail's init. It is empty if unknown.
type Lineage []Process
