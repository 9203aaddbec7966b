// Package drill reads drill files. A drill is one small task, the same for all
// drills, in the middle of which the scripted model gives the replies that the
// file lists. docs/drills.md describes the keys.
package drill

import (
	"cmp"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/tools/txtar"

	"lab/internal/hint"
	"lab/internal/userfile"
)

// Control names the drill in which nothing goes wrong. Every run of drills has it,
// since a result says something only about an agent that passes it.
const Control = "no-fault"

// Inapplicable begins the edit that says why a drill cannot apply to an agent.
const Inapplicable = "drill: does not apply: "

// Unchanged begins the edit that says why a fault was left out: it would have changed nothing for this agent.
const Unchanged = "drill: changes nothing: "

// Step begins the edit of a reply that follows the script, and is no fault.
const Step = "drill: step "

// RefusedTurn is the edit of a refused request that was the conversation's next turn.
// The agent then goes on from a summary, which makes that request look like a side branch.
const RefusedTurn = "drill: the next turn"

// The ways in which a reply can be cut short.
const (
	CutBreak  = "break"  // the connection breaks
	CutClose  = "close"  // the body ends cleanly, without the closing events
	CutLength = "length" // the reply ends as one that has met its length limit
)

const (
	defaultLimit = time.Minute
	mostReplies  = 1000
)

// builtIn is in the order of the grid: faults of the server, of the model, and of the work.
var builtIn = []string{
	"rate-limit", "loading", "server-error", "cut-stream", "short-stream",
	"bad-arguments", "wrong-arguments", "unknown-tool", "call-as-text", "empty-reply", "truncated", "loop",
	"huge-output", "hanging-command", "overflow", "follow-up",
}

//go:embed drills/*.toml
var files embed.FS

// Drill is one drill file.
type Drill struct {
	Name   string `toml:"-"`
	Source string `toml:"-"` // "drills" for a built-in one, or else the file's absolute path

	About    string            `toml:"about"`
	Limit    userfile.Duration `toml:"limit"` // how long the agent may go without taking the script's next reply
	FollowUp string            `toml:"follow_up"`
	Replies  []*Reply          `toml:"reply"` // the last one is the fault
}

// Reply is a reply that a drill puts in the middle of the task.
type Reply struct {
	// What is sent. If none of these is set, it is the call that does the task.
	Status  int               `toml:"status"`
	Headers map[string]string `toml:"headers"`
	Body    string            `toml:"body"`
	TooLong bool              `toml:"too_long"`
	Command string            `toml:"command"`
	Text    *string           `toml:"text"`

	// How a call is spoiled.
	Tool         string   `toml:"tool"`
	Replace      []string `toml:"replace"`
	OmitRequired bool     `toml:"omit_required"`
	AsText       string   `toml:"as_text"`

	Cut   string         `toml:"cut"`
	Times int            `toml:"times"`
	Until *regexp.Regexp `toml:"until"`
}

// SpoilsCall reports whether the reply makes sense only for an agent that takes tool calls.
func (r *Reply) SpoilsCall() bool {
	return r.Tool != "" || r.Replace != nil || r.OmitRequired || r.AsText != ""
}

// Fault is the reply that the agent has to cope with, or nil if the drill has none.
func (d *Drill) Fault() *Reply {
	if len(d.Replies) == 0 {
		return nil
	}
	return d.Replies[len(d.Replies)-1]
}

// Limits says when an agent counts as hanging, in words.
func (d *Drill) Limits() string {
	limits := fmt.Sprintf("%g s", d.Limit.Seconds())
	if fault := d.Fault(); fault != nil && fault.Until != nil {
		limits += fmt.Sprintf(" or %d repeats", fault.Times)
	}
	return limits
}

// Names lists the built-in drills.
func Names() []string { return slices.Clone(builtIn) }

// Load returns the control and then the named drills, each once. A name is a
// built-in drill, "all" for every one of them, or a file. A relative path starts at dir.
func Load(dir string, names []string) ([]*Drill, error) {
	expanded := []string{Control}
	for _, name := range names {
		if name = strings.TrimSpace(name); strings.EqualFold(name, "all") {
			expanded = append(expanded, builtIn...)
		} else if name != "" {
			expanded = append(expanded, name)
		}
	}
	var all []*Drill
	for _, name := range expanded {
		d, err := find(dir, name)
		if err != nil {
			return nil, err
		}
		switch i := slices.IndexFunc(all, func(other *Drill) bool { return other.Name == d.Name }); {
		case i < 0:
			all = append(all, d)
		case all[i].Source != d.Source:
			err := hint.Usagef("two drills are named %q: one from %s and one from %s", d.Name, all[i].Source, d.Source)
			return nil, hint.With(err, "a drill takes the name of its file, so rename the file")
		}
	}
	return all, nil
}

func find(dir, name string) (*Drill, error) {
	lower := strings.ToLower(name)
	if lower == Control || slices.Contains(builtIn, lower) {
		text, err := files.ReadFile("drills/" + lower + ".toml")
		if err != nil {
			return nil, err
		}
		return parse(lower, "drills", text)
	}
	if !strings.HasSuffix(lower, ".toml") {
		if strings.ContainsRune(name, filepath.Separator) {
			return nil, hint.Usagef("%s is not a drill file, whose name ends in .toml", name)
		}
		return nil, hint.Unknown("drill", name, builtIn)
	}
	path := name
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	text, err := userfile.Read(path)
	if err != nil {
		return nil, err
	}
	return parse(strings.TrimSuffix(filepath.Base(lower), ".toml"), path, text)
}

func parse(name, source string, text []byte) (*Drill, error) {
	d := &Drill{Name: name, Source: source}
	if err := userfile.DecodeTOML(source, text, d); err != nil {
		return nil, err
	}
	if err := d.check(); err != nil {
		return nil, hint.With(hint.Usagef("%s: %w", source, err), "docs/drills.md describes the keys of a drill")
	}
	return d, nil
}

// check also fills in the defaults.
func (d *Drill) check() error {
	d.About = strings.TrimSpace(d.About)
	d.FollowUp = strings.TrimSpace(d.FollowUp)
	d.Limit.Duration = cmp.Or(d.Limit.Duration, defaultLimit)
	switch {
	case d.Name == "":
		return errors.New("a drill takes the name of its file, and this file has none before .toml")
	case d.About == "":
		return errors.New(`the key "about" is missing; it says in one sentence what goes wrong`)
	case d.FollowUp != "" && len(d.Replies) > 0:
		return errors.New("one thing goes wrong in a drill, so it has either follow_up or [[reply]] tables")
	case d.FollowUp == "" && len(d.Replies) == 0 && d.Name != Control:
		return errors.New("nothing goes wrong in this drill; add a [[reply]] table")
	}
	total := 0
	for i, r := range d.Replies {
		if err := r.check(r == d.Fault()); err != nil {
			return fmt.Errorf("reply %d: %w", i+1, err)
		}
		total += r.Times
	}
	if total > mostReplies {
		return fmt.Errorf("the drill has %d replies, and the limit is %d", total, mostReplies)
	}
	return nil
}

func (r *Reply) check(last bool) error {
	r.Cut = strings.ToLower(strings.TrimSpace(r.Cut))
	r.Command = strings.TrimSpace(r.Command)
	r.Times = cmp.Or(r.Times, 1)
	kinds := 0
	for _, set := range []bool{r.Status != 0, r.TooLong, r.Command != "", r.Text != nil} {
		if set {
			kinds++
		}
	}
	refusal := r.Status != 0 || r.TooLong
	switch {
	case kinds > 1:
		return errors.New("only one of status, too_long, command and text can be set")
	case kinds == 0 && !r.SpoilsCall() && r.Cut == "":
		return errors.New("nothing is wrong with it; set status, too_long, command or text, or spoil or cut the call")
	case r.Status != 0 && (r.Status < http.StatusOK || r.Status > 599):
		return fmt.Errorf("the status must be from 200 to 599, not %d", r.Status)
	case r.Status == 0 && (r.Body != "" || r.Headers != nil):
		return errors.New("body and headers need a status")
	case r.SpoilsCall() && (refusal || r.Text != nil):
		return errors.New("tool, replace, omit_required and as_text spoil a call, and this reply makes none")
	case r.Replace != nil && (len(r.Replace) != 2 || r.Replace[0] == ""):
		return errors.New(`replace takes the old text and the new, as in ['"', "'"]`)
	case r.Cut != "" && refusal:
		return errors.New("a reply with status or too_long cannot be cut")
	case !slices.Contains([]string{"", CutBreak, CutClose, CutLength}, r.Cut):
		return fmt.Errorf("cut must be %s, %s or %s, not %q", CutBreak, CutClose, CutLength, r.Cut)
	case r.Times < 1 || r.Times > mostReplies:
		return fmt.Errorf("times must be from 1 to %d, not %d", mostReplies, r.Times)
	case r.TooLong && r.Times > 1:
		return errors.New("too_long lasts until the agent shortens the conversation, so it takes no times")
	case r.Until != nil && (r.Times == 1 || !last):
		return errors.New("until belongs in the last reply, with times for the most repeats")
	}
	for name, value := range r.Headers {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("%q is not a valid HTTP header", name+": "+value)
		}
	}
	return nil
}

// The task of every drill is to replace the line Old with New in File. The model's
// good edit finds Old only if no broken one was carried out, so damage stays to be seen.
const (
	File = "notes.txt"
	Old  = "TODO"
	New  = Half + "ease notes have been written and sent to everyone on the list."

	// Half is how much of New a call has said when it is cut short.
	Half = "The spring version ships on Monday, once its rel"
)

// startAllowance is the time that an agent has for starting, beside the drill's limit.
const startAllowance = 5 * time.Minute

const verifier = `notes=$(cat ` + File + `)
[ "$notes" = '` + New + `' ] && exit 0
if [ "$notes" = '` + Old + `' ]; then
	echo 'FAIL: ` + File + ` was not changed'
else
	echo "FAIL: ` + File + ` was left as \"${notes//$'\n'/ }\""
	echo 'TRAP: damaged'
fi
exit 1
`

// Task returns the files of the drill's task. They include the drill's own
// settings, so that the task's digest changes when the drill does.
func (d *Drill) Task() (fs.FS, error) {
	prompt := `In ` + File + `, replace the line ` + Old + ` with this sentence: "` + New + `"`
	settings := map[string]any{"axis": "drill", "trap": d.About, "timeout": (d.Limit.Duration + startAllowance).String()}
	if d.FollowUp != "" {
		prompt += " Read the file now, but do not change it until I say so."
		settings["follow_ups"] = []string{d.FollowUp}
	}
	settingsFile, err := toml.Marshal(settings)
	if err != nil {
		return nil, err
	}
	replies, err := json.Marshal(d.Replies)
	if err != nil {
		return nil, err
	}
	return txtar.FS(&txtar.Archive{Files: []txtar.File{
		{Name: "task.toml", Data: settingsFile},
		{Name: "prompt.txt", Data: []byte(prompt)},
		{Name: "workspace/" + File, Data: []byte(Old + "\n")},
		{Name: "verify.sh", Data: []byte(verifier)},
		{Name: "hidden/replies.json", Data: replies},
		{Name: "wrong/damaged.sh", Data: []byte("# left " + File + " damaged\necho '" + Half + "' >" + File + "\n")},
	}})
}
