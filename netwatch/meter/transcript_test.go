package meter_test

import (
	"fmt"
	"strings"
	"testing"

	"lab/netwatch/meter"
)

func calling(id string) obj {
	return obj{"role": "assistant", "tool_calls": list{obj{"id": id, "function": obj{"name": "bash", "arguments": "{}"}}}}
}

func resultOf(id, output string) obj {
	return obj{"role": "tool", "tool_call_id": id, "content": output}
}

func TestTranscript(t *testing.T) {
	type exchange struct {
		tools    bool
		messages list
		reply    obj
	}
	sys, task, done := say("system", "S"), say("user", "task"), say("assistant", "done")
	for name, c := range map[string]struct {
		exchanges []exchange
		want      string // thread/exchange, then the text or the call's id
	}{
		"a title request comes first": {[]exchange{
			{false, list{say("system", "Name it, at length"), task}, say("assistant", "title")},
			{true, list{sys, task}, calling("a")},
			{true, list{sys, task, calling("a"), resultOf("a", "out")}, done},
		}, "1/0 Name it, at length|1/0 task|1/0 title|0/1 S|0/1 task|0/1 a()|0/2 a=out|0/2 done"},
		"a test of the model comes first": {[]exchange{
			{true, list{say("user", "ping")}, calling("p")},
			{true, list{sys, task}, done},
		}, "1/0 ping|1/0 p()|0/1 S|0/1 task|0/1 done"},
		"ids are rewritten and results pruned": {[]exchange{
			{true, list{sys, task}, calling("call-1")},
			{true, list{sys, task, calling("call1"), resultOf("call1", "out")}, calling("call-2")},
			{true, list{sys, task, calling("call1"), resultOf("call1", "[cleared]"), calling("call2"), resultOf("call2", "out")}, done},
		}, "0/0 S|0/0 task|0/0 call-1()|0/1 call-1=out|0/1 call-2()|0/2 call-2=out|0/2 done"},
		"calls have no ids": {[]exchange{
			{true, list{task}, calling("")},
			{true, list{task, calling(""), resultOf("", "out")}, calling("")},
			{true, list{task, calling(""), resultOf("", "out"), calling(""), resultOf("", "out")}, done},
		}, "0/0 task|0/0 lab-1-0()|0/1 lab-1-0=out|0/1 lab-3-0()|0/2 lab-3-0=out|0/2 done"},
		"a note moves to the end": {[]exchange{
			{true, list{sys, task, say("user", "note")}, calling("a")},
			{true, list{sys, task, calling("a"), resultOf("a", "out"), say("user", "note")}, done},
		}, "0/0 S|0/0 task|0/0 note|0/0 a()|0/1 a=out|0/1 done"},
		"subagents look like their lead": {[]exchange{
			{true, list{sys, task}, calling("a")},
			{true, list{sys, say("user", "left")}, calling("l")},
			{true, list{sys, say("user", "right")}, calling("r")},
			{true, list{sys, say("user", "left"), calling("l"), resultOf("l", "1")}, done},
			{true, list{sys, say("user", "right"), calling("r"), resultOf("r", "2")}, done},
			{true, list{sys, task, calling("a"), resultOf("a", "3")}, done},
		}, "0/0 S|0/0 task|0/0 a()|1/1 S|1/1 left|1/1 l()|2/2 S|2/2 right|2/2 r()|1/3 l=1|1/3 done|2/4 r=2|2/4 done|0/5 a=3|0/5 done"},
		"forks replay the history": {[]exchange{
			{true, list{sys, task}, calling("a")},
			{true, list{sys, task, calling("a"), resultOf("a", "you are a fork")}, calling("f")},
			{true, list{sys, task, calling("a"), resultOf("a", "you are a fork"), calling("f"), resultOf("f", "1")}, say("assistant", "found")},
			{true, list{sys, task, calling("a"), resultOf("a", "found")}, done},
		}, "0/0 S|0/0 task|0/0 a()|1/1 a=you are a fork|1/1 f()|1/2 f=1|1/2 found|0/3 a=found|0/3 done"},
		"a fork begins while its parent goes on": {[]exchange{
			{true, list{sys, task}, calling("a")},
			{true, list{sys, task, calling("a"), resultOf("a", "started")}, calling("b")},
			{true, list{sys, task, calling("a"), resultOf("a", "you are a fork")}, say("assistant", "found")},
			{true, list{sys, task, calling("a"), resultOf("a", "started"), calling("b"), resultOf("b", "found")}, done},
		}, "0/0 S|0/0 task|0/0 a()|0/1 a=started|0/1 b()|1/2 a=you are a fork|1/2 found|0/3 b=found|0/3 done"},
		"a reply is dropped, and asked for again": {[]exchange{
			{true, list{sys, task}, calling("a")},
			{true, list{sys, task, calling("a"), resultOf("a", "out")}, say("assistant", "hm")},
			{true, list{sys, task, calling("a"), resultOf("a", "out"), say("user", "call a tool")}, done},
		}, "0/0 S|0/0 task|0/0 a()|0/1 a=out|0/1 hm|0/2 call a tool|0/2 done"},
		"compaction": {[]exchange{
			{true, list{sys, task}, calling("a")},
			{false, list{say("system", "Condense"), say("user", "all of it")}, say("assistant", "gist")},
			{true, list{sys, say("user", "gist")}, done},
		}, "0/0 S|0/0 task|0/0 a()|1/1 Condense|1/1 all of it|1/1 gist|0/2 S|0/2 gist|0/2 done"},
		"no tools, and the same words twice": {[]exchange{
			{false, list{say("system", "Edit files"), task}, done},
			{false, list{say("system", "Edit files"), task, done, task}, done},
			{false, list{say("system", "Commit"), say("user", "diff")}, say("assistant", "fix")},
		}, "0/0 Edit files|0/0 task|0/0 done|0/1 task|0/1 done|1/2 Commit|1/2 diff|1/2 fix"},
	} {
		t.Run(name, func(t *testing.T) {
			var replies, got []string
			for _, x := range c.exchanges {
				replies = append(replies, encode(obj{"choices": list{obj{"message": x.reply}}}))
			}
			tr := begin(t, meter.Config{Upstream: fake(t, "cloud", replying(replies...))})
			for _, x := range c.exchanges {
				request := obj{"messages": x.messages}
				if x.tools {
					request["tools"] = list{chatTool("bash", commandSchema)}
				}
				tr.post(chatPath, request)
			}
			for _, m := range tr.end().Transcript {
				if len(m.Calls) > 0 {
					m.Text = m.Calls[0].ID + "()"
				} else if m.Role == "tool" {
					m.Text = m.CallID + "=" + m.Text
				}
				got = append(got, fmt.Sprintf("%d/%d %s", m.Thread, m.Exchange, m.Text))
			}
			same(t, "transcript", strings.Join(got, "|"), c.want)
		})
	}
}

func TestAnotherPromptWithOtherToolsIsAnotherThread(t *testing.T) {
	done := say("assistant", "done")
	tr := begin(t, meter.Config{Upstream: fake(t, "cloud", replying(encode(obj{"choices": list{obj{"message": done}}})))})
	tr.post(chatPath, obj{"messages": list{say("system", "You write code."), say("user", "task")}, "tools": list{chatTool("bash", commandSchema)}})
	tr.post(chatPath, obj{
		"messages": list{say("system", "Extract memories"), say("user", "task"), done, say("user", "now")}, "tools": list{chatTool("remember", commandSchema)},
	})
	log := tr.end()
	same(t, "side, and messages", list{log.Exchanges[0].Side, log.Exchanges[1].Side, len(log.Transcript)}, list{false, true, 6})
}
