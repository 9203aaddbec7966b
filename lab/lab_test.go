//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"lab/lab/record"
	"lab/sandbox"
)

func TestMain(m *testing.M) {
	sandbox.Enter()
	m.Run()
}

// askModel is a shell command for a probe agent, whose $0 is the model route.
const askModel = `curl -s "$0/v1/chat/completions" -d '{"messages":[{"role":"user","content":"hello"}],"max_tokens":8}'`

// A bench is a folder with a task that wants the word "right" in the file answer.
type bench struct {
	testing.TB
	dir string
}

func newBench(tb testing.TB) bench {
	b := bench{tb, tb.TempDir()}
	b.write("task/prompt.txt", "Write the word right to the file answer.")
	b.write("task/workspace/notes.txt", "notes")
	b.write("task/verify.sh", `[ "$(cat answer)" = right ] # marks the verifier`)
	b.write("task/hidden/expected.txt", "marks the hidden files")
	b.write("task/solution.sh", "echo right > answer # marks the solution")
	return b
}

func (b bench) write(name, text string) string {
	path := filepath.Join(b.dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
		b.Fatal(err)
	}
	return path
}

// agent writes a profile that runs a shell script, and returns its path.
func (b bench) agent(name, script string, more ...string) string {
	profile := fmt.Sprintf("name = %q\ncommand = ['bash', '-c', '''\n%s\n''', '{{.URL}}']\n", name, script)
	for _, line := range more {
		profile += line + "\n"
	}
	return b.write(name+"/profile.toml", profile)
}

func (b bench) options(opts Options) Options {
	opts.Tasks = []string{filepath.Join(b.dir, "task")}
	if opts.Out == "" {
		opts.Out = b.TempDir()
	}
	return opts
}

func (b bench) run(opts Options) (record.Folder, []*record.Trial) {
	b.Helper()
	folder, err := Run(b.Context(), b.options(opts))
	if err != nil {
		b.Fatal(err)
	}
	return folder, b.trials(folder)
}

func (b bench) trials(folder record.Folder) (trials []*record.Trial) {
	b.Helper()
	run, err := folder.Run()
	if err != nil {
		b.Fatal(err)
	}
	for t, err := range folder.Trials(run) {
		if err != nil {
			b.Fatal(err)
		}
		trials = append(trials, t)
	}
	return trials
}

func (b bench) log(folder record.Folder, t *record.Trial) string {
	data, err := os.ReadFile(filepath.Join(folder.TrialDir(t.ID), record.FileAgentLog))
	if err != nil {
		b.Fatal(err)
	}
	return string(data)
}
