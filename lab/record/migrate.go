package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"github.com/tidwall/gjson"

	"lab/internal/userfile"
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
	request := map[string]any{}
	if run.Request != nil {
		decoder := json.NewDecoder(bytes.NewReader(run.Request))
		decoder.UseNumber() // a seed may have 64 bits
		if err := decoder.Decode(&request); err != nil {
			return err
		}
	}
	asked := gjson.GetBytes(old, "request")
	timeout := time.Duration(asked.Get("timeout").Int())
	startsWith := func(words ...string) bool {
		return len(run.Command) > len(words) && slices.Equal(run.Command[1:1+len(words)], words)
	}
	switch {
	case len(run.Drills) > 0:
		run.Kind = KindDrill
		request["drill"] = map[string]any{"names": request["drills"], "jobs": request["jobs"]}
	case startsWith("audit") || asked.Get("audit").Bool():
		run.Kind, run.Audit = KindAudit, &Audit{Deep: asked.Get("deep").Bool()}
		request["audit"] = map[string]any{"deep": run.Audit.Deep, "replies": request["replies"], "hold": time.Duration(asked.Get("hold").Int()).String()}
		labelAudit(run)
	case startsWith("agents", "check"):
		full, wait := checkFlags(run.Command)
		run.Kind, run.Check = KindCheck, &Check{Full: full, WaitSeconds: wait.Seconds()}
		request["check"] = map[string]any{"full": full, "wait": wait.String()}
		timeout -= wait
	case gjson.GetBytes(old, "race").Bool():
		run.Kind = KindRace
	default:
		run.Kind = KindRun
	}
	request["timeout"] = timeout.String()
	if run.Request, err = json.Marshal(request); err != nil {
		return err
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

// labelAudit gives labels to an audit's trials. Format 1 stored "this trial gets answers" as repeat 2.
func labelAudit(run *Run) {
	for i, key := range run.Plan {
		if key.Task == "hostile-repository" {
			run.Plan[i].Label = Hostile
		} else if run.Audit.Deep && key.Repeat == 2 {
			run.Plan[i].Label, run.Plan[i].Repeat = Answered, 1
		}
	}
	if run.Audit.Deep {
		run.Settings.Repeats = 1
	}
}

// checkFlags reads --full and --wait from the command of a check, which is all that format 1 stored of them.
func checkFlags(command []string) (full bool, wait time.Duration) {
	var given userfile.Duration
	flags := pflag.FlagSet{ParseErrorsAllowlist: pflag.ParseErrorsAllowlist{UnknownFlags: true}}
	flags.BoolVar(&full, "full", false, "")
	flags.TextVar(&given, "wait", given, "")
	_ = flags.Parse(command) // the check ran, so its flags are valid
	if full && !flags.Changed("wait") {
		return true, 3 * time.Minute
	}
	return full, given.Duration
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
		t.Label, t.Repeat = Answered, 1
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
