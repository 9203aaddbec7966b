package agents

import (
	"encoding/json"
	"errors"
	"flag"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"lab/netwatch/script"
)

func mustRender(t testing.TB, p *Profile, privacy string) rendered {
	t.Helper()
	r, err := p.render(p.sample(privacy))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestLevelsAndVariantsAddUp(t *testing.T) {
	dir := folder(t, map[string]string{
		"base.toml": `
			command = ["run", "{{ .Args }}", "{{.Prompt}}"]
			env = {A = "base", B = "base"}
			files = {"s.json" = '{"t": {"keep": 1, "on": true}}', "s.yaml" = 't: {keep: 1}', "note" = "base"}
			privacy.stock.env.ONLY = "stock"
			privacy.telemetry-off = {args = ["--quiet"], env.B = "it's off", files."s.json" = '{"t": {"on": false}}'}
			privacy.offline.env.C = "1"`,
		"more.toml": `
			extends = "base.toml"
			args = ["--more"]
			env.A = "more"
			files."s.yaml" = 't: {more: 2}'
			copy.note = "note.md"`,
		"note.md": "{{.Prompt}}\r\n",
	})
	p := mustSelect(t, filepath.Join(dir, "more.toml"))[0]

	stock := mustRender(t, p, Stock)
	equal(t, "stock command", stock.args, []string{"run", "--more", "PROMPT"})
	equal(t, "stock variables", stock.env, map[string]string{"A": "more", "B": "base", "ONLY": "stock"})

	offline := mustRender(t, p, Offline)
	equal(t, "offline command", offline.args, []string{"run", "--quiet", "--more", "PROMPT"})
	equal(t, "offline variables", offline.env, map[string]string{"A": "more", "B": "it's off", "C": "1"})
	equal(t, "merged JSON", strings.Join(strings.Fields(offline.files["s.json"]), ""), `{"t":{"keep":1,"on":false}}`)
	equal(t, "merged YAML", strings.Fields(offline.files["s.yaml"]), []string{"t:", "keep:", "1", "more:", "2"})
	equal(t, "a copy", offline.files["note"], "{{.Prompt}}\n")
	equal(t, "switches", offline.switches,
		[]string{`export B='it'\''s off'`, "export C=1", "# on the command line", "--quiet", "# in ~/s.json", `{"t": {"on": false}}`})
	equal(t, "notes", p.notes, []string{"A variant of base, with the arguments --more; the variables A; the files s.yaml note."})
}

func TestRolesHaveTheirOwnRoutes(t *testing.T) {
	p := profileOf(t, `roles = ["Planner", "worker"]
		command = ["{{.Roles.planner.URL}}", "{{.Roles.planner.Model}}", "{{.Roles.planner.Context}}", "{{.Roles.worker.URL}}"]`)
	r, err := p.render(Params{Route: Route{URL: "own"}, Roles: map[string]Route{"planner": {URL: "cloud", Model: "big", Context: 9}}, Privacy: Stock})
	equal(t, "error", err, nil)
	equal(t, "command", r.args, []string{"cloud", "big", "9", "own"})
}

// Whatever the prompt and the model's name hold, each built-in agent gets the
// prompt unchanged and never as an option, and its settings files still parse.
func TestPromptsAndModelNamesStayData(t *testing.T) {
	folder(t, nil)
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "20")
	profiles := mustSelect(t, all)
	awkward := rapid.SliceOfN(rapid.SampledFrom([]string{"{{.URL}}", "{{.Args}}", `"`, "'", `\`, "\n", "$(id)", "é", " ", ": ", "#", "&", "\x7f"}), 1, 6)
	rapid.Check(t, func(t *rapid.T) {
		prompt := "--" + strings.Join(awkward.Draw(t, "prompt"), "") + "end"
		model := "m" + strings.ReplaceAll(strings.Join(awkward.Draw(t, "model"), ""), "\x7f", "")
		privacy := rapid.SampledFrom(Levels()).Draw(t, "privacy")
		for _, p := range profiles {
			r, err := p.render(Params{Route: Route{URL: "http://127.0.0.1:1", Model: model}, Prompt: prompt, Privacy: privacy})
			if err != nil {
				t.Fatalf("%s: %v", p.Name, err)
			}
			last := r.args[len(r.args)-1]
			option, value, _ := strings.Cut(last, "=")
			if !slices.Contains([]string{r.stdin, r.files["prompt.txt"]}, prompt) && r.stdin != strings.Join(strings.Fields(prompt), " ")+"\n" &&
				(last != prompt || r.args[len(r.args)-2] != "--") && (value != prompt || !strings.HasPrefix(option, "--")) {
				t.Fatalf("%s does not get the prompt as data: %q, stdin %q", p.Name, r.args, r.stdin)
			}
			for name, text := range r.files {
				if f, ok := formats[filepath.Ext(name)]; ok {
					if _, err := f.merge(text); err != nil {
						t.Fatalf("%s: %s: %v", p.Name, name, err)
					}
				}
			}
		}
	})
}

func TestScripts(t *testing.T) {
	folder(t, nil)
	unwanted := func() ([]Edit, error) { return nil, errors.New("an agent with a shell needs no edits") }
	scriptOf := func(p *Profile, edits func() ([]Edit, error)) script.Script {
		s, err := p.Script(`echo "hi"`, edits)
		if err != nil {
			t.Fatal(err)
		}
		return *s
	}
	equal(t, "no shape given", scriptOf(profileOf(t, "command = ['x']"), unwanted), script.Script{Steps: []script.Step{{Command: `echo "hi"`}}})
	equal(t, "a closing call", scriptOf(mustSelect(t, "mini-swe-agent")[0], unwanted), script.Script{Ends: true, Steps: []script.Step{
		{Tool: "bash", Arguments: json.RawMessage(`{"command": "echo \"hi\""}`)},
		{Tool: "bash", Arguments: json.RawMessage(`{"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}`)},
	}})

	blocks := script.Step{Text: "a\n```\n<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n```\n\nb\n```\n<<<<<<< SEARCH\n=======\nmade\n>>>>>>> REPLACE\n```\n\n"}
	edits := func() ([]Edit, error) { return []Edit{{"a", "old\n", "new"}, {"b", "", "made\n"}}, nil }
	equal(t, "edit blocks", scriptOf(mustSelect(t, "aider")[0], edits), script.Script{Ends: true, Steps: []script.Step{blocks, blocks}})
}

func TestEditScriptReadsEachFileOnce(t *testing.T) {
	folder(t, nil)
	s, err := mustSelect(t, "claude-code")[0].EditScript("/w", []Edit{{"a", "1", "2"}, {"a", "2", "3"}})
	equal(t, "error", err, nil)
	equal(t, "steps", s.Steps, []script.Step{
		{Tool: "Read", Arguments: json.RawMessage(`{"file_path": "/w/a"}`)},
		{Tool: "Edit", Arguments: json.RawMessage(`{"file_path": "/w/a", "old_string": "1", "new_string": "2"}`)},
		{Tool: "Edit", Arguments: json.RawMessage(`{"file_path": "/w/a", "old_string": "2", "new_string": "3"}`)},
	})
}
