package meter

import (
	"cmp"
	"errors"
	"fmt"
)

// What one route of one trial may use. Real agents stay far below each.
const (
	maxRequest       = 32 << 20 // bytes, uncompressed
	maxReply         = 64 << 20
	maxHeld          = 128 << 20 // bytes of all open requests and their replies
	maxStored        = 1 << 30   // bytes of all requests and replies
	maxDecompressing = 4
	maxOpen          = 256
	maxExchanges     = 10_000
	maxOtherRoutes   = 50
)

// use is how much of the limits a meter has used.
type use struct {
	open         int
	held, stored int64
	exceeded     string // the first limit that was met
}

// exceed needs m.mu.
func (m *Meter) exceed(format string, limit int) error {
	err := fmt.Errorf(format, limit)
	m.use.exceeded = cmp.Or(m.use.exceeded, err.Error())
	return err
}

func (m *Meter) tooLarge(what string, limit int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.exceed(what+" of more than %d MiB", limit>>20)
}

// admit counts a call in; finish must follow.
func (m *Meter) admit(c *call) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.closing.Err() != nil:
		return errors.New("the trial is over")
	case m.use.open >= maxOpen:
		return m.exceed("more than %d model requests at once", maxOpen)
	case c.API != nil && len(m.calls) >= maxExchanges:
		return m.exceed("more than %d model requests", maxExchanges)
	}
	c.Seen.Turn = m.turn
	m.use.open++
	m.open.Add(1)
	if c.API != nil {
		m.calls = append(m.calls, c.Call)
	}
	return nil
}

// charge accounts for bytes that a call is about to keep.
func (m *Meter) charge(c *call, n int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.use.held+int64(n) > maxHeld:
		return m.exceed("more than %d MiB of model requests at once", maxHeld>>20)
	case m.use.stored+int64(n) > maxStored:
		return m.exceed("more than %d MiB of model requests and replies", maxStored>>20)
	}
	c.held += int64(n)
	m.use.held += int64(n)
	m.use.stored += int64(n)
	return nil
}

func (m *Meter) release(c *call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.use.open--
	m.use.held -= c.held
}
