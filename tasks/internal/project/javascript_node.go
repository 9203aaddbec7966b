package project

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"lab/internal/userfile"
)

const (
	jailsNode  = 24 // the major version that every jail has
	oldestNode = 14 // on which lab's reporters run
)

var (
	pinnedNode   = regexp.MustCompile(`(?m)^\s*(?:v?(\d{1,2})\b|lts/([a-z]+))`)
	toolVersions = regexp.MustCompile(`(?m)^node(?:js)?\s+(\S+)`)
	ltsNames     = map[string]int{"fermium": 14, "gallium": 16, "hydrogen": 18, "iron": 20, "jod": 22, "krypton": 24}
	comparator   = regexp.MustCompile(`(<=|>=|<|>|- )?[\s=^~v]*(\d{1,3})((?:\.[\dx*]+)*)`)
)

// nodeToolchain follows only the major version, since conda-forge lacks many of Node's releases.
func (n *nodeProject) nodeToolchain() []string {
	major := cmp.Or(n.pinnedMajor(), admittedMajor(cmp.Or(n.root.manifest.Get("devEngines.runtime.version").Str, n.root.manifest.Get("engines.node").Str)))
	if major = max(major+major%2, oldestNode); major == jailsNode { // it also lacks some odd major versions
		return nil
	}
	return []string{fmt.Sprint("node=", major)}
}

// pinnedMajor reads the files of Node's version managers. It returns 0 if they name no version.
func (n *nodeProject) pinnedMajor() int {
	pins := []string{n.root.manifest.Get("volta.node").Str}
	for _, files := range []Files{n.Files, n.Repository} {
		pins = append(pins, string(userfile.Text(files.Read(".nvmrc"))), string(userfile.Text(files.Read(".node-version"))))
		if m := toolVersions.FindSubmatch(userfile.Text(files.Read(".tool-versions"))); m != nil {
			pins = append(pins, string(m[1]))
		}
	}
	for _, pin := range pins {
		if m := pinnedNode.FindStringSubmatch(strings.ToLower(pin)); m != nil {
			major, _ := strconv.Atoi(m[1]) // 0 for a name
			return cmp.Or(major, ltsNames[m[2]])
		}
	}
	return 0
}

// admittedMajor returns the major version, nearest to the jail's own, whose last release is in one of npm's ranges.
func admittedMajor(ranges string) int {
	for _, major := range []int{jailsNode, 22, 20, 18, 16, oldestNode, 26} {
		if slices.ContainsFunc(strings.Split(ranges, "||"), func(r string) bool { return admits(r, major) }) {
			return major
		}
	}
	return jailsNode
}

func admits(comparators string, major int) bool {
	for _, m := range comparator.FindAllStringSubmatch(comparators, -1) {
		bound, _ := strconv.Atoi(m[2]) // the pattern admits only numbers
		holds := map[string]bool{
			"<": major < bound, "<=": major <= bound, "- ": major <= bound, ">=": major >= bound, ">": major > bound || major == bound && m[3] != "",
			"": major == bound || major > bound && strings.Contains(comparators, " - "),
		}
		if !holds[m[1]] {
			return false
		}
	}
	return true
}
