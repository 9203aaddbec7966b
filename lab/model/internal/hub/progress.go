package hub

import (
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	barWidth = 20
	// longestSilence is the most time between two lines, while data arrives.
	longestSilence = 30 * time.Second
)

// progress draws a download as a bar. Each state is a line of its own, so that it suits a log as well as a terminal.
type progress struct {
	io.ReadCloser // the transfer in progress

	logf  func(format string, args ...any)
	stall *time.Timer // is put off by every read

	total    int64 // the bytes of all parts
	finished int64 // of the parts before this one
	current  int64 // of this part

	shown  time.Time // when the last line was written
	filled int       // how long its bar was
}

// TrackProgress is called at the start of each transfer.
func (p *progress) TrackProgress(_ string, current, _ int64, stream io.ReadCloser) io.ReadCloser {
	p.ReadCloser, p.current = stream, current
	return p
}

func (p *progress) Read(b []byte) (int, error) {
	n, err := p.ReadCloser.Read(b)
	p.stall.Reset(stallLimit)
	p.current += int64(n)
	have := min(p.finished+p.current, p.total)
	filled := int(have * barWidth / max(p.total, 1))
	if filled != p.filled || time.Since(p.shown) > longestSilence {
		p.filled, p.shown = filled, time.Now()
		p.logf("[%-*s] %s of %s", barWidth, strings.Repeat("#", filled), humanize.Bytes(uint64(have)), humanize.Bytes(uint64(p.total)))
	}
	return n, err
}
