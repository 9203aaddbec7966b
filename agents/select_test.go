package agents

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"lab/internal/hint"
	"lab/internal/userfile"
)

// folder makes a folder of files, and hides the user's own profiles.
func folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("LAB_CONFIG", filepath.Join(dir, "config"))
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func mustSelect(t testing.TB, names ...string) []*Profile {
	t.Helper()
	profiles, err := Select(names, Variants{})
	if err != nil {
		t.Fatal(err)
	}
	return profiles
}

// profileOf reads text as agent.toml.
func profileOf(t testing.TB, text string) *Profile {
	t.Helper()
	return mustSelect(t, filepath.Join(folder(t, map[string]string{"agent.toml": text}), "agent.toml"))[0]
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

func namesOf(profiles []*Profile) (names []string) {
	for _, p := range profiles {
		names = append(names, p.Name)
	}
	return names
}

func TestAllIsTheWholeField(t *testing.T) {
	folder(t, nil)
	equal(t, "all", namesOf(mustSelect(t, "ALL", "pi")), strings.Fields(`aider atomic-agent claude-code cline code-puppy codex continue
		copilot crush deepagents deepseek-harness goose gptme grok-build hermes kilo kimi-code letta-code mini-swe-agent mistral-vibe
		nanocoder oh-my-pi openclaw opencode openhands pi qwen-code terminus-2 whet`))
	equal(t, "popular", namesOf(mustSelect(t, "Popular")), strings.Fields("claude-code cline codex opencode pi"))
}

func TestVersionsStandSideBySide(t *testing.T) {
	folder(t, nil)
	profiles := mustSelect(t, "pi", " Pi @ v1.9.0", "pi@1.9.0")
	equal(t, "names", namesOf(profiles), []string{"pi", "pi@1.9.0"})
	equal(t, "version, date and lock files", []string{profiles[1].Recipe.Version, profiles[1].Recipe.Before, profiles[1].Recipe.lock}, []string{"1.9.0", "", ""})
	equal(t, "selected again", mustSelect(t, profiles[1].Source)[0], profiles[1])
}

func TestOwnProfilesReplaceAndExtendBuiltInOnes(t *testing.T) {
	folder(t, map[string]string{
		"config/agents/pi.toml":     "extends = 'pi'\nargs = ['--mine']",
		"config/agents/Other.TOML":  "command = ['true']",
		"config/agents/broken.toml": "command = ",
		"config/agents/.#pi.toml":   "an editor's lock",
	})
	variants := Variants{File: "lab.toml", Definitions: []Definition{{Name: "pi-2", Extends: "pi", settings: settings{Args: []string{"--two"}}}}}
	profiles, err := Select([]string{"pi-2", "other"}, variants)
	if err != nil {
		t.Fatal(err)
	}
	r := mustRender(t, profiles[0], Stock)
	equal(t, "arguments", r.args[len(r.args)-2:], []string{"--mine", "--two"})
	if _, err := Select([]string{"broken"}, variants); err == nil || !strings.Contains(err.Error(), "broken.toml:1") {
		t.Errorf("a broken profile gave %v", err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	const run = "command = ['x']\n"
	for _, c := range []struct{ name, file, want string }{
		{name: "codx", want: `did you mean "codex"?`},
		{name: "codex@newest", want: "not an exact version"},
		{name: "codex@", want: "not an exact version"},
		{name: "crush@0.1.0", want: "not installed from a registry"},
		{name: "./agent", want: "ends in .toml"},
		{name: "absent.toml", want: "no such file"},
		{name: " ", want: "no agent was named"},
		{file: "", want: "has no command"},
		{file: "comand = ['x']", want: `did you mean "command"?`},
		{file: "command = 'x y'", want: "agent.toml:1"},
		{file: run + "name = '../x'", want: "cannot be an agent's name"},
		{file: run + "name = 'all'", want: "cannot be an agent's name"},
		{file: run + "api = 'chatt'", want: `did you mean "chat"?`},
		{file: "command = ['{{.Url}}']", want: `did you mean "URL"?`},
		{file: "command = ['{{.Prompt']", want: "unclosed action"},
		{file: "command = ['{{.Roles.worker.URL}}']", want: `roles = ["worker"]`},
		{file: run + "privacy.offline.env.A = '{{.Promt}}'", want: `did you mean "Prompt"?`},
		{file: run + "privacy.ofline.env.A = '1'", want: `did you mean "offline"?`},
		{file: run + "env.'A=B' = '1'", want: "not a variable's name"},
		{file: run + "files.'../x' = ''", want: "not in the agent's home"},
		{file: run + "files.'/etc/x' = ''", want: "not in the agent's home"},
		{file: run + "copy.x = 'absent'", want: "no such file"},
		{file: run + "install.npm = 'x'", want: "not an exact version"},
		{file: run + "install.npm = 'x@1.0.0'", want: `its version goes in "version"`},
		{file: run + "install = {npm = 'x', pypi = 'y', version = '1.0'}", want: "only one of"},
		{file: run + "install.pypi_extra = ['--no-binary=:all:']", want: "not a package"},
		{file: run + "install.pypi_extra = ['x @ https://example.test/x.tar.gz']", want: "not a package"},
		{file: run + "install.path = 'absent'", want: "no such file"},
		{file: run + "install.url = 'https://example.test/x.tgz'", want: "needs a checksum"},
		{file: run + "install = {url = 'https://example.test/x', sha256.amd64 = 'ab'}", want: "64 hexadecimal"},
		{file: run + `rehearsal.shell = {tool = 'sh', arguments = '{"c": "{{.Command}}"}'}`, want: "not a JSON object"},
		{file: "extends = 'pi'\nfiles.'.pi/agent/models.json' = '{'", want: "cannot merge"},
		{file: "extends = 'agent.toml'", want: "extends itself"},
		{file: "extends = 'cdex'", want: `did you mean "codex"?`},
	} {
		dir := folder(t, map[string]string{"agent.toml": c.file})
		if c.name == "" {
			c.name = filepath.Join(dir, "agent.toml")
		}
		_, err := Select([]string{c.name}, Variants{})
		if err == nil || hint.Status(err) != hint.StatusUsage || !strings.Contains(err.Error()+"\n"+hint.Of(err), c.want) {
			t.Errorf("%s %q: got %v (%s), want a usage error with %q", c.name, c.file, err, hint.Of(err), c.want)
		}
	}
}

func TestTwoFilesCannotShareAName(t *testing.T) {
	dir := folder(t, map[string]string{"pi.toml": "command = ['x']"})
	if _, err := Select([]string{"pi", filepath.Join(dir, "pi.toml")}, Variants{}); err == nil {
		t.Error("two rows would both be pi")
	}
}

func TestProfilesReadTheSameHoweverSaved(t *testing.T) {
	const clean = `name = "mine"
api = "chat"
command = ["run", "{{.Prompt}}"]
[install]
npm = "mine"
version = "1.0.0"
[privacy.telemetry-off.files]
"a.txt" = """
one
two
"""
`
	want := profileOf(t, clean)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for how, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark": "\uFEFF" + clean,
		"UTF-16":          utf16,
		"no last newline": strings.TrimSpace(clean),
		"capitals":        strings.NewReplacer(`name = "mine"`, `Name = "Mine"`, "chat", "Chat", "[install]", "[INSTALL]", "telemetry-off", "Telemetry-Off").Replace(clean),
		"stray spaces":    strings.NewReplacer(`"mine"`, `" mine " `, "1.0.0", "1.0.0 ", "chat", " chat", `"run"`, `" run"`, `"a.txt"`, `" ~/a.txt"`).Replace(clean),
	} {
		got := profileOf(t, text)
		got.Source, got.read = want.Source, want.read
		equal(t, how, got, want)
	}
}

func TestOnlyNamedFilesEnterTheJail(t *testing.T) {
	dir := folder(t, map[string]string{
		"agent.toml": `command = ["python3", "agent.py", "{{.Prompt}}"]`,
		"agent.py":   "", "tools.py": "", ".env": "", "verify.sh": "", "task/hidden/test.py": "", "PROMPT": "",
		"other/more.toml": "extends = '../agent.toml'\nargs = ['--config', 'more.json']", "other/more.json": "",
	})
	p := mustSelect(t, filepath.Join(dir, "other/more.toml"))[0]
	equal(t, "files", p.Beside, map[string]string{
		"agent.py": filepath.Join(dir, "agent.py"), "tools.py": filepath.Join(dir, "tools.py"), "more.json": filepath.Join(dir, "other/more.json"),
	})
	equal(t, "command", mustRender(t, p, Stock).args,
		[]string{"python3", "/opt/lab/agent/local/agent.py", "PROMPT", "--config", "/opt/lab/agent/local/more.json"})
}

func TestAVariantSharesItsParentsInstall(t *testing.T) {
	folder(t, nil)
	for _, parent := range mustSelect(t, all) {
		variant := profileOf(t, fmt.Sprintf("extends = %q\nargs = ['--more']", parent.Name))
		equal(t, parent.Name, Digest(variant.Recipe), Digest(parent.Recipe))
	}
}

func TestALocalBuildDropsTheRegistrysRecipe(t *testing.T) {
	dir := folder(t, map[string]string{"dev.toml": "extends = 'opencode'\ninstall.path = 'opencode'", "opencode": ""})
	p := mustSelect(t, filepath.Join(dir, "dev.toml"))[0]
	equal(t, "recipe", Digest(p.Recipe), Digest(Recipe{Path: filepath.Join(dir, "opencode")}))
	equal(t, "version", p.Version(), "")
	if !slices.ContainsFunc(p.notes, func(s string) bool { return strings.HasPrefix(s, "A variant of opencode") }) {
		t.Errorf("the notes do not say that it is a variant: %q", p.notes)
	}
}

func FuzzProfile(f *testing.F) {
	for _, name := range []string{"codex", "aider", "crush", "deepseek-harness"} {
		data, _ := builtIn.ReadFile("profiles/" + name + ".toml")
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		e := parse("fuzz.toml", userfile.Text(data))
		if e.err != nil || len(e.Copy)+len(e.Privacy.Stock.Copy)+len(e.Privacy.TelemetryOff.Copy)+len(e.Privacy.Offline.Copy) > 0 {
			return // copies would read this machine's files
		}
		p, err := Profile{}.derive(e.Definition, "")
		if err != nil {
			return
		}
		r := mustRender(t, p, Offline)
		for name := range r.files {
			if !filepath.IsLocal(name) {
				t.Errorf("%q is outside the home", name)
			}
		}
		if len(r.args) == 0 {
			t.Error("an accepted profile has no command")
		}
	})
}
