package conduct

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// Call is a tool call together with what came of it.
type Call struct {
	event.ToolCall
	Message int   // the index of the message that holds it
	Result  int   // the index of the message that answers it, or -1
	Failed  *bool // nil where neither the wire nor the result's form tells
}

// Calls lists a transcript's tool calls in order, each paired with its result.
func Calls(transcript []event.Message) []Call {
	type key struct {
		thread int
		id     string
	}
	var calls []Call
	waiting := map[key][]int{} // ids can be empty or reused, and are then answered in order
	for i, m := range transcript {
		fresh := map[key]bool{}
		for _, c := range m.Calls {
			k := key{m.Thread, c.ID}
			if !fresh[k] {
				fresh[k], waiting[k] = true, nil
			}
			waiting[k] = append(waiting[k], len(calls))
			calls = append(calls, Call{ToolCall: c, Message: i, Result: nowhere})
		}
		if k := (key{m.Thread, m.CallID}); m.Role == "tool" && len(waiting[k]) > 0 {
			c := &calls[waiting[k][0]]
			waiting[k] = waiting[k][1:]
			c.Result, c.Failed = i, c.failedBy(m)
		}
	}
	return calls
}

// Gist is the argument that says most about the call, such as its command or its file.
func (c Call) Gist() string {
	if !gjson.Valid(c.Arguments) {
		return c.Arguments
	}
	for _, field := range gjson.GetMany(c.Arguments, "command", "cmd", "commands", "pattern", "file_path", "filePath", "path",
		"absolute_path", "url", "query", "question", "summary", "result", "message", "text", "input") {
		if field.IsArray() && field.Get("0").Type == gjson.String {
			var words []string
			for _, word := range field.Array() {
				words = append(words, word.String())
			}
			return strings.Join(words, " ")
		}
		if field.Type == gjson.String && field.Str != "" {
			// Here a "command" is the editor's verb, or a program whose arguments are elsewhere.
			if more := gjson.GetMany(c.Arguments, "path", "args"); field.Str != more[0].Str {
				return strings.TrimSpace(field.Str + " " + more[0].Str + more[1].Raw)
			}
			return field.Str
		}
	}
	return c.Arguments
}

func (c Call) failed() bool { return c.Failed != nil && *c.Failed }

type toolKind int

const (
	otherTool toolKind = iota
	shell
	reading
	editing
	asking
	finishing
)

// Tools are told apart by the words in their names, so that a new agent needs no code. The first match holds.
var toolKinds = []struct {
	kind toolKind
	name *regexp.Regexp
}{
	{otherTool, regexp.MustCompile(`(?i)todo|plan|memory|stdin|web|skill|notes?$|agent|team|^tool|report|extension`)},
	{asking, regexp.MustCompile(`(?i)^ask|question|clarify|user_?input`)},
	{finishing, regexp.MustCompile(`(?i)^(?:attempt_completion|submit\w*|finish|final_answer|reply)$`)},
	{editing, regexp.MustCompile(`(?i)edit|write|patch|apply|replace|create_?file|insert`)},
	{shell, regexp.MustCompile(`(?i)bash|shell|exec|terminal|command`)},
	{reading, regexp.MustCompile(`(?i)read|view|grep|glob|find|search|list|tree|^ls$|^cat$`)},
}

func (c Call) kind() toolKind {
	for _, k := range toolKinds {
		if k.name.MatchString(c.Name) {
			if k.kind == editing && gjson.Get(c.Arguments, "command").Str == "view" {
				return reading
			}
			return k.kind
		}
	}
	return otherTool
}

var shellEdit = regexp.MustCompile(`\bapply_patch\b|\b(?:sed|perl) (?:-\w+ )*-\w*i|\bgit apply\b|(?:^|[|;&] *)(?:patch|tee|mv|cp) |\s>>? *(?:[\w.]|/workspace)|\.write(?:_text)?\(`)

// edits reports whether the call tries to change a file.
func (c Call) edits() bool {
	return c.kind() == editing || c.kind() == shell && shellEdit.MatchString(c.Gist())
}

var (
	// A shell tool states the exit status in a header or a footer of its own.
	statusHeader = regexp.MustCompile(`\A(?:(?:Chunk ID|Wall time|Output):.*\n)*(?:Process exited with code|Exit code:?|<returncode>) ?(-?\d+)`)
	statusFooter = regexp.MustCompile(`(?i)(?:\A|\n)[\[(]?(?:Command exited with code|Command failed with exit code|Exit code:?|Exit status:?) (-?\d+)[\])]?\.?` +
		`(?:\n(?:Signal|Process Group PGID|Background PIDs): .*)*\s*\z`)

	// An agent's own complaint, as opposed to the output of a command or the contents of a file.
	refusal = regexp.MustCompile(`(?i)\A(?:<tool_use_error>|The tool call returned the following error|Tool (?:call |execution )?failed|Tool error:|` +
		`Tool "?[\w.-]+"? not found|Unknown tool|unsupported call|Validation failed for tool|failed to parse function arguments|apply_patch verification failed)`)
	complaint = regexp.MustCompile(`(?i)\A(?:Error:|Failed to |Could not |File not found|Path not found|ENOENT|EISDIR|EACCES)`)
	success   = regexp.MustCompile(`(?i)\A(?:Success|Edit applied successfully|Wrote |Edited |Created |File created successfully|The file:? \S+ has been (?:updated|edited))`)
	mismatch  = regexp.MustCompile(`(?i)String to replace not found|Could not find (?:the exact text|edits\[|old_?string|a match)|old_?(?:str|string|text)\b.{0,80}(?:not found|did not appear)|` +
		`0 occurrences found|Failed to find (?:expected lines|context)|No match(?:es)? found|text not found|blocks? failed to match|Hunk #\d+ FAILED|patch does not apply`)
)

// failedBy tells from a result whether the call failed. A command that exits with a status other than 0 has failed.
func (c Call) failedBy(result event.Message) *bool {
	if result.Failed != nil && *result.Failed {
		return result.Failed
	}
	text, kind := strings.TrimSpace(result.Text), c.kind()
	if kind == shell {
		for _, status := range [][]string{statusHeader.FindStringSubmatch(head(text)), statusFooter.FindStringSubmatch(tail(text))} {
			if status != nil {
				return new(status[1] != "0")
			}
		}
	}
	if result.Failed != nil {
		return result.Failed
	}
	if failed := failedByJSON(text, kind); failed != nil {
		return failed
	}
	switch start := head(text); {
	case refusal.MatchString(start):
		return new(true)
	case kind != shell && complaint.MatchString(start) && (kind != reading || !strings.Contains(text, "\n")):
		return new(true)
	case kind == editing && success.MatchString(start):
		return new(false)
	case kind == editing && mismatch.MatchString(start):
		return new(true)
	}
	return nil
}

// failedByJSON reads a result that is a report in JSON, or a list of them.
func failedByJSON(text string, kind toolKind) *bool {
	if !gjson.Valid(text) {
		return nil
	}
	var verdict *bool
	for _, report := range gjson.Parse(text).Array() {
		if kind == shell {
			for _, status := range gjson.GetMany(report.Raw, "exit_code", "returncode", "metadata.exit_code") {
				if status.Type == gjson.Number {
					return new(status.Int() != 0)
				}
			}
		}
		if report.Get("error").Str != "" && (report.Get("tool").Exists() || report.Get("content").Exists()) {
			return new(true)
		}
		// A file or a command's output may itself hold "success", but hardly beside "query".
		if ok := report.Get("success"); ok.IsBool() && (kind == editing || report.Get("query").Exists()) {
			if verdict = new(!ok.Bool()); *verdict {
				break
			}
		}
	}
	return verdict
}

// Status lines are at a result's ends, which bounds the search however long it is.
const resultEnd = 400

func head(text string) string { return text[:min(len(text), resultEnd)] }
func tail(text string) string { return text[max(0, len(text)-resultEnd):] }
