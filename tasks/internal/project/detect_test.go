package project

import (
	"slices"
	"strings"
	"testing"
)

var manyProjects = map[string]string{
	"package.json":                         `{"scripts": {"test": "mocha"}}`,
	"index.js":                             "",
	"backend/go.mod":                       "module shop\n",
	"backend/go.sum":                       "",
	"backend/cart/cart.go":                 "",
	"backend/cart/testdata/sample/go.mod":  "module sample\n",
	"backend/cart/testdata/sample/main.go": "",
	"tools/go.work":                        "use ./lint\n",
	"tools/lint/go.mod":                    "module lint\n",
	"tools/lint/lint.go":                   "",
}

func TestTheTouchedFilesChooseTheProject(t *testing.T) {
	for touched, want := range map[string]string{
		"index.js":                              ".",
		"backend/cart/cart.go":                  "backend",
		"backend/cart/testdata/sample/main.go":  "backend",
		"tools/lint/lint.go":                    "tools",
		"index.js backend/a.go backend/b.go":    "backend",
		"README.md":                             "",
		"scripts/release.go scripts/changes.go": "",
	} {
		if _, dir := locate(filesOf(manyProjects), strings.Fields(touched), ""); dir != want {
			t.Errorf("%s: the project is in %q, want %q", touched, dir, want)
		}
	}
}

func TestATestCommandRunsWhereTheUserWouldTypeIt(t *testing.T) {
	const want = "cd backend && go test ./cart"
	for _, r := range []Request{
		{Test: "cd backend && go test ./cart"},
		{Test: `cd "./backend/"; go test ./cart`},
		{Folder: "backend", Test: "go test ./cart"},
		{Folder: "backend/cart", Test: "cd .. && go test ./cart"},
	} {
		s, err := Detect(filesOf(manyProjects), []string{"index.js", "backend/cart/cart.go"}, r)
		if err != nil || s.Tests.Command != want || s.Tests.Runner != "go" || !slices.Contains(s.InstallFiles, "backend/go.mod") {
			t.Errorf("%+v: %+v, %v", r, s, err)
		}
	}
	s, err := Detect(filesOf(manyProjects), []string{"backend/cart/cart.go"}, Request{Test: "go -C backend test ./..."})
	if err != nil || s.Tests.Command != "go -C backend test ./..." {
		t.Errorf("a command that was typed at the root became %q, %v", s.Tests.Command, err)
	}
}

func TestAModuleThatGoWorkLeavesOutStandsAlone(t *testing.T) {
	files := filesOf(map[string]string{"go.work": "use ./a\n", "a/go.mod": "module a\n", "b/go.mod": "module b\n"})
	if _, dir := locate(files, []string{"b/b.go"}, ""); dir != "b" {
		t.Errorf("the project is in %q", dir)
	}
}

func TestTheUsersInstallCommandSeesTheWholeWorkspace(t *testing.T) {
	s, err := Detect(filesOf(manyProjects), nil, Request{Folder: "backend", Install: "make deps"})
	if err != nil || !strings.HasSuffix(s.Install, "cd /workspace/backend\nmake deps") || !slices.Equal(s.InstallFiles, []string{"*"}) {
		t.Errorf("%+v, %v", s, err)
	}
}
