package plain

import (
	"strings"
	"sync"
)

// Tail keeps the end of a program's output, which is where its error is. It is safe for concurrent use.
type Tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	const keep = 4 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	t.data = t.data[max(len(t.data)-keep, 0):]
	return len(p), nil
}

// Lines returns the last n lines, as [Text].
func (t *Tail) Lines(n int) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := strings.Split(strings.TrimSpace(Text(string(t.data))), "\n")
	return strings.Join(lines[max(len(lines)-n, 0):], "\n")
}
