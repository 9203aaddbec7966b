package exchange

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"lab/netwatch/event"
	"lab/netwatch/internal/wire"
)

// A transcript is held in memory, so it is bounded. The bodies have what it leaves out.
const (
	maxTranscript = 64 << 20 // bytes
	messageCost   = 400      // bytes of bookkeeping for a message or a call
)

// transcriber rebuilds conversations from requests, each of which repeats its conversation so far.
type transcriber struct {
	threads  []*thread
	of       []*thread // by exchange
	follows  []int     // by exchange: the one before it in its conversation, or -1
	messages []event.Message
	size     int
}

type digest [16]byte

func hash(parts ...string) digest {
	h := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprint(h, len(part), ":", part)
	}
	return digest(h.Sum(nil))
}

// identity stays the same when an agent later drops a message's reasoning or shortens a tool's result.
func identity(m event.Message) digest {
	switch {
	case m.CallID != "":
		return hash("result", m.CallID)
	case len(m.Calls) > 0 && m.Calls[0].ID != "":
		return hash("call", m.Calls[0].ID)
	case len(m.Calls) > 0:
		return hash("call", m.Calls[0].Name, strings.Join(strings.Fields(m.Calls[0].Arguments), ""))
	}
	return hash(m.Role, strings.TrimSpace(m.Text))
}

// add takes in an exchange. If its reply is not whole, the agent is not expected to send it back.
func (t *transcriber) add(exchange int, request wire.Request, reply event.Message, whole bool) {
	th, follows := t.threadOf(exchange, request)
	t.of = append(t.of, th)
	t.follows = append(t.follows, follows)
	if t.size > maxTranscript {
		return
	}
	if request.Raw {
		t.addRaw(th, exchange, request.Messages[0].Text, reply.Text)
	} else {
		t.addNew(th, exchange, request.Messages)
	}
	if reply.Text != "" || reply.Reasoning != "" || len(reply.Calls) > 0 {
		th.replies[identity(reply)] = true
		th.awaited = t.emit(th, exchange, reply)
		for _, c := range reply.Calls {
			th.replies[hash("result", c.ID)] = true
		}
	}
	th.answered = th.answered || whole
	if whole && !request.Raw {
		_, sequel := sequelOf(request.Messages)
		th.steps = append(th.steps, step{exchange, sequel, identity(reply)})
	}
}

// addNew emits the messages of a request that its thread has not had yet.
func (t *transcriber) addNew(th *thread, exchange int, messages []event.Message) {
	var fresh []event.Message
	times := map[digest]int{}
	for _, m := range messages {
		id := identity(m)
		if times[id]++; times[id] > th.seen[id] {
			th.seen[id] = times[id]
			fresh = append(fresh, m)
		}
	}
	// The last new assistant message is the model's latest reply sent back, however the agent has reworded it.
	for i, m := range slices.Backward(fresh) {
		if m.Role == "assistant" && th.awaited != nil {
			for j, c := range m.Calls[:min(len(m.Calls), len(th.awaited.Calls))] {
				th.renamed[strings.Clone(c.ID)] = th.awaited.Calls[j].ID
			}
			fresh = slices.Delete(fresh, i, i+1)
			break
		}
	}
	if len(fresh) > 0 {
		th.awaited = nil
	}
	for _, m := range fresh {
		t.emit(th, exchange, m)
	}
}

// addRaw emits what a prompt that the agent rendered itself adds to the one before.
func (t *transcriber) addRaw(th *thread, exchange int, prompt, reply string) {
	shared := commonPrefix(th.raw, prompt)
	if shared < len(th.raw) {
		shared = strings.LastIndexByte(prompt[:shared], '\n') + 1
	}
	if shared < len(prompt) {
		t.emit(th, exchange, event.Message{Role: "user", Text: prompt[shared:]})
	}
	t.size += len(prompt) + len(reply) - len(th.raw)
	th.raw = prompt + reply
}

// emit copies a message, lest it keep its whole request in memory, and ties results to calls.
func (t *transcriber) emit(th *thread, exchange int, m event.Message) *event.Message {
	if t.size > maxTranscript {
		return nil
	}
	m.Exchange, m.Text, m.Reasoning, m.Calls = exchange, strings.Clone(m.Text), strings.Clone(m.Reasoning), slices.Clone(m.Calls)
	t.size += messageCost + len(m.Text) + len(m.Reasoning) + len(m.CallID)
	if len(m.Calls) > 0 {
		th.unanswered = nil
	}
	for i, c := range m.Calls {
		id := cmp.Or(c.ID, fmt.Sprintf("lab-%d-%d", len(t.messages), i))
		m.Calls[i] = event.ToolCall{ID: strings.Clone(id), Name: strings.Clone(c.Name), Arguments: strings.Clone(c.Arguments)}
		th.unanswered = append(th.unanswered, m.Calls[i].ID)
		t.size += messageCost + len(id) + len(c.Name) + len(c.Arguments)
	}
	switch {
	case m.CallID != "":
		m.CallID = strings.Clone(cmp.Or(th.renamed[m.CallID], m.CallID))
	case m.Role == "tool" && len(th.unanswered) > 0: // where calls have no ids, results come in their order
		m.CallID, th.unanswered = th.unanswered[0], th.unanswered[1:]
	}
	if t.size > maxTranscript {
		m = event.Message{Exchange: exchange, Role: "system", Text: fmt.Sprintf("[lab: the transcript stops here, at %d MiB; the stored requests have the rest]", maxTranscript>>20)}
	}
	t.messages = append(t.messages, m)
	return &m
}

// finish gives the transcript, and the thread of each exchange.
func (t *transcriber) finish() (messages []event.Message, threads []int) {
	all, of := t.untangle()
	numbers := number(all)
	for _, th := range of {
		threads = append(threads, numbers[th])
	}
	for i := range t.messages {
		t.messages[i].Thread = threads[t.messages[i].Exchange]
	}
	return t.messages, threads
}

func commonPrefix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

func commonSuffix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}

// excerpt copies s[from:to], as far as s reaches, and marks what it leaves out.
func excerpt(s string, from, to int) string {
	part := strings.Clone(strings.ToValidUTF8(s[max(from, 0):min(to, len(s))], ""))
	if from > 0 {
		part = "…" + part
	}
	if to < len(s) {
		part += "…"
	}
	return part
}

func clip(s string, bytes int) string { return excerpt(s, 0, bytes) }
