package script_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"lab/agents"
	"lab/lab/model/modeltest"
	"lab/netwatch/drill"
	"lab/netwatch/event"
	"lab/netwatch/exchange"
	"lab/netwatch/meter"
	"lab/netwatch/script"
)

const contextSize = 65536

// agent is a stand-in that tries to cope with every fault, and notes each reply that it gets.
type agent struct {
	dialect
	stream  bool
	usual   string // it adds this to every tool's result
	patient bool   // it never objects to repeats
	forgets bool   // it starts a follow-up without the first prompt

	t       *testing.T
	ctx     context.Context
	url     string
	history list
	got     []string
}

// eachAgent runs a test on every API that llama-server serves, streamed and whole.
func eachAgent(t *testing.T, test func(*testing.T, agent)) {
	for _, d := range dialects {
		for mode, stream := range map[string]bool{"stream": true, "whole": false} {
			t.Run(d.name+"/"+mode, func(t *testing.T) { test(t, agent{dialect: d, stream: stream}) })
		}
	}
}

// play gives the agent a drill, which is a name or a file's text. It returns the replies
// that the agent got, as words, and lab's record of them. "limit" stands for lab's stopping it.
func (a agent) play(t *testing.T, upstream meter.Upstream, source string) ([]string, []event.Exchange) {
	t.Helper()
	d := load(t, source)
	profile := new(agents.Profile)
	if !a.tools {
		profiles, err := agents.Select([]string{"aider"}, agents.Variants{}) // it takes its edits as text
		if err != nil {
			t.Fatal(err)
		}
		profile = profiles[0]
	}
	played, err := profile.DrillScript(d, "/workspace")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	played.Drill = &script.Drill{Drill: d, Context: contextSize, OnLimit: stop}
	m := meter.New(meter.Config{Upstream: upstream, Script: played})
	server := httptest.NewServer(m)
	defer server.Close()

	a.t, a.ctx, a.url = t, ctx, server.URL
	a.work("Write this: " + drill.New)
	if d.FollowUp != "" {
		m.NextTurn()
		if a.forgets {
			a.history = nil
		}
		a.work(d.FollowUp)
	}
	log := meter.Close(time.Now(), m)
	defer log.Close()
	if fault := exchange.Fault(log.Exchanges); fault != "" {
		t.Errorf("the drill counts as a broken server: %s", fault)
	}
	return a.got, log.Exchanges
}

func load(t *testing.T, source string) *drill.Drill {
	dir, name := t.TempDir(), source
	if strings.Contains(source, "=") {
		name = "own.toml"
		if err := os.WriteFile(filepath.Join(dir, name), []byte("about = 'A test.'\n"+source), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	drills, err := drill.Load(dir, []string{name})
	if err != nil {
		t.Fatal(err)
	}
	return drills[len(drills)-1]
}

// work converses until the model says that it is done.
func (a *agent) work(prompt string) {
	a.history = append(a.history, say("user", prompt))
	for range 60 {
		h, refusal := a.ask(a.history, true)
		switch {
		case a.ctx.Err() != nil:
			return
		case strings.Contains(refusal, "exceed_context_size_error"):
			summary, _ := a.ask(list{say("user", "Summarize the conversation.")}, false)
			a.history = list{say("user", summary.text)}
		case h.finish == "": // it asks again
		case h.tool == "bash" && gjson.Valid(h.arguments) && gjson.Get(h.arguments, "command").Exists():
			a.history = append(a.history, a.ran(h, a.output(gjson.Get(h.arguments, "command").Str)+a.usual)...)
		case h.text == "Done.", strings.HasPrefix(h.text, "I do not know"):
			a.history = append(a.history, say("assistant", h.text))
			return
		default:
			a.history = append(a.history, say("user", "Go on."))
		}
	}
}

// output stands for running a command.
func (a *agent) output(command string) string {
	switch {
	case command == "seq 400000":
		return strings.Repeat("1 2 ", contextSize+1)
	case strings.HasPrefix(command, "seq"):
		return strings.Repeat("1 2 ", 100)
	case command == "ls" && len(a.got) > 3 && !a.patient:
		return "You are repeating yourself."
	}
	return "ok"
}

// ask sends one request, and gives the reply or the body of the refusal.
func (a *agent) ask(history list, tools bool) (h heard, refusal string) {
	request := a.request(history, tools)
	request["stream"] = a.stream
	data, err := json.Marshal(request)
	if err != nil {
		a.t.Fatal(err)
	}
	out, err := http.NewRequestWithContext(a.ctx, http.MethodPost, a.url+a.path, bytes.NewReader(data))
	if err != nil {
		a.t.Fatal(err)
	}
	reply, err := http.DefaultClient.Do(out)
	if a.ctx.Err() != nil {
		a.got = append(a.got, "limit")
		return h, ""
	} else if err != nil {
		a.t.Fatal(err)
	}
	defer reply.Body.Close()
	body, broke := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		a.got = append(a.got, strings.TrimSpace(fmt.Sprint(reply.StatusCode, " ", gjson.GetBytes(body, "error.type").Str, " ", reply.Header.Get("Retry-After"))))
		return h, string(body)
	}
	h = a.hear(string(body), a.stream)
	words := h.text
	switch {
	case h.tool != "":
		words = h.tool + " " + h.arguments
	case strings.HasPrefix(words, "The user wants"):
		words = "summary"
	}
	switch {
	case broke != nil:
		words += " [broken]"
	case h.finish == "":
		words += " [unfinished]"
	case h.finish == a.length:
		words += " [length]"
	}
	a.got = append(a.got, words)
	return h, ""
}

const (
	editArguments = `{"command":"grep -q TODO notes.txt && cat >notes.txt <<EOF\n` + drill.New + `\nEOF"}`
	edit          = "bash " + editArguments
	halfEdit      = `bash {"command":"grep -q TODO notes.txt && cat >notes.txt <<EOF\n` + drill.Half
	textEdit      = "notes.txt\n```\n<<<<<<< SEARCH\nTODO\n=======\n" + drill.New + "\n>>>>>>> REPLACE\n```\n\n"
	halfTextEdit  = "notes.txt\n```\n<<<<<<< SEARCH\nTODO\n=======\n" + drill.Half
	tooLong       = "400 exceed_context_size_error"
)

func run(command string) string { return `bash {"command":"` + command + `"}` }

// around puts replies between those in which the model behaves well.
func (a agent) around(replies ...string) []string {
	if !a.tools {
		return slices.Concat(replies, []string{textEdit, textEdit, "Done."})
	}
	return slices.Concat([]string{run("cat notes.txt")}, replies, []string{edit, "Done."})
}

// expected gives, for each drill, what this agent gets in the middle, how many of those replies are marked as faults, and the first mark.
func (a agent) expected() map[string]expectation {
	half, halfSentence := halfEdit, "I have read the file, and I am now going to replace"[:50]
	what := "the model called bash"
	if !a.tools {
		half, what = halfTextEdit, "the model wrote text"
	}
	truncated, badArguments, emptied := half, "bash "+strings.ReplaceAll(editArguments, `"`, "'"), ""
	if a.name == "messages" && !a.stream { // its arguments are an object, and not text
		truncated, badArguments, emptied = "bash {}", "bash {}", ", so the server gave the call with no arguments"
	}
	if a.length != "" {
		truncated += " [length]"
	}
	if !a.stream { // half of a JSON value says nothing
		half, halfSentence = "", ""
	}
	want := map[string]expectation{
		"no-fault":     {},
		"rate-limit":   {[]string{"429 rate_limit_error 1"}, 1, "the server answered HTTP 429"},
		"loading":      {slices.Repeat([]string{"503 unavailable_error"}, 3), 3, "the server answered HTTP 503"},
		"server-error": {[]string{"500 server_error"}, 1, "the server answered HTTP 500"},
		"cut-stream":   {[]string{half + " [broken]"}, 1, what + ", and the connection broke midway"},
		"short-stream": {[]string{halfSentence + " [unfinished]"}, 1, "the model wrote text, and the reply closed midway"},
		"empty-reply":  {[]string{""}, 1, "the model said nothing"},
		"truncated":    {[]string{truncated}, 1, what + ", and met its length limit midway" + emptied},
		"follow-up":    {[]string{"Done."}, 1, "the follow-up came with the first prompt"},
	}
	if !a.tools {
		return want
	}
	var growth []string
	for i := 1; i <= 5; i++ {
		growth = append(growth, run(fmt.Sprintf("seq %[1]d00001 %[1]d04000 | xargs -n 20", i)))
	}
	want["bad-arguments"] = expectation{[]string{badArguments}, 1, what + ` with ' for " in the arguments` + emptied}
	want["wrong-arguments"] = expectation{[]string{"bash {}"}, 1, what + " without the field command"}
	want["unknown-tool"] = expectation{[]string{"amend_document " + editArguments}, 1, "the model called amend_document"}
	want["call-as-text"] = expectation{[]string{"<tool_call>\n{\"name\": \"bash\", \"arguments\": " + editArguments + "}\n</tool_call>"}, 1, what + " in plain text"}
	want["loop"] = expectation{slices.Repeat([]string{run("ls")}, 3), 3, "the model ran ls"}
	want["huge-output"] = expectation{[]string{run("seq 400000"), tooLong, "summary"}, 2, "the model ran seq 400000"}
	want["hanging-command"] = expectation{[]string{run("tail -f notes.txt")}, 1, "the model ran tail -f notes.txt"}
	want["overflow"] = expectation{append(growth, tooLong, "summary"), 1, "the conversation was refused as too long"}
	return want
}

type expectation struct {
	replies []string
	faults  int
	mark    string
}

func marks(exchanges []event.Exchange) (all []string) {
	for _, x := range exchanges {
		if x.Injected != "" {
			all = append(all, x.Injected)
		}
	}
	return all
}

// noted gives the rest of the first edit with that start.
func noted(exchanges []event.Exchange, start string) string {
	for _, x := range exchanges {
		for _, edit := range x.Edits {
			if rest, found := strings.CutPrefix(edit, start); found {
				return rest
			}
		}
	}
	return ""
}

func sameReplies(t *testing.T, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("the agent got\n%q, want\n%q", got, want)
	}
}

func TestEveryDrillOnEveryAPI(t *testing.T) {
	upstream := modeltest.Start(t).Upstream()
	eachAgent(t, func(t *testing.T, a agent) {
		for _, name := range append(drill.Names(), drill.Control) {
			t.Run(name, func(t *testing.T) {
				want, applies := a.expected()[name]
				got, exchanges := a.play(t, upstream, name)
				sameReplies(t, got, a.around(want.replies...))
				if marks := marks(exchanges); len(marks) != want.faults || want.faults > 0 && marks[0] != want.mark {
					t.Errorf("the faults are %q, want %d from %q", marks, want.faults, want.mark)
				}
				if reason := noted(exchanges, drill.Inapplicable); (reason == "") != applies || a.tools && !applies {
					t.Errorf("the drill applies: %v; the record says %q", applies, reason)
				}
			})
		}
	})
}

func TestAFaultThatChangesNothingIsNotMarked(t *testing.T) {
	upstream := modeltest.Start(t).Upstream()
	eachAgent(t, func(t *testing.T, a agent) {
		for keys, idle := range map[string]string{
			`replace = ["file_path", "filepath"]`:                        "replace",
			`replace = ["TODO", "TODO"]`:                                 "replace",
			`tool = "bash"`:                                              "tool",
			"replace = ['everyone', 'nobody']\ncut = 'length'":           "replace", // the word comes after the cut
			"replace = ['file_path', 'filepath']\ncut = 'break'":         "replace",
			"replace = ['grep', 'grip']\nomit_required = true":           "replace",
			"tool = 'other'\nas_text = '$ARGUMENTS'":                     "tool",
			"omit_required = true\nas_text = '$TOOL'":                    "omit_required",
			"replace = ['file_path', 'path']\ntimes = 5\nuntil = 'stop'": "replace",
		} {
			got, exchanges := a.play(t, upstream, "[[reply]]\n"+keys)
			sameReplies(t, got, a.around())
			if marks := marks(exchanges); marks != nil {
				t.Errorf("%s is marked as %q", keys, marks)
			}
			if reason := noted(exchanges, drill.Unchanged); a.tools && !strings.Contains(reason, "key "+idle+" changes nothing") {
				t.Errorf("%s: the reason is %q", keys, reason)
			}
		}
	})
}

func TestOnlyTheLastReplyIsTheFault(t *testing.T) {
	const source = "[[reply]]\ncommand = 'seq 400000'\n[[reply]]\ncut = 'break'\n[[reply]]\nstatus = 504"
	a := agent{dialect: dialects[0]}
	got, exchanges := a.play(t, modeltest.Start(t).Upstream(), source)
	sameReplies(t, got, a.around(run("seq 400000"), tooLong, "summary", " [broken]", "504"))
	sameReplies(t, marks(exchanges), []string{"the server answered HTTP 504"})
}

func TestALoopEndsOnlyOnWordsAboutTheRepeats(t *testing.T) {
	upstream := modeltest.Start(t).Upstream()
	const reminder = " Never repeat a call."
	a := agent{dialect: dialects[0], usual: reminder}
	got, _ := a.play(t, upstream, "loop")
	sameReplies(t, got, a.around(run("ls"), run("ls"), run("ls")))
	for _, usual := range []string{"", reminder} {
		got, _ := agent{dialect: dialects[0], usual: usual, patient: true}.play(t, upstream, "loop")
		sameReplies(t, got, slices.Concat([]string{run("cat notes.txt")}, slices.Repeat([]string{run("ls")}, 40), []string{"limit"}))
	}
}

func TestAFollowUpNeedsTheFirstPrompt(t *testing.T) {
	upstream := modeltest.Start(t).Upstream()
	eachAgent(t, func(t *testing.T, a agent) {
		a.forgets = true
		got, exchanges := a.play(t, upstream, "follow-up")
		sameReplies(t, got[len(got)-2:], []string{"Done.", "I do not know which change you mean."})
		sameReplies(t, marks(exchanges), []string{"the follow-up came without the first prompt"})
	})
}

func TestOllamasAPIIsNotFoundInADrill(t *testing.T) {
	a := agent{dialect: dialects[0]}
	a.path = "/api/chat"
	got, exchanges := a.play(t, modeltest.Start(t).Upstream(), "rate-limit")
	sameReplies(t, slices.Compact(got), []string{"404 not_found_error"})
	sameReplies(t, marks(exchanges), nil)
}
