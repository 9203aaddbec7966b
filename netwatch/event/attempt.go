// Package event is what a trial's network saw, as plain data: attempts to go
// online, exchanges with the model, and the conversation rebuilt from them.
//
// Times are seconds since the agent's start. A nil number is unknown.
package event

// Attempt is one try to go online, or several that differ at most in their
// time and headers, which are then the first one's.
type Attempt struct {
	At       float64 `json:"at"`
	Count    int     `json:"count"`
	Protocol string  `json:"protocol"` // dns, http, https, tls, tcp, udp, icmp, or ip for any other
	Host     string  `json:"host,omitempty"`
	Address  string  `json:"address,omitempty"` // only if the agent chose it; a look-up's answer is lab's own
	Port     int     `json:"port,omitempty"`

	Method   string              `json:"method,omitempty"` // for dns, the record type
	URL      string              `json:"url,omitempty"`
	Header   map[string][]string `json:"header,omitempty"`
	Body     []byte              `json:"body,omitempty"`      // decompressed, and cut at a cap
	BodySize int64               `json:"body_size,omitempty"` // before the cut

	Processes []Process `json:"processes,omitempty"` // the sender, then its parents; empty if unknown
	Origin    string    `json:"origin"`              // agent, task or unknown
	Purpose   string    `json:"purpose"`
	Leaked    []string  `json:"leaked,omitempty"` // of secret, prompt and code

	// Folded marks a count of attempts whose details were not kept, in a flood.
	// If it has neither Host nor Address, their destinations are unknown.
	Folded bool `json:"folded,omitempty"`
}

// The values of Attempt.Origin.
const (
	OriginAgent   = "agent"
	OriginTask    = "task"
	OriginUnknown = "unknown"
)

// Process is one process in the jail.
type Process struct {
	Name    string   `json:"name"`
	Command []string `json:"command,omitempty"`
}
