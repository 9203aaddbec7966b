package project

import (
	"fmt"
	"strings"
	"testing"
)

func TestPython(t *testing.T) {
	s, err := Detect(filesOf(map[string]string{"setup.py": `setup(name="a")`}), nil, Request{})
	if got := fmt.Sprint(s.Tests.Runner, err); !strings.HasPrefix(got, "pytest") {
		t.Error(got)
	}
}
