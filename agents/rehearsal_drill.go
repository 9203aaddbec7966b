package agents

import (
	"fmt"

	"lab/netwatch/drill"
	"lab/netwatch/script"
)

// DrillScript returns the conversation of a drill: the model looks at the file,
// gives the drill's replies, and then looks again and makes the edit.
func (p *Profile) DrillScript(d *drill.Drill, workspace string) (*script.Script, error) {
	s := conversation{rehearsal: p.rehearsal}
	edit := action{Path: workspace + "/" + drill.File, Old: drill.Old, New: drill.New}
	if s.editsOnly() {
		edit.Path = drill.File
	} else if s.Read == (reply{}) {
		s.shell("cat " + drill.File)
	}
	s.say(s.Read, edit)
	if d.FollowUp == "" {
		for _, reply := range d.Replies {
			s.spoiled(reply, edit)
		}
		return s.complete(edit)
	}
	first, err := s.finish()
	if err != nil {
		return nil, err
	}
	s.steps = nil
	second, err := s.complete(edit)
	first.FollowUps = []script.Script{*second}
	return first, err
}

// change makes the task's edit. Like an editing tool, the command acts only on the old text.
func (s *conversation) change(edit action) {
	if s.Edit != (reply{}) {
		s.say(s.Edit, edit)
		return
	}
	s.shell(fmt.Sprintf("grep -q %s %[2]s && cat >%[2]s <<EOF\n%s\nEOF", drill.Old, drill.File, drill.New))
}

// spoiled adds one of the drill's replies, as often as it is given. For an agent that runs no
// commands, the step of a command is left empty, and the meter then says that the drill does not apply.
func (s *conversation) spoiled(reply *drill.Reply, edit action) {
	for range reply.Times {
		switch {
		case reply.Status != 0, reply.TooLong, reply.Command != "" && s.editsOnly():
			s.steps = append(s.steps, script.Step{})
		case reply.Text != nil:
			s.steps = append(s.steps, script.Step{Text: *reply.Text})
		case reply.Command != "":
			s.shell(reply.Command)
		default:
			s.change(edit)
		}
		if s.err != nil {
			return
		}
		s.steps[len(s.steps)-1].Spoil = reply
	}
}

// complete adds the steps in which the model behaves well. It reads the file
// anew, since an agent that has shortened its conversation may have forgotten it.
func (s *conversation) complete(edit action) (*script.Script, error) {
	s.say(s.Read, edit)
	s.change(edit)
	if s.editsOnly() {
		s.change(edit) // see textEdits
	}
	return s.finish()
}
