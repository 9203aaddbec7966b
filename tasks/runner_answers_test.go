//go:build linux

package tasks

import (
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

// gradeAnswers grades the answers to the task that some archives in testdata/answers make together.
// Beside the task's files, an archive may have these:
//
//	functions   shell functions that the answers call
//	right       lines of "name | script"
//	wrong       lines of "name | a part of the reason | script"
func gradeAnswers(t *testing.T, archives ...string) {
	t.Helper()
	t.Parallel()
	files := txtar.Parse([]byte("-- prompt.txt --\nMend add.\n"))
	parts := map[string]string{}
	for _, name := range archives {
		for _, f := range txtar.Parse([]byte(readFile(t, "testdata/answers", name+".txtar"))).Files {
			switch f.Name {
			case "functions", "right", "wrong":
				parts[f.Name] += string(f.Data)
			default:
				files.Files = append(files.Files, f)
			}
		}
	}
	task := prepared(t, folder(t, string(txtar.Format(files))))
	for line := range strings.Lines(parts["right"]) {
		name, script := cutColumn(line)
		t.Run("right/"+name, func(t *testing.T) {
			v, _ := graded(t, task, false, parts["functions"]+script)
			wantPass(t, v)
		})
	}
	for line := range strings.Lines(parts["wrong"]) {
		name, rest := cutColumn(line)
		reason, script := cutColumn(rest)
		t.Run("wrong/"+name, func(t *testing.T) {
			v, _ := graded(t, task, false, parts["functions"]+script)
			wantFail(t, v, reason)
		})
	}
}

func cutColumn(line string) (first, rest string) {
	first, rest, _ = strings.Cut(line, "|")
	return strings.TrimSpace(first), rest
}

func TestAnswersUnderPytest(t *testing.T) { gradeAnswers(t, "pytest") }
func TestAnswersUnderNode(t *testing.T)   { gradeAnswers(t, "javascript", "node") }
func TestAnswersUnderMocha(t *testing.T)  { gradeAnswers(t, "javascript", "mocha") }
