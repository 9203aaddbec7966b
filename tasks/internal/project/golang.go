package project

import (
	"go/version"
	"regexp"
)

// imageGo is the language version of the Go in lab's image.
const imageGo = "go1.26"

var goLine = regexp.MustCompile(`(?m)^go (\d+\.\d+)`)

func golang(project Project) (Settings, error) {
	files := project.Files
	s := Settings{Tests: Tests{Runner: "go"}}
	if m := goLine.FindSubmatch(files.Read("go.mod")); m != nil && version.Compare("go"+string(m[1]), imageGo) > 0 {
		s.Toolchains = []string{"go=" + string(m[1])}
	}
	if files.has("go.sum") && !files.has("vendor/modules.txt") {
		s.Install = "go mod download"
		s.InstallFiles = files.matching("**/go.mod", "**/go.sum", "go.work", "go.work.sum")
	}
	// Every trial then starts with this commit's packages in Go's build cache.
	s.Setup = "go test -vet=off -exec=true ./... || true\n"
	return s, nil
}
