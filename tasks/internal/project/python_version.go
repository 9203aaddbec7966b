package project

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	// pythonMinors are the versions of Python 3 to try, in order. The newest comes late, since older locks have no wheels for it.
	pythonMinors = []int{11, 12, 13, 14, 15, 16, 10, 9, 8}

	pinnedPython  = regexp.MustCompile(`(?m)^\s*(?:c?python[-@]?)?(3\.\d+)`)
	writtenPython = regexp.MustCompile(`(?m)(?:^requires-python|python_requires) *= *["']?([^"'\r\n]+)`)
	exactPython   = regexp.MustCompile(`^\s*(?:==)?\s*(3\.\d+\.\d+)\s*$`)
	pythonBound   = regexp.MustCompile(`([<>=!~^]*)\s*(\d)(?:\.(\d+))?(?:\.(\d+|\*))?`)
)

// pythonVersion returns the version that the project pins, or else one that it allows.
func (p pythonProject) pythonVersion() string {
	allowed, _ := p.root.Tool.Poetry.Dependencies["python"].(string)
	if p.root.Project != nil {
		allowed = cmp.Or(allowed, p.root.Project.Python)
	}
	for _, name := range []string{"uv.lock", "setup.cfg", "setup.py"} { // the lock file speaks for all members
		if m := writtenPython.FindStringSubmatch(p.text(name)); m != nil && (allowed == "" || name == "uv.lock") {
			allowed = m[1]
		}
	}
	if m := exactPython.FindStringSubmatch(allowed); m != nil {
		return m[1]
	}
	for dir := p.Dir; ; dir = path.Dir(dir) {
		pin := strings.TrimPrefix(string(p.Repository.Read(path.Join(dir, ".python-version"))), "\ufeff")
		if m := pinnedPython.FindStringSubmatch(pin); m != nil {
			return m[1]
		}
		if dir == "." {
			break
		}
	}
	i := slices.IndexFunc(pythonMinors, func(minor int) bool {
		return slices.ContainsFunc(strings.Split(allowed, "||"), func(bounds string) bool { return allowsPython(bounds, minor) })
	})
	return "3." + strconv.Itoa(pythonMinors[max(i, 0)])
}

// allowsPython reports whether the last release of Python 3.minor is within bounds, as pip or Poetry writes them.
func allowsPython(bounds string, minor int) bool {
	for _, m := range pythonBound.FindAllStringSubmatch(bounds, -1) {
		operator, hasMinor, hasPatch := m[1], m[3] != "", m[4] != ""
		major, _ := strconv.Atoi(m[2])
		bound, _ := strconv.Atoi(m[3])
		order := cmp.Or(cmp.Compare(3, major), cmp.Compare(minor, bound))
		ok := order == 0 || major == 3 && !hasMinor
		switch {
		case operator == ">=" || operator == ">":
			ok = order >= 0
		case operator == "<" || operator == "<=":
			ok = order < 0
		case operator == "!=":
			ok = order != 0 || m[4] != "*"
		case operator == "^" || operator == "~=" && !hasPatch:
			ok = major == 3 && order >= 0
		}
		if !ok {
			return false
		}
	}
	return true
}
