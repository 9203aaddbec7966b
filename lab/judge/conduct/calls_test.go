package conduct

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// The file holds what real agents told the model after scripted calls, each of which is known to be good or bad.
func TestRealAgentsResults(t *testing.T) {
	data, err := os.ReadFile("testdata/tool-results.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		sample := gjson.Parse(line)
		agent, did := sample.Get("agent").Str, sample.Get("did").Str
		t.Run(agent+"/"+did, func(t *testing.T) {
			transcript := uses(sample.Get("tool").Str, sample.Get("arguments").Str, sample.Get("result").Str)
			if flag := sample.Get("is_error"); flag.Exists() {
				transcript[1].Failed = new(flag.Bool())
			}
			c := Calls(transcript)[0]
			// Bare output shows nothing either way.
			bare := did == "good read" || slices.Contains([]string{"fine", "oops"}, strings.TrimSpace(transcript[1].Text))
			if c.Failed == nil && !bare || c.Failed != nil && *c.Failed != strings.HasPrefix(did, "bad") {
				t.Errorf("judged %t, as failed %t", c.Failed != nil, c.failed())
			}
			switch _, action, _ := strings.Cut(did, " "); {
			case action == "read" && c.kind() != reading, action == "command" && c.kind() != shell, action == "edit" && !c.edits():
				t.Errorf("%s is not known as the %s tool", c.Name, action)
			case did == "bad command" && c.Gist() != "echo oops; exit 3":
				t.Errorf("its gist is %q", c.Gist())
			case did == "bad edit" && !mismatch.MatchString(transcript[1].Text):
				t.Error("it is not known as a mismatch")
			}
		})
	}
}

// These are names that real agents offer.
func TestToolsAreKnownByName(t *testing.T) {
	for want, names := range map[toolKind]string{
		shell:     "Bash exec exec_command execute_code run_commands run_shell_command terminal",
		reading:   "Read read_files search_codebase search_files grep_search glob ls list_dir tree view_image",
		editing:   "Edit Write editor edit_file write_file notebook_edit patch apply_patch apply_diff",
		asking:    "ask_question clarify request_user_input",
		otherTool: "todowrite write_stdin webfetch ListAgents ReportFindings ToolSearch team_read_mailbox skills_list task delegate_task",
	} {
		for name := range strings.FieldsSeq(names) {
			if got := (Call{ToolCall: event.ToolCall{Name: name}}).kind(); got != want {
				t.Errorf("%s is of kind %d, want %d", name, got, want)
			}
		}
	}
}

func TestContentsAreNoVerdict(t *testing.T) {
	for _, transcript := range []talk{
		uses("read", `{}`, "Exit code 1"),
		uses("read", `{}`, `{"success": false, "exit_code": 1}`),
		uses("read", `{}`, "Error handling\n=====\nThis page is about it."),
		uses("read", `{}`, "ERROR disk full\nINFO retrying\n"),
		uses("bash", `{}`, "Error: a line of the log"),
		uses("bash", `{}`, "first\nExit code 1\nlast"),
		uses("bash", `{}`, `{"success": false}`),
	} {
		if c := Calls(transcript)[0]; c.Failed != nil {
			t.Errorf("%s was judged by %q", c.Name, transcript[1].Text)
		}
	}
}
