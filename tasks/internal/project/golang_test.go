package project

import (
	"fmt"
	"strings"
	"testing"
)

type settingsCase struct {
	name          string
	files         map[string]string
	touched, want []string
}

// wantSettings looks for each wanted text in a summary of the settings.
func wantSettings(t *testing.T, cases []settingsCase) {
	t.Helper()
	for _, c := range cases {
		s, err := Detect(filesOf(c.files), c.touched, Request{})
		got := fmt.Sprintf("toolchains=%v files=%v env=%v command=[%s] install=[%s] %v", s.Toolchains, s.InstallFiles, s.Env, s.Tests.Command, s.Install, err)
		for _, want := range c.want {
			if !strings.Contains(got, want) {
				t.Errorf("%s: %q is not in %s", c.name, want, got)
			}
		}
	}
}

var goWorkspace = map[string]string{
	"go.work":  "\ufeffgo 1.22\r\nuse (\r\n\t./a\r\n\t./b // the library\r\n)\r\n",
	"a/go.mod": "module corp.test/a\nrequire corp.test/b v0.0.0\n", "a/go.sum": "x", "a/a_test.go": "",
	"b/go.mod": "module corp.test/b\n", "b/b.go": "", "b/sub/s_test.go": "",
	"apart/go.mod": "module corp.test/apart\n", "apart/a_test.go": "",
}

var goCases = []settingsCase{
	{"no dependencies", map[string]string{"go.mod": "module a\ngo 1.22\n"}, nil, []string{"toolchains=[]", "command=[go test -vet=off ./...] install=[]"}},
	{"a later patch", map[string]string{"go.mod": "module a\r\ngo 1.26.8\r\n"}, nil, []string{"files=[go.mod]", "GOTOOLCHAIN=auto"}},
	{"a toolchain line", map[string]string{"go.mod": "module a\ngo 1.22\ntoolchain go1.99.1\n"}, nil, []string{"GOTOOLCHAIN=auto"}},
	{"cgo", map[string]string{"go.mod": "module a\n", "a.go": "package a\r\nimport \"C\"\r\n"}, nil, []string{"[gcc binutils]", "CGO_ENABLED:1"}},
	{"a workspace", goWorkspace, nil, []string{"-vet=off ./a/... ./b/...]", "-replace corp.test/b@v0.0.0=./b\ngo mod download"}},
	{"touched packages", goWorkspace, []string{"b/b.go", "b/sub/testdata/x/in.go", "a/a_test.go", "apart/a_test.go"}, []string{"-vet=off ./a ./b/sub]"}},
	{"a replacement outside the module", map[string]string{
		"a/go.mod": "module a\nreplace b => ../b\n", "a/go.sum": "x", "a/a_test.go": "", "b/go.mod": "module b\n", "c/go.mod": "module c\n",
	}, []string{"a/a_test.go"}, []string{"files=[b/go.mod a/go.mod a/go.sum]", "command=[cd a && go test -vet=off .]"}},
}

func TestGoSettings(t *testing.T) { wantSettings(t, goCases) }

func TestGoWorkLeavesOutAModule(t *testing.T) {
	if files := filesOf(goWorkspace); !goWorkUses(files, ".", "a") || goWorkUses(files, ".", "apart") {
		t.Error("go.work uses a, and not apart")
	}
}

func FuzzGoSettings(f *testing.F) {
	f.Add(goWorkspace["go.work"], goWorkspace["a/go.mod"])
	f.Fuzz(func(t *testing.T, work, mod string) {
		files := filesOf(map[string]string{"go.work": work, "a/go.mod": mod, "a/a_test.go": ""})
		if s, err := Detect(files, []string{"a/a_test.go"}, Request{}); err == nil && !strings.Contains(s.Tests.Command, "go test") {
			t.Errorf("the command is %q", s.Tests.Command)
		}
	})
}
