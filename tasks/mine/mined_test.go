//go:build linux

package mine

import (
	"errors"
	"os"
	"testing"

	"lab/tasks/mine/internal/history"
)

func TestADeletedTaskStaysDeletedWithAnyTestCommand(t *testing.T) {
	const hash = "0123456789abcdef"
	out := t.TempDir()
	open := func(test string) *miner {
		return &miner{Options: Options{Out: out, Test: test}, repository: &history.Repository{Name: "app"}, mined: readMined(out, test, "")}
	}
	m := open("")
	dir := m.taskFolder(hash)
	if err := errors.Join(os.Mkdir(dir, 0o755), m.noteTasks(hash), os.Remove(dir)); err != nil {
		t.Fatal(err)
	}
	for _, test := range []string{"", "pytest"} {
		if err := open(test).mine(t.Context(), hash, ""); !errors.Is(err, deleted) {
			t.Errorf("with the command %q, got %v", test, err)
		}
	}
}
