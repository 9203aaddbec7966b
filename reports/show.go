package reports

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/term"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/lab/record"
	"lab/reports/internal/evidence"
	"lab/reports/internal/listing"
	"lab/reports/internal/pool"
)

// ListTrials prints the finished trials of a run that pass the filter, one a line or as a JSON array.
func ListTrials(w io.Writer, dir string, filter Filter, asJSON bool) error {
	f := record.Folder(dir)
	run, err := f.Run()
	if err != nil {
		return err
	}
	if filter, err = filter.resolve(run); err != nil {
		return err
	}
	trials, finished := []*record.Trial{}, 0
	for _, key := range run.Plan {
		t, _ := pool.Record(f, key)
		if t == nil {
			continue
		}
		finished++
		if filter.allows(t) {
			trials = append(trials, t)
		}
	}
	slices.SortFunc(trials, pool.Order)
	if asJSON {
		return encodeIndented(w, trials)
	}
	return listing.Trials(w, run, trials, finished)
}

// View says how ShowTrial prints.
type View struct {
	JSON    bool // the whole record, as one object
	Full    bool // long texts are not shortened
	Message int  // only this message, counted from 1, in full
}

// The most of a diff or a log that ShowTrial reads.
const shownFileLimit = 16 << 20

// ShowTrial prints one trial: its verdict, conversation, attempts to go online and diff.
// The name is its id, or a part that no other id has.
func ShowTrial(w io.Writer, dir, name string, view View) error {
	f := record.Folder(dir)
	run, t, err := findTrial(f, name)
	if err != nil {
		return err
	}
	d, _ := evidence.Read(f, t, shownFileLimit) // it names the files that cannot be read
	switch {
	case view.Message < 0 || view.Message > len(d.Transcript):
		return hint.Usagef("%s has no message %d: it has %d, counted from 1", t.ID, view.Message, len(d.Transcript))
	case view.Message > 0 && view.JSON:
		return encodeIndented(w, d.Transcript[view.Message-1])
	case view.Message > 0:
		return listing.Message(w, d, view.Message-1)
	case view.JSON:
		return encodeIndented(w, d)
	default:
		return listing.Trial(w, run, d, view.Full)
	}
}

// Body names one of the three bodies of an exchange with the model.
type Body string

// The bodies.
const (
	Request   Body = "request"   // as the agent sent it
	Forwarded Body = "forwarded" // as the server got it, after lab's edits
	Reply     Body = "reply"     // as the agent got it
)

// ShowBody writes the exact bytes of a body of a trial's exchange n, counted from 1.
// Only on a terminal are control characters spelled out.
func ShowBody(w io.Writer, dir, name string, n int, which Body) error {
	f := record.Folder(dir)
	_, t, err := findTrial(f, name)
	if err != nil {
		return err
	}
	bodies, err := f.Bodies(t.ID, n-1)
	if errors.Is(err, fs.ErrNotExist) {
		return hint.With(hint.Usagef("the record of %s has no request %d", t.ID, n), "lab show %s %s lists its requests", hint.Quote(dir), hint.Quote(t.ID))
	} else if err != nil {
		return err
	}
	body := bodies.Request
	if which == Reply {
		body = bodies.Reply
	} else if which == Forwarded && len(bodies.Forwarded) > 0 {
		body = bodies.Forwarded
	}
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		body = []byte(plain.Text(string(body)) + "\n")
	}
	_, err = w.Write(body)
	return err
}

// encodeIndented also escapes the control and direction characters that JSON would let through to a terminal.
func encodeIndented(w io.Writer, v any) error {
	var data strings.Builder
	enc := json.NewEncoder(&data)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	if err := enc.Encode(v); err != nil {
		return err
	}
	_, err := io.WriteString(w, unprintable.ReplaceAllStringFunc(data.String(), func(c string) string {
		return fmt.Sprintf(`\u%04x`, []rune(c)[0])
	}))
	return err
}

var unprintable = regexp.MustCompile(`[\x{7f}-\x{9f}\x{61c}\x{200e}\x{200f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)
