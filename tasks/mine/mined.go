//go:build linux

package mine

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"lab/internal/home"
	"lab/tasks/mine/internal/history"
)

const fileMined = ".mined.json"

const deleted = history.Dropped("you deleted its task; --commit makes it again")

// mined is fileMined: what came of each commit.
type mined struct {
	Test    string            `json:"test,omitempty"`
	Install string            `json:"install,omitempty"`
	Dropped map[string]string `json:"dropped"`        // why, by commit
	Kept    map[string]bool   `json:"kept,omitempty"` // the commits that gave a task, even if it has since been deleted
}

// readMined reads what earlier calls left in out. With other commands, the dropped commits get another try.
func readMined(out, test, install string) mined {
	var m mined
	// A file that is missing or damaged only means that its commits are tried again.
	saved, _ := os.ReadFile(filepath.Join(out, fileMined))
	if json.Unmarshal(saved, &m) != nil || m.Test != test || m.Install != install || m.Dropped == nil {
		m.Test, m.Install, m.Dropped = test, install, map[string]string{}
	}
	if m.Kept == nil {
		m.Kept = map[string]bool{}
	}
	return m
}

func (m *miner) save() error {
	file := filepath.Join(m.Out, fileMined)
	data, _ := json.MarshalIndent(m.mined, "", "  ") // plain data
	return errors.Join(renameio.WriteFile(file, data, 0o644), home.Give(file))
}

func (m *miner) taskFolder(hash string) string {
	return filepath.Join(m.Out, fmt.Sprintf("%s-%.10s", m.repository.Name, hash))
}

func (m *miner) hasTask(hash string) bool {
	_, err := os.Stat(m.taskFolder(hash))
	return err == nil
}

// noteTasks records which of the commits have a task, so that lab can tell later that one was deleted.
func (m *miner) noteTasks(commits ...string) error {
	known := len(m.mined.Kept)
	for _, hash := range commits {
		if m.hasTask(hash) {
			m.mined.Kept[hash] = true
		}
	}
	if len(m.mined.Kept) == known {
		return nil
	}
	return m.save()
}
