package event

// Message is one turn of a conversation, in the same form for every agent and
// API. A transcript holds each message once, however often it was sent.
type Message struct {
	Thread    int        `json:"thread,omitempty"` // 0 is the main conversation; others are side requests and subagents
	Exchange  int        `json:"exchange"`         // the exchange that first carried it, in its request or as its reply
	Role      string     `json:"role"`             // system, user, assistant or tool
	Text      string     `json:"text,omitempty"`
	Reasoning string     `json:"reasoning,omitempty"`
	Calls     []ToolCall `json:"calls,omitempty"`

	// For a tool's result:
	CallID string `json:"call_id,omitempty"`
	Failed *bool  `json:"failed,omitempty"` // nil where the wire does not tell
}

// ToolCall is the model's request to use a tool.
type ToolCall struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"` // as the model wrote them, usually a JSON object
}
