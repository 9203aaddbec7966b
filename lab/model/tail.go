package model

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"lab/internal/plain"
)

// tail keeps the end of the server's log.
type tail struct {
	mu   sync.Mutex
	text []byte
}

const tailBytes = 16 << 10

func (t *tail) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.text = append(t.text, b...); len(t.text) > 2*tailBytes {
		t.text = append(t.text[:0], t.text[len(t.text)-tailBytes:]...)
	}
	return len(b), nil
}

var complaint = regexp.MustCompile(`(?i)^\S+ E |^error|ASSERT|what\(\)`)

// complaints returns the log's last errors, or else its last lines.
func (t *tail) complaints() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := strings.Split(strings.TrimSpace(string(t.text)), "\n")
	if errs := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !complaint.MatchString(line) }); len(errs) > 0 {
		lines = errs
	}
	lines = lines[max(0, len(lines)-8):]
	for i, line := range lines {
		lines[i] = "  " + plain.Line(line, 240)
	}
	return strings.Join(lines, "\n")
}
