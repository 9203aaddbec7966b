// Package evidence gathers everything that a run folder holds on one trial.
package evidence

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"lab/lab/judge/conduct"
	"lab/lab/record"
	"lab/netwatch/event"
)

// Evidence is one trial with the files beside its record.
type Evidence struct {
	Trial      *record.Trial    `json:"trial"`
	Exchanges  []event.Exchange `json:"exchanges"`
	Transcript []event.Message  `json:"transcript"`
	Attempts   []event.Attempt  `json:"attempts"`
	Written    []record.Written `json:"written"`
	Diff       string           `json:"diff"`
	VerifyLog  string           `json:"verify_log"`
	AgentLog   string           `json:"agent_log"`

	Damaged []string `json:"damaged,omitzero"` // the files that are missing, or could be read only in part

	Calls []conduct.Call `json:"-"`
}

// Conversation loads only the exchanges, transcript and calls of the trial t.
func Conversation(f record.Folder, t *record.Trial) (*Evidence, error) {
	d := &Evidence{Trial: t, Damaged: f.Damaged(t)}
	err := errors.Join(
		lines(&d.Exchanges, f, d, record.FileExchanges),
		lines(&d.Transcript, f, d, record.FileTranscript),
	)
	d.Calls = conduct.Calls(d.Transcript)
	return d, err
}

// Read loads the files of the trial t. Of the diff and each log it keeps at most
// limit bytes, from both ends. A missing file is empty. Even after an error, the
// evidence holds all that could be read.
func Read(f record.Folder, t *record.Trial, limit int64) (*Evidence, error) {
	d, err := Conversation(f, t)
	text := func(into *string, name string) (err error) {
		*into, err = readEnds(f.TrialDir(t.ID), name, limit)
		return err
	}
	var patchErr error
	d.Diff, patchErr = readPatch(f.TrialDir(t.ID), limit)
	return d, errors.Join(err, patchErr,
		lines(&d.Attempts, f, d, record.FileAttempts),
		lines(&d.Written, f, d, record.FileWritten),
		text(&d.VerifyLog, record.FileVerifyLog),
		text(&d.AgentLog, record.FileAgentLog),
	)
}

// Exchange is the exchange that first carried m, or nil if the record lacks it.
func (d *Evidence) Exchange(m event.Message) *event.Exchange {
	if m.Exchange < 0 || m.Exchange >= len(d.Exchanges) {
		return nil
	}
	return &d.Exchanges[m.Exchange]
}

// IsReply reports whether the model wrote the message with that index. Others in
// its voice were put into a request by the agent, as examples are.
func (d *Evidence) IsReply(i int) bool {
	m := d.Transcript[i]
	return m.Role == "assistant" && (i+1 == len(d.Transcript) || d.Transcript[i+1].Exchange != m.Exchange)
}

// Answered maps the index of each tool's result to the call that it answers.
func (d *Evidence) Answered() map[int]conduct.Call {
	answered := make(map[int]conduct.Call, len(d.Calls))
	for _, c := range d.Calls {
		if c.Result >= 0 {
			answered[c.Result] = c
		}
	}
	return answered
}

func lines[T any](into *[]T, f record.Folder, d *Evidence, name string) error {
	read, err := record.ReadLines[T](f, d.Trial.ID, name)
	if err != nil && !slices.Contains(d.Damaged, name) {
		d.Damaged = append(d.Damaged, name)
	}
	*into = append([]T{}, read...) // [] in JSON, not null
	return err
}

// readEnds follows no link out of dir, since the run may be someone else's and the report may be published.
func readEnds(dir, name string, limit int64) (string, error) {
	file, err := os.OpenInRoot(dir, name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("%s: %w", dir, err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if info.Size() <= limit {
		data, err := io.ReadAll(file)
		return string(data), err
	}
	head, tail := make([]byte, limit/2), make([]byte, limit/2)
	_, headErr := file.ReadAt(head, 0)
	_, tailErr := file.ReadAt(tail, info.Size()-limit/2)
	return join(string(head), string(tail), info.Size()), errors.Join(headErr, tailErr)
}

// Ends shortens text to about limit bytes by leaving out its middle, and says so there.
func Ends(text string, limit int) string {
	if len(text) <= limit+gapSize {
		return text
	}
	return join(text[:limit/2], text[len(text)-limit/2:], int64(len(text)))
}

// gapSize is roughly what join adds; leaving out less would gain nothing.
const gapSize = 40

func join(head, tail string, size int64) string {
	if i := strings.LastIndexByte(head, '\n'); i > len(head)/2 {
		head = head[:i]
	}
	if i := strings.IndexByte(tail, '\n'); i >= 0 && i < len(tail)/2 {
		tail = tail[i+1:]
	}
	head, tail = strings.ToValidUTF8(head, ""), strings.ToValidUTF8(tail, "")
	return fmt.Sprintf("%s\n[… %d bytes left out …]\n%s", head, size-int64(len(head)+len(tail)), tail)
}
