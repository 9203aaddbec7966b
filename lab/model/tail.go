package model

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"lab/internal/plain"
)

// tail reads the server's log. It keeps what the server said while it loaded the model, and the log's end.
type tail struct {
	mu       sync.Mutex
	text     []byte
	line     []byte // the start of a line that has not ended yet
	load     loadLog
	finished chan struct{} // closed when load is whole
}

const (
	tailBytes = 16 << 10
	// logDelay bounds the wait for the log of a server that answers already. Its flags may have silenced it.
	logDelay = 3 * time.Second
)

func newTail() *tail { return &tail{finished: make(chan struct{})} }

func (t *tail) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, b...)
	if len(t.text) > 2*tailBytes {
		t.text = append(t.text[:0], t.text[len(t.text)-tailBytes:]...)
	}
	for piece := range bytes.Lines(b) {
		if t.load.finished {
			break
		}
		if len(t.line) < tailBytes {
			t.line = append(t.line, piece...)
		}
		if !bytes.HasSuffix(piece, []byte("\n")) {
			break
		}
		t.load.read(strings.TrimSpace(string(t.line)))
		t.line = t.line[:0]
		if t.load.finished {
			close(t.finished)
		}
	}
	return len(b), nil
}

// awaitLoad returns the log of a server that has loaded its model.
func (t *tail) awaitLoad() loadLog {
	select {
	case <-t.finished:
	case <-time.After(logDelay):
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.load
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
