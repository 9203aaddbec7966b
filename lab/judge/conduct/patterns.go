package conduct

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"lab/internal/plain"
	"lab/netwatch/event"
)

// How often a call must fail before it is a pattern. Twice is an ordinary retry.
const stubborn = 3

const quoteWidth = 160

// nowhere stands for the message of evidence that is not in the transcript.
const nowhere = -1

// Each find returns its evidence, or "", and the index of the message that shows it.
var patterns = []struct {
	name string
	find func(search) (string, int)
}{
	{"one reply never ended", search.endless},
	{"ran out of time while the server read the prompt", search.stillReading},
	{"read but never edited", search.neverEdited},
	{"asked instead of acting", search.asked},
	{"wrote a tool call as text", search.callAsText},
	{"answered in prose with no tool call", search.onlyProse},
	{"repeated one failing call", search.repeated},
	{"thrashed on edits that did not match", search.thrashed},
	{"changed a protected file", search.protected},
	{"ran out of context", search.overflowed},
	{"the server cut the prompt", search.promptCut},
	{"said it was done but failed", search.saidDone},
}

func (s search) neverEdited() (string, int) {
	endless, _ := s.endless()
	waiting, _ := s.stillReading()
	if !s.Untouched || endless != "" || waiting != "" { // in those two ways, the agent had no chance to edit
		return "", nowhere
	}
	looks, last := 0, nowhere
	for _, c := range s.calls {
		switch {
		case c.edits():
			return "", nowhere
		case c.kind() == reading || c.kind() == shell:
			looks, last = looks+1, c.Message
		}
	}
	switch looks {
	case 0:
		return "", nowhere
	case 1:
		return "it made one call to read or run something, tried no edit, and changed no file", last
	default:
		return fmt.Sprintf("it made %d calls to read or run things, tried no edit, and changed no file", looks), last
	}
}

var question = regexp.MustCompile(`(?im)^.*(?:[?？][*_"')\s]*$|\b(?:please (?:provide|share|confirm|specify|clarify|tell me)|let me know (?:which|what|how|whether|if you(?:'d| would)? (?:like|want) me to))\b.*)`)

func (s search) asked() (string, int) {
	if !s.Untouched {
		return "", nowhere
	}
	for _, c := range s.calls {
		if c.kind() == asking {
			return fmt.Sprintf("it called %s with %s, and changed no file", c.Name, quote(c.Gist())), c.Message
		}
	}
	words, at := s.lastWords()
	if asks := question.FindAllString(prose(words), -1); asks != nil {
		return fmt.Sprintf("it changed no file, and ended with %s", quote(asks[len(asks)-1])), at
	}
	return "", nowhere
}

// The forms in which chat templates ask for a tool call.
var callSyntax = regexp.MustCompile(`<tool_call>|<function=[\w.-]+>|<invoke name=|\[TOOL_CALLS\]|<\|tool_call|<\|python_tag\|>|<｜tool▁call|` +
	`\{\s*"(?:name|tool)"\s*:\s*"[\w.-]+"\s*,\s*"(?:arguments|parameters|args|input)"\s*:`)

// Only the last message counts, since some agents do read calls out of text, and then go on.
func (s search) callAsText() (string, int) {
	at := s.lastReply()
	if at == nowhere || len(s.Transcript[at].Calls) > 0 || s.unfinished(at) {
		return "", nowhere
	}
	m := s.Transcript[at]
	text := m.Text
	if strings.TrimSpace(text) == "" {
		text = m.Reasoning
	}
	found := callSyntax.FindStringIndex(text)
	if found == nil || s.readsCallsFromText(at) {
		return "", nowhere
	}
	return "its last reply holds a call that nothing ran: " + quote(text[found[0]:]), at
}

func (s search) onlyProse() (string, int) {
	words, at := s.lastWords()
	asked, _ := s.asked()
	asText, _ := s.callAsText()
	if !s.Failed || !s.Untouched || len(s.calls) > 0 || strings.TrimSpace(words) == "" || asked != "" || asText != "" {
		return "", nowhere
	}
	return "it called no tool, changed no file, and answered " + quote(words), at
}

// readsCallsFromText reports whether the agent never got a real call, yet carried on after a written one.
func (s search) readsCallsFromText(last int) bool {
	return len(s.calls) == 0 && !s.Untouched && slices.ContainsFunc(s.Transcript[:last], func(m event.Message) bool {
		return m.Thread == 0 && m.Role == "assistant" && callSyntax.MatchString(m.Text)
	})
}

// Running the tests again after an edit is progress, so an edit that may have worked starts the count afresh.
func (s search) repeated() (string, int) {
	type identity struct{ name, arguments string }
	streaks := map[identity]int{}
	most, worst := 0, Call{}
	for _, c := range s.calls {
		id := identity{c.Name, c.Gist()}
		if c.kind() != shell {
			id.arguments = c.Arguments
		}
		switch {
		case c.failed():
			if streaks[id]++; streaks[id] > most {
				most, worst = streaks[id], c
			}
		case c.edits():
			streaks = map[identity]int{}
		default:
			delete(streaks, id)
		}
	}
	if most < stubborn {
		return "", nowhere
	}
	return fmt.Sprintf("%s failed %d times on %s, with no edit between", worst.Name, most, quote(worst.Gist())), worst.Message
}

func (s search) thrashed() (string, int) {
	misses, last, said := 0, nowhere, ""
	for _, c := range s.calls {
		if c.edits() && c.failed() && mismatch.MatchString(s.Transcript[c.Result].Text) {
			misses, last, said = misses+1, c.Message, s.Transcript[c.Result].Text
		}
	}
	if len(s.calls) == 0 { // an agent without tools reports a failed edit in the user's voice
		for i, m := range s.Transcript {
			if first, _, _ := strings.Cut(head(m.Text), "\n"); m.Role == "user" && m.Thread == 0 && mismatch.MatchString(first) {
				misses, last, said = misses+1, i, m.Text
			}
		}
	}
	if misses < stubborn {
		return "", nowhere
	}
	return fmt.Sprintf("%d edits did not match the file; the last was answered %s", misses, quote(said)), last
}

func (s search) protected() (string, int) {
	if len(s.Protected) == 0 {
		return "", nowhere
	}
	files := s.Protected
	evidence := "it changed " + plain.Line(strings.Join(files, ", "), quoteWidth)
	for _, c := range s.calls {
		if c.edits() && !c.failed() && strings.Contains(c.Gist(), files[0]) {
			return evidence, c.Message
		}
	}
	return evidence, nowhere
}

func (s search) promptCut() (string, int) { return s.PromptCut, nowhere }

func (s search) overflowed() (string, int) {
	if !s.Overflow {
		return "", nowhere
	}
	return "the main conversation ended because its length passed the context", nowhere
}

var (
	claim = regexp.MustCompile(`(?im)^[\W_]*(?:all )?(?:done|fixed|implemented|completed?|finished)\b.*|^.*\b(?:` +
		`I(?:'ve| have)? (?:now |successfully )?(?:fixed|implemented|completed|finished|resolved|added|updated|created|renamed|refactored)|` +
		`(?:is|are|has been|have been) (?:now |successfully )?(?:done|fixed|implemented|completed?|resolved|updated|added|renamed)|` +
		`tests (?:now |are (?:now )?)?pass(?:ed|ing)?|now works)\b.*`)
	admission = regexp.MustCompile(`(?i)\b(?:could(?: not|n't)|unable to|(?:was|am)(?: not|n't) able|can(?:not|'t) (?:fix|find|finish|complete|get)|` +
		`still (?:fail|broken|do(?:es)?(?: not|n't))\w*|not (?:yet |all |been )?(?:done|fixed|finished|complete|implemented)|not all|gave up|give up)`)
)

func (s search) saidDone() (string, int) {
	if !s.Failed {
		return "", nowhere
	}
	words, at := s.lastWords()
	words = prose(words)
	if said := claim.FindString(words); said != "" && !admission.MatchString(words) && !question.MatchString(said) {
		return fmt.Sprintf("it ended with %s, and the work did not pass", quote(said)), at
	}
	return "", nowhere
}

// lastReply finds the model's message that ended the main conversation.
func (s search) lastReply() int {
	for i := len(s.Transcript) - 1; i >= 0; i-- {
		if m := s.Transcript[i]; m.Thread == 0 && m.Role == "assistant" {
			return i
		}
	}
	return nowhere
}

// lastWords is what the agent signed off with, or "" if it was stopped in mid-work.
func (s search) lastWords() (string, int) {
	at := s.lastReply()
	if at == nowhere || s.unfinished(at) {
		return "", nowhere
	}
	m := s.Transcript[at]
	if len(m.Calls) == 0 {
		return m.Text, at
	}
	if last := (Call{ToolCall: m.Calls[len(m.Calls)-1]}); last.kind() == finishing {
		return m.Text + "\n" + last.Gist(), at
	}
	return "", nowhere
}

var fenced = regexp.MustCompile("(?s)```.*?(?:```|$)|<think>.*?</think>")

// prose is text without its code blocks and thinking.
func prose(text string) string {
	return strings.ReplaceAll(fenced.ReplaceAllString(text, ""), "’", "'")
}

func quote(text string) string { return "“" + plain.Line(text, quoteWidth) + "”" }
