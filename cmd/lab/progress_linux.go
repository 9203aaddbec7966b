package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"lab/internal/plain"
	"lab/lab"
)

// progress writes a line for each finished trial and, on a terminal, keeps a
// status line with an estimate under them. It is also the run's log.
type progress struct {
	mu       sync.Mutex
	w        io.Writer
	terminal *os.File
	timer    *time.Timer

	current  lab.Progress
	since    time.Time // when the current trial began
	first    time.Time // when this process began its first
	last     time.Time // and ended its latest
	finished int
	midLine  bool
}

func newProgress(w io.Writer) *progress {
	p := &progress{w: w}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		p.terminal = f
	}
	return p
}

func (p *progress) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.print(string(text))
	return len(text), nil
}

func (p *progress) print(text string) {
	p.erase()
	fmt.Fprint(p.w, plain.Text(text))
	p.midLine = !strings.HasSuffix(text, "\n")
	p.draw()
}

func (p *progress) update(now lab.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := now.Finished
	if t == nil {
		p.current, p.since = now, time.Now()
		if p.first.IsZero() {
			p.first = p.since
		}
		p.erase()
		p.draw()
		return
	}
	p.finished, p.last, p.current.Done = p.finished+1, time.Now(), now.Done
	if p.current.Key == t.Key {
		p.since = time.Time{}
	}
	line := fmt.Sprintf("[%*d/%d] %s on %s: %s", len(fmt.Sprint(now.Total)), now.Done, now.Total, t.Agent, t.Task, t.Outcome)
	if t.WallSeconds != nil {
		line += fmt.Sprintf(" in %.1f s", *t.WallSeconds)
	}
	if t.Reason != "" {
		line += " (" + plain.Line(t.Reason, 160) + ")"
	}
	p.print(line + "\n")
}

func (p *progress) erase() {
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}

func (p *progress) draw() {
	if p.terminal == nil || p.since.IsZero() || p.midLine {
		return
	}
	c := p.current
	status := fmt.Sprintf("%d of %d done · %s on %s, %s", c.Done, c.Total, c.Key.Agent, c.Key.Task, roughly(time.Since(p.since)))
	if p.finished > 0 && p.last.After(p.first) {
		each := p.last.Sub(p.first) / time.Duration(p.finished)
		left := each*time.Duration(c.Total-c.Done) - min(time.Since(p.last), each)
		status += " · about " + roughly(left) + " left"
	}
	width, _, err := term.GetSize(int(p.terminal.Fd()))
	if err != nil || width < 2 {
		width = 80
	}
	fmt.Fprint(p.w, plain.Line(status, width-1))
	p.timer = time.AfterFunc(time.Second, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.erase()
		p.draw()
	})
}

// stop takes the status line away.
func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	p.since = time.Time{}
}

func roughly(d time.Duration) string {
	minutes := int(d.Round(time.Minute).Minutes())
	switch {
	case d < 100*time.Second:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case minutes < 100:
		return fmt.Sprintf("%d min", minutes)
	}
	return fmt.Sprintf("%d h %d min", minutes/60, minutes%60)
}
