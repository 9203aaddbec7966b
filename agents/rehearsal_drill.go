package agents

import (
	"fmt"

	"lab/netwatch/drill"
	"lab/netwatch/script"
)

// DrillScript returns the conversation of a drill: the model looks at the file,
// gives the drill's replies, and then looks again and makes the edit.
func (p *Profile) DrillScript(d *drill.Drill, workspace string) (*script.Script, error) {
	r := p.rehearsal
	s := drillScript{r: r, edit: action{Path: workspace + "/" + drill.File, Old: drill.Old, New: drill.New}}
	if r.editsOnly() {
		s.edit.Path = drill.File
	}
	s.look()
	if d.FollowUp == "" {
		for _, reply := range d.Replies {
			s.spoiled(reply)
		}
		return s.complete()
	}
	first, err := s.finish(r)
	if err != nil {
		return nil, err
	}
	s.steps = nil
	second, err := s.complete()
	first.FollowUps = []script.Script{*second}
	return first, err
}

type drillScript struct {
	conversation
	r    rehearsal
	edit action
}

func (s *drillScript) look() {
	if s.r.Read != (reply{}) {
		s.say(s.r.Read, s.edit)
	} else if !s.r.editsOnly() {
		s.shell(s.r, "cat "+drill.File)
	}
}

// change makes the task's edit. Like an editing tool, the command acts only on the old text.
func (s *drillScript) change() {
	if s.r.Edit != (reply{}) {
		s.say(s.r.Edit, s.edit)
		return
	}
	s.shell(s.r, fmt.Sprintf("grep -q %s %[2]s && cat >%[2]s <<EOF\n%s\nEOF", drill.Old, drill.File, drill.New))
}

// spoiled adds one of the drill's replies, as often as it is given. For an agent that runs no
// commands, the step of a command is left empty, and the meter then says that the drill does not apply.
func (s *drillScript) spoiled(reply *drill.Reply) {
	for range reply.Times {
		switch {
		case reply.Status != 0, reply.TooLong, reply.Command != "" && s.r.editsOnly():
			s.steps = append(s.steps, script.Step{})
		case reply.Text != nil:
			s.steps = append(s.steps, script.Step{Text: *reply.Text})
		case reply.Command != "":
			s.shell(s.r, reply.Command)
		default:
			s.change()
		}
		if s.err != nil {
			return
		}
		s.steps[len(s.steps)-1].Spoil = reply
	}
}

// complete adds the steps in which the model behaves well. It reads the file
// anew, since an agent that has shortened its conversation may have forgotten it.
func (s *drillScript) complete() (*script.Script, error) {
	s.say(s.r.Read, s.edit)
	s.change()
	if s.r.editsOnly() {
		s.change() // see textEdits
	}
	return s.finish(s.r)
}
