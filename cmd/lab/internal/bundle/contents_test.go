//go:build linux

package bundle

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lab/internal/version"
	"lab/lab"
	"lab/lab/experiment"
	"lab/lab/plan"
)

// project makes an experiment with a file of each kind that users bring, and enters its folder.
func project(t *testing.T) (string, experiment.Request) {
	dir := folder(t, map[string]string{
		"lab.toml":                 "repeats = 2\n",
		"mine.toml":                "command = [\"bash\", \"agent.sh\"]\n",
		"agent.sh":                 "true\n",
		"built.toml":               "command = [\"agent\"]\ninstall.path = \"build\"\n",
		"build/agent":              "#!/bin/sh\n",
		"build/.npmrc":             "",
		"build/.git/config":        "a remote with a password",
		"config/agents/house.toml": "extends = \"pi\"\n",
		"config/agents/other.toml": "extends = \"pi\"\n",
		"task/prompt.txt":          "Do it.",
		"task/workspace/.npmrc":    "a token",
		"task/workspace/a":         "a",
		"task/.git/config":         "a remote with a password",
		"shared.sh":                "exit 1\n",
		".env":                     "a key",
	})
	t.Chdir(dir)
	t.Setenv("LAB_CONFIG", filepath.Join(dir, "config"))
	must(t, os.Symlink("../shared.sh", "task/verify.sh"), os.Symlink("../../.env", "task/workspace/link"))
	return dir, experiment.Request{Config: "lab.toml", Settings: experiment.Settings{Agents: []string{"mine.toml", "built.toml", "house"}, Tasks: []string{"./task", "error-count"}}}
}

func survey(t *testing.T, opts experiment.Request) (*plan.Plan, *stock) {
	planned, err := lab.Survey(t.Context(), opts, nil)
	must(t, err)
	s, err := takeStock(planned)
	must(t, err)
	s.Lab = version.String()
	return planned, s
}

func TestOnlyWhatTheExperimentReadsIsPacked(t *testing.T) {
	dir, opts := project(t)
	here, s := survey(t, opts)
	_, workDir, err := pack(t, s.addTo).Unpack(t.Context(), filepath.Join(t.TempDir(), "x"))
	must(t, err)
	there := filepath.Join(filepath.Dir(workDir), dir)

	var got []string
	must(t, walk(there, func(_, below string, info os.FileInfo) error {
		if !info.IsDir() {
			got = append(got, info.Mode().String()[:1]+below)
		}
		return nil
	}))
	want := []string{
		"-/agent.sh", "-/build/agent", "-/built.toml", "-/config/agents/house.toml", "-/lab.toml", "-/mine.toml",
		"-/task/prompt.txt", "-/task/verify.sh", "-/task/workspace/.npmrc", "-/task/workspace/a", "L/task/workspace/link",
	}
	if !slices.Equal(got, want) {
		t.Errorf("packed\n%q, want\n%q", got, want)
	}
	if got := s.likelySecrets(); !slices.Equal(got, []string{dir + "/task/workspace/.npmrc"}) {
		t.Errorf("it would warn of %q", got)
	}

	t.Chdir(there)
	if unpacked, _ := survey(t, opts); unpacked.Ready[0].Digest != here.Ready[0].Digest {
		t.Error("the task has another digest there")
	}
}

func TestHolds(t *testing.T) {
	edit := func(file string) func(*experiment.Request) error {
		return func(*experiment.Request) error {
			text, _ := os.ReadFile(file)
			return os.WriteFile(file, append(text, "# more\n"...), 0)
		}
	}
	for name, c := range map[string]struct {
		change func(*experiment.Request) error
		want   string
	}{
		"fewer agents":    {func(o *experiment.Request) error { o.Agents = o.Agents[:1]; return nil }, ""},
		"another file":    {edit(".env"), ""},
		"lab.toml":        {edit("lab.toml"), "lab.toml has changed"},
		"a script":        {edit("agent.sh"), "the agent mine has changed"},
		"a local build":   {edit("build/agent"), "the agent built has changed"},
		"a named profile": {edit("config/agents/house.toml"), "the agent house has changed"},
		"a linked file":   {edit("shared.sh"), "the task task has changed"},
		"another agent":   {func(o *experiment.Request) error { o.Agents = []string{"other"}; return nil }, "does not hold the agent other"},
		"all agents":      {func(o *experiment.Request) error { o.Agents = []string{"all"}; return nil }, "does not hold the agent"},
		"another task":    {func(o *experiment.Request) error { o.Tasks = []string{"traps"}; return nil }, "does not hold the task"},
		"another base":    {func(o *experiment.Request) error { o.BaseImage = "debian:12"; return nil }, "does not hold the base image"},
	} {
		t.Run(name, func(t *testing.T) {
			_, opts := project(t)
			_, packed := survey(t, opts)
			must(t, c.change(&opts))
			now, _ := survey(t, opts)
			err := (&Bundle{Contents: packed.Contents}).Holds(now)
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestAnAgentThatWasLeftOutCannotBeNamed(t *testing.T) {
	project(t)
	all, packed := survey(t, experiment.Request{Settings: experiment.Settings{Agents: []string{"all"}}})
	b := &Bundle{Contents: packed.Contents}
	b.LeftOut = []string{"pi"}
	must(t, b.Holds(all))
	if named, _ := survey(t, experiment.Request{Settings: experiment.Settings{Agents: []string{"all", "pi"}}}); b.Holds(named) == nil {
		t.Error("the bundle is said to hold pi")
	}
}
