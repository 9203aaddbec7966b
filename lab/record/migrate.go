package record

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// This file brings what earlier releases wrote to today's format, when it is read. No other code knows their formats.
// Two releases wrote format 1. The first of them recorded less, and is known by its trials' lack of "files".

func (f Folder) migrateRun(run *Run) error {
	if run.Format == Format {
		return nil
	}
	old, err := os.ReadFile(filepath.Join(string(f), fileRun))
	if err != nil {
		return err
	}
	run.Format = Format
	startsWith := func(words ...string) bool {
		return len(run.Command) > len(words) && slices.Equal(run.Command[1:1+len(words)], words)
	}
	switch {
	case len(run.Drills) > 0:
		run.Kind = KindDrill
	case startsWith("audit") || gjson.GetBytes(old, "request.audit").Bool():
		run.Kind, run.Audit = KindAudit, &Audit{Deep: gjson.GetBytes(old, "request.deep").Bool()}
	case startsWith("agents", "check"):
		run.Kind, run.Check = KindCheck, &Check{Full: slices.Contains(run.Command, "--full")}
	case gjson.GetBytes(old, "race").Bool():
		run.Kind = KindRace
	default:
		run.Kind = KindRun
	}
	for i, m := range run.Models {
		run.Models[i].ConfigUnknown = m.Config == nil
	}
	for role, m := range run.Roles {
		m.ConfigUnknown = m.Config == nil
		run.Roles[role] = m
	}
	return nil
}

func (f Folder) migrateTrial(t *Trial) error {
	if t.Format == Format {
		return nil
	}
	old, err := os.ReadFile(filepath.Join(f.TrialDir(t.ID), FileTrial))
	if err != nil {
		return err
	}
	t.Format = Format
	switch {
	case gjson.GetBytes(old, "audit.hostile").Bool():
		t.Label = Hostile
	case gjson.GetBytes(old, "audit.answered").Bool():
		t.Label = Answered
	}
	if t.JudgedBy == "" && t.Outcome != "" && len(t.Faults) == 0 {
		t.Faults = f.impliedFaults(t)
	}
	if t.Files == nil {
		t.Files = f.impliedFiles(t)
		attempts, _ := ReadLines[event.Attempt](f, t.ID, FileAttempts) // Folder.Damaged tells of damage
		if slices.ContainsFunc(attempts, func(a event.Attempt) bool { return a.BodySize > 0 }) {
			t.Network.Unread = t.Network.Unread.Plus(event.Unread{"the lab that ran it did not record what it left unread": 0})
		}
	}
	return nil
}

// impliedFaults are the faults of a trial that the judge cannot derive again from its exchanges.
func (f Folder) impliedFaults(t *Trial) []Fault {
	if t.Fault == "" && t.Outcome == Error {
		return []Fault{{Whose: FaultOfVerifier, Text: t.Reason}}
	} else if t.Fault == "" {
		return nil
	}
	exchanges, _ := ReadLines[event.Exchange](f, t.ID, FileExchanges) // Folder.Damaged tells of damage
	for _, x := range exchanges {
		words := fmt.Sprintf("%s (HTTP %d from %s)", x.Error, x.Status, x.Path)
		if x.Error == "" {
			words = "the model server broke off its reply to " + x.Path
		} else if x.Status == 200 || x.Cut == "server" {
			words = x.Error
		}
		if words == t.Fault {
			return nil
		}
	}
	return []Fault{{Text: t.Fault}}
}

// impliedFiles has the least size of each file that the trial's own figures show to have held something.
func (f Folder) impliedFiles(t *Trial) map[string]int64 {
	files := map[string]int64{}
	for name, written := range map[string]bool{
		FileAttempts:   len(t.Network.ByOrigin) > 0 && slices.Max(slices.Collect(maps.Values(t.Network.ByOrigin))) > 0,
		FileExchanges:  t.Usage.Requests > 0,
		FileTranscript: len(t.Conduct.Tools) > 0,
	} {
		if !written {
			continue
		}
		lines, _ := os.ReadFile(filepath.Join(f.TrialDir(t.ID), name))
		files[name] = int64(len(lines))
		if len(lines) == 0 || lines[len(lines)-1] != '\n' { // it is missing, or was cut
			files[name]++
		}
	}
	return files
}
