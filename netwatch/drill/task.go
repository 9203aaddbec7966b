package drill

import (
	"encoding/json"
	"io/fs"
	"time"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/tools/txtar"
)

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
