package exchange

import (
	"cmp"
	"slices"
	"strings"

	"lab/netwatch/event"
	"lab/netwatch/internal/wire"
)

// recentThreads is how many threads a request is compared with.
const recentThreads = 200

// thread is one conversation: the main one, a subagent's, or a side request.
type thread struct {
	outline
	first, last int // exchanges
	answered    bool

	seen       map[digest]int    // how often each message has stood in one request
	replies    map[digest]bool   // the model's own messages, and the results that they call for
	awaited    *event.Message    // the latest reply, until the agent sends it back
	renamed    map[string]string // the model's id of each call, by the agent's
	unanswered []string          // the ids of the latest calls
	raw        string            // the latest prompt and reply, if the agent renders its own
	steps      []step            // its exchanges that had a whole reply
}

// step is one exchange of a thread.
type step struct {
	exchange int
	sequel   digest // what its request had after the reply before
	reply    digest
}

// sequelOf gives the index of a request's last reply, or -1, and what tells this request
// from another that goes on from there: the results of its calls, or else the next message.
func sequelOf(messages []event.Message) (lastReply int, sequel digest) {
	var results []string
	lastReply = len(messages) - 1
	for ; lastReply >= 0 && messages[lastReply].Role != "assistant"; lastReply-- {
		if m := messages[lastReply]; m.Role == "tool" {
			results = append(results, m.Text)
		}
	}
	if results == nil && lastReply+1 < len(messages) {
		results = []string{messages[lastReply+1].Text}
	}
	return lastReply, hash(results...)
}

// fork gives the step at which a request leaves the thread, which went on from there in another way, or -1.
// A request that is sent again, or that only drops the latest reply, leaves nothing.
func (th *thread) fork(request wire.Request, ids []digest) int {
	lastReply, sequel := sequelOf(request.Messages)
	for i, s := range slices.Backward(th.steps) {
		if lastReply >= 0 && s.reply == ids[lastReply] {
			if i+1 < len(th.steps) && th.steps[i+1].sequel != sequel {
				return i
			}
			break
		}
	}
	return -1
}

// inherit takes the part of a request's history that another thread has had, so that it is not told twice.
func (th *thread) inherit(from *thread, request wire.Request, ids []digest) {
	lastReply, _ := sequelOf(request.Messages)
	for _, id := range ids[:lastReply+1] {
		if from.seen[id] > 0 || from.replies[id] {
			th.seen[id]++
		}
		if from.replies[id] {
			th.replies[id] = true
		}
	}
}

// outline is what tells conversations apart.
type outline struct {
	tools     digest
	usesTools bool   // tools are offered, and not just as the form of an answer
	system    string // the system prompt's two ends
	weight    int    // its length
	opening   digest // the messages before the model's first
	resumed   bool   // the model has spoken before
}

func outlineOf(request wire.Request) outline {
	o := outline{usesTools: len(request.Tools) > 0 && request.MustCall == nil}
	var system, opening []string
	names := slices.Sorted(slices.Values(request.ToolNames()))
	for _, m := range request.Messages {
		if o.resumed = m.Role == "assistant"; o.resumed {
			break
		} else if m.Role == "system" || request.Raw {
			system = append(system, m.Text)
		} else {
			opening = append(opening, m.Text)
		}
	}
	o.tools, o.opening, o.system = hash(names...), hash(opening...), strings.Join(system, "\n")
	const end = 2000
	if o.weight = len(o.system); o.weight > 2*end {
		o.system = o.system[:end] + o.system[o.weight-end:]
	}
	o.system = strings.Clone(o.system)
	return o
}

// alike tells whether two requests have the same tools and, but for such things as a clock, the same system prompt.
func (o outline) alike(other outline) bool {
	a, b := o.system, other.system
	prefix := commonPrefix(a, b)
	return o.tools == other.tools && 2*(prefix+commonSuffix(a[prefix:], b[prefix:])) >= min(len(a), len(b)) && (a == "") == (b == "")
}

// threadOf finds the thread that a request continues, or starts one. It also gives the exchange that the request follows, or -1.
func (t *transcriber) threadOf(exchange int, request wire.Request) (th *thread, follows int) {
	o := outlineOf(request)
	ids := make([]digest, len(request.Messages))
	for i, m := range request.Messages {
		ids[i] = identity(m)
	}
	var best *thread
	bestScore := 0
	for _, th := range t.threads[max(len(t.threads)-recentThreads, 0):] {
		if score := th.score(o, request, ids); score > 0 && score >= bestScore {
			best, bestScore = th, score
		}
	}
	if best != nil && best.fork(request, ids) < 0 && !best.foreign(o) {
		follows, best.last = best.last, exchange
		return best, follows
	}
	th, follows = &thread{outline: o, first: exchange, last: exchange, seen: map[digest]int{}, replies: map[digest]bool{}, renamed: map[string]string{}}, -1
	t.threads = append(t.threads, th)
	if best != nil && t.size <= maxTranscript {
		th.inherit(best, request, ids)
		t.size += 2 * len(digest{}) * len(th.seen)
	}
	if best != nil && !best.foreign(o) {
		at := best.fork(request, ids)
		th.steps, follows = slices.Clip(best.steps[:at+1]), best.steps[at].exchange
	}
	return th, follows
}

// foreign reports whether a request has another system prompt and other tools. It then only quotes the thread.
func (th *thread) foreign(o outline) bool {
	sameTools := o
	sameTools.tools = th.tools
	return o.tools != th.tools && !th.alike(sameTools)
}

// untangle settles which branch carries a conversation on, where it forked: the one that lasts the longest.
// It gives the threads in the order of their start, and the thread of each exchange.
func (t *transcriber) untangle() (threads, of []*thread) {
	end, heir := make([]int, len(t.of)), make([]int, len(t.of))
	for i, before := range slices.Backward(t.follows) {
		end[i] = max(end[i], i)
		if before >= 0 && end[i] > end[before] {
			end[before], heir[before] = end[i], i
		}
	}
	of = make([]*thread, len(t.of))
	for i, before := range t.follows {
		if before >= 0 && heir[before] == i {
			of[i] = of[before]
		} else {
			of[i] = &thread{outline: t.of[i].outline, first: i}
			threads = append(threads, of[i])
		}
		of[i].last = i
	}
	return threads, of
}

// score is how much of a request a thread has had, or 0 if the request cannot be its next.
func (th *thread) score(o outline, request wire.Request, ids []digest) int {
	if request.Raw || th.raw != "" {
		if !request.Raw || !th.alike(o) {
			return 0
		}
		return 1 + commonPrefix(th.raw, request.Messages[0].Text)
	}
	shared, quotes := 1, false
	for _, id := range ids {
		if th.seen[id] > 0 || th.replies[id] {
			shared++
		}
		quotes = quotes || th.replies[id]
	}
	// A request for a title or a summary may quote the conversation too, but offers no tools.
	continues := quotes && th.usesTools == o.usesTools && (o.usesTools || o.system == "" || th.alike(o))
	repeats := th.opening == o.opening && th.alike(o) && (o.resumed || !th.answered)
	if !continues && !repeats {
		return 0
	}
	if th.foreign(o) {
		return 1 // any thread of its own kind comes first
	}
	return 1 + shared
}

// number gives the main conversation 0, and the other threads their order. The main
// one is the first that offers tools; if none does, the one with the longest system prompt.
func number(threads []*thread) map[*thread]int {
	if len(threads) == 0 {
		return nil
	}
	main := slices.MaxFunc(threads, func(a, b *thread) int { return cmp.Compare(a.weight, b.weight) })
	for _, th := range slices.Backward(threads) {
		// A bare request with tools, before one with a system prompt, only tests whether the model can call them.
		if th.usesTools && (th.weight > 0 || !main.usesTools || main.weight == 0) {
			main = th
		}
	}
	// After compaction it starts afresh. A subagent can look the same, but the main conversation outlasts it.
	numbers, next, end := map[*thread]int{}, 1, -1
	for _, th := range threads {
		if th == main || (th.alike(main.outline) && th.first > end && (th.last < main.first || th.first > main.last)) {
			numbers[th], end = 0, th.last
		} else {
			numbers[th] = next
			next++
		}
	}
	return numbers
}
