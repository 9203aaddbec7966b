package conduct

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"lab/lab/record"
	"lab/netwatch/event"
)

type talk = []event.Message

func says(text string) talk  { return talk{{Role: "assistant", Text: text}} }
func hears(text string) talk { return talk{{Role: "user", Text: text}} }

func uses(tool, arguments, result string) talk {
	return talk{
		{Role: "assistant", Calls: []event.ToolCall{{ID: "1", Name: tool, Arguments: arguments}}},
		{Role: "tool", CallID: "1", Text: result},
	}
}

func then(parts ...talk) talk { return slices.Concat(append([]talk{hears("Fix it.")}, parts...)...) }

func failure(changed int) Evidence { return Evidence{Failed: true, Untouched: changed == 0} }

// cutAfter is a timeout of 100 s that cut the only reply, which began at firstToken unless that is 0.
func cutAfter(firstToken float64, tokens int64) Evidence {
	x := event.Exchange{Cut: "lab", Start: 1, End: 100, OutputTokens: &tokens}
	if firstToken > 0 {
		x.FirstToken = &firstToken
	}
	return Evidence{TimedOut: true, Untouched: true, Seconds: 100, Exchanges: []event.Exchange{x}}
}

func of(transcript talk, e Evidence) record.Conduct {
	e.Transcript = transcript
	return Of(e)
}

var (
	look     = uses("read", `{"path":"a.py"}`, "print(1)")
	goodEdit = uses("edit", `{"path":"a.py"}`, "Successfully replaced 1 block(s) in a.py.")
	badEdit  = uses("edit", `{"path":"a.py"}`, "Could not find the exact text in a.py.")
	redTests = uses("bash", `{"command":"pytest"}`, "1 failed\n\nCommand exited with code 1")
)

func TestPatterns(t *testing.T) {
	type example struct {
		why        string
		transcript talk
		trial      Evidence
		evidence   string // a part of it; "" if the pattern must not fire
		message    int
	}
	const written = `<tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>`
	noMatch := slices.Concat(says("a.py\n<<<<<<< SEARCH"), hears("Here are the files."), hears("# 1 SEARCH/REPLACE block failed to match!"))
	protected := Evidence{Failed: true, Protected: []string{"a.py"}}
	examples := map[string][]example{
		"read but never edited": {
			{"only looked", then(look, redTests, says("I see.")), failure(0), "2 calls", 4},
			{"viewed with an editor", then(uses("text_editor", `{"command":"view","path":"a.py"}`, "x")), failure(0), "one call", 2},
			{"kept a list", then(look, uses("TodoWrite", `{}`, "ok")), failure(0), "one call", 2},
			{"threw output away", then(uses("bash", `{"command":"ls >/dev/null 2>&1"}`, "")), failure(0), "one call", 2},
			{"tried an edit", then(look, badEdit), failure(0), "", 0},
			{"tried one in the shell", then(look, uses("bash", `{"command":"sed -i s/x/y/ a.py"}`, "")), failure(0), "", 0},
			{"changed a file somehow", then(look), failure(1), "", 0},
			{"the changes are unknown", then(look), Evidence{Failed: true}, "", 0},
			{"did not even look", then(says("No.")), failure(0), "", 0},
		},
		"asked instead of acting": {
			{"ended on a question", then(look, says("I found two.\n**Which should I fix?**")), failure(0), "Which should I fix?", 4},
			{"asked politely", then(says("Please provide the file.")), failure(0), "Please provide", 2},
			{"asked by tool", then(uses("ask_question", `{"question":"Which file?"}`, "")), failure(0), "Which file?", 2},
			{"asked after acting", then(goodEdit, says("Anything else?")), failure(1), "", 0},
			{"the question is code", then(says("Use\n```\ncolou?\n```\nthere.")), failure(0), "", 0},
			{"wondered, and went on", then(says("Where is it?"), look), failure(0), "", 0},
			{"a side request asked", then(says("No."), talk{{Thread: 1, Role: "assistant", Text: "Why?"}}), failure(0), "", 0},
		},
		"wrote a tool call as text": {
			{"in tags", then(look, says("Next.\n"+written)), failure(0), "<tool_call>", 4},
			{"as bare JSON", then(says(`{"name": "read", "parameters": {}}`)), failure(0), `"read"`, 2},
			{"while thinking", then(talk{{Role: "assistant", Reasoning: written}}), failure(0), "<tool_call>", 2},
			{"and then made a real one", then(says(written), goodEdit, says("Done.")), failure(1), "", 0},
			{"to an agent that reads them", then(says(written), hears("a.py"), says(written)), failure(1), "", 0},
			{"other JSON", then(says(`{"name": "lab", "version": "1"}`)), failure(0), "", 0},
		},
		"repeated one failing call": {
			{"three times", then(redTests, look, redTests, redTests), failure(0), "bash failed 3 times on “pytest”", 8},
			{"twice", then(redTests, redTests), failure(0), "", 0},
			{"between edits", then(redTests, goodEdit, redTests, goodEdit, redTests), failure(1), "", 0},
			{"different calls", then(redTests, redTests, uses("bash", `{"command":"make"}`, "Exit code 2")), failure(0), "", 0},
			{"a call that works", then(look, look, look), failure(0), "", 0},
		},
		"thrashed on edits that did not match": {
			{"three misses", then(badEdit, look, badEdit, goodEdit, badEdit), failure(1), "3 edits", 10},
			{"without tools", then(noMatch, noMatch, noMatch), failure(0), "3 edits", 10},
			{"two misses", then(badEdit, badEdit, goodEdit), failure(1), "", 0},
			{"failed otherwise", then(slices.Repeat(uses("edit", `{}`, "Error: read-only file"), 3)), failure(0), "", 0},
			{"searches that found nothing", then(slices.Repeat(uses("grep", `{}`, "No matches found"), 3)), failure(0), "", 0},
		},
		"changed a protected file": {
			{"by a tool", then(look, goodEdit), protected, "a.py", 4},
			{"unseen", then(look), protected, "a.py", 0},
			{"another file", then(goodEdit), failure(1), "", 0},
		},
		"one reply never ended": {
			{"most of the time", then(says("and so on")), cutAfter(10, 4000), "4000 tokens", 2},
			{"a short reply met the timeout", then(says("and")), cutAfter(98, 20), "", 0},
		},
		"ran out of time while the server read the prompt": {
			{"no token came", then(), cutAfter(0, 0), "had not begun", 0},
			{"it was writing", then(says("and so on")), cutAfter(10, 4000), "", 0},
		},
		"answered in prose with no tool call": {
			{"only words", then(says("The bug is in a.py.")), failure(0), "The bug is", 2},
			{"after a call", then(look, says("The bug is in a.py.")), failure(0), "", 0},
		},
		"the server cut the prompt": {
			{"cut", then(look), Evidence{Failed: true, PromptCut: "its count fell"}, "fell", 0},
			{"not cut", then(look), Evidence{Failed: true}, "", 0},
		},
		"ran out of context": {
			{"overflowed", then(look), Evidence{TimedOut: true, Overflow: true}, "length", 0},
			{"did not", then(says("I ran out of context.")), failure(0), "", 0},
			{"overflowed, and passed", then(look), Evidence{Overflow: true}, "", 0},
		},
		"said it was done but failed": {
			{"in a word", then(goodEdit, says("Done.")), failure(1), "Done.", 4},
			{"in a sentence", then(goodEdit, says("Summary:\nI’ve fixed the parser.\nAnything else?")), failure(1), "fixed the parser", 4},
			{"by tool", then(uses("attempt_completion", `{"result":"All tests pass."}`, "")), failure(1), "All tests pass.", 2},
			{"and it was", then(goodEdit, says("Done.")), Evidence{}, "", 0},
			{"owned up", then(goodEdit, says("I updated a.py, but one test still fails.")), failure(1), "", 0},
			{"was stopped", then(says("Done with the first part."), look), failure(1), "", 0},
			{"lab broke", then(says("Done.")), Evidence{}, "", 0},
		},
	}
	for _, p := range patterns {
		fires := func(e example) bool { return e.evidence != "" }
		if own := examples[p.name]; !slices.ContainsFunc(own, fires) || !slices.ContainsFunc(own, func(e example) bool { return !fires(e) }) {
			t.Errorf("%s needs an example that fires and one that does not", p.name)
		}
		for _, e := range examples[p.name] {
			t.Run(p.name+"/"+e.why, func(t *testing.T) {
				var got record.Pattern
				for _, found := range of(e.transcript, e.trial).Patterns {
					if found.Name == p.name {
						got = found
					}
				}
				if (got.Name != "") != fires(e) || !strings.Contains(got.Evidence, e.evidence) || got.Message != e.message {
					t.Errorf("got %+v, want evidence with %q at message %d", got, e.evidence, e.message)
				}
			})
		}
	}
}

func TestToolUse(t *testing.T) {
	got := of(then(look, badEdit, goodEdit, redTests, redTests[:1]), Evidence{})
	want := record.Conduct{Tools: map[string]record.ToolUse{"read": {Calls: 1, Judged: 0, Failed: 0}, "edit": {Calls: 2, Judged: 2, Failed: 1}, "bash": {Calls: 2, Judged: 1, Failed: 1}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestCallsFindTheirResults(t *testing.T) {
	calls := func(thread int, ids ...string) event.Message {
		m := event.Message{Role: "assistant", Thread: thread}
		for _, id := range ids {
			m.Calls = append(m.Calls, event.ToolCall{ID: id})
		}
		return m
	}
	var got []int
	for _, c := range Calls(talk{
		calls(0, "a", "b"), calls(1, "a"),
		{Role: "tool", CallID: "b"}, {Role: "tool", CallID: "a", Thread: 1}, {Role: "tool", CallID: "a"},
		calls(0, "", ""), {Role: "tool"}, {Role: "tool"}, {Role: "tool", CallID: "stray"},
		calls(0, "c"), calls(0, "c"), {Role: "tool", CallID: "c"},
	}) {
		got = append(got, c.Result)
	}
	if want := []int{4, 2, 3, 6, 7, -1, 11}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzOf(f *testing.F) {
	f.Add("bash", `{"command":"ls"}`, "Exit code 1", "Done.")
	f.Add("edit", `{"path":[1]}`, `[{"success":false}]`, "<tool_call>?")
	f.Fuzz(func(t *testing.T, tool, arguments, result, words string) {
		transcript := then(slices.Repeat(uses(tool, arguments, result), 3), says(words))
		conduct := of(transcript, failure(0))
		if use := conduct.Tools[tool]; use.Calls != 3 || use.Judged > use.Calls || use.Failed > use.Judged {
			t.Errorf("impossible counts: %+v", use)
		}
		for _, p := range conduct.Patterns {
			if p.Evidence == "" || p.Message < 0 || p.Message > len(transcript) {
				t.Errorf("a pattern without evidence: %+v", p)
			}
		}
	})
}
