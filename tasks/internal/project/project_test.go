package project

import (
	"fmt"
	"strings"
	"testing"
)

func filesOf(texts map[string]string) Files {
	files := Files{}
	for name, text := range texts {
		files[name] = func() []byte { return []byte(text) }
	}
	return files
}

var projects = []struct {
	files         map[string]string
	command, want string
}{
	{map[string]string{"README.md": ""}, "", "cannot tell"},
}

func TestDetect(t *testing.T) {
	for _, c := range projects {
		s, err := Detect(filesOf(c.files), nil, Request{Test: c.command})
		if got := fmt.Sprintln(s.Toolchains, s.Tests.Runner, s.Tests.Command, s.Install, err); !strings.Contains(got, c.want) {
			t.Errorf("%v: %q is not in %s", c.files, c.want, got)
		}
	}
}

func FuzzDetect(f *testing.F) {
	for _, c := range projects {
		for name, text := range c.files {
			f.Add(name, text, c.command)
		}
	}
	f.Fuzz(func(t *testing.T, name, text, command string) {
		if s, err := Detect(filesOf(map[string]string{name: text}), nil, Request{Test: command}); err == nil && s.Tests.Runner == "" {
			t.Error("neither a runner nor an error")
		}
	})
}
