package project

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/pelletier/go-toml/v2"
	"gopkg.in/ini.v1"

	"lab/internal/hint"
	"lab/internal/userfile"
)

// imagePython is the minor version of the Python 3 in lab's image.
const imagePython = 11

type poetryGroup struct{ Dependencies map[string]any }

type pyproject struct {
	Build struct {
		Requires []string
	} `toml:"build-system"`
	Project struct {
		Name         string
		Version      string
		Python       string `toml:"requires-python"`
		Dependencies []string
		Extras       map[string][]string `toml:"optional-dependencies"`
	}
	Groups map[string][]any `toml:"dependency-groups"`
	Tool   struct {
		Poetry struct {
			Name         string
			Version      string
			Dependencies map[string]any
			Dev          map[string]any `toml:"dev-dependencies"`
			Group        map[string]poetryGroup
			Source       []namedIndex
		}
		UV struct {
			Sources   map[string]any
			Index     []namedIndex
			Workspace struct{ Members, Exclude []string }
			Dev       []string `toml:"dev-dependencies"`
		}
		PDM struct {
			Dev map[string][]string `toml:"dev-dependencies"`
		}
	}
}

var (
	// testGroups are the usual names for the dependencies of the tests. The first that a project has is taken.
	testGroups = []string{"tests", "test", "testing", "dev"}

	leastPython     = regexp.MustCompile(`(?:>=|~=|==) *3\.(\d+)`)
	requirementName = regexp.MustCompile(`^\s*([\w.-]+)\s*(?:\[(.*?)\])?`)
	setupName       = regexp.MustCompile(`(?m)(?:^|[\s(])name *= *["']?([\w.-]+)`)
	setupPyList     = regexp.MustCompile(`(?s)(?:(?i:install_requires|tests?_require(?:ments)?|requires) *=|["'](?:tests?|testing)["'] *:) *\[(.*?["',\s])\]`)
	quoted          = regexp.MustCompile(`"([^"]+)"|'([^']+)'`)
	nameSeparators  = regexp.MustCompile(`[-_.]+`)
)

func firstGroup[T any](groups map[string]T) (group T) {
	for _, name := range testGroups {
		if group, ok := groups[name]; ok {
			return group
		}
	}
	return group
}

// flatten lists a dependency group with those that it includes.
func (p pyproject) flatten(group []any, depth int) (list []string) {
	for _, entry := range group {
		if table, ok := entry.(map[string]any); ok && depth < 4 {
			list = append(list, p.flatten(p.Groups[fmt.Sprint(table["include-group"])], depth+1)...)
		} else if text, ok := entry.(string); ok {
			list = append(list, text)
		}
	}
	return list
}

// needs lists what it takes to build the package and to run it. pip cannot read Poetry's version ranges.
func (p pyproject) needs() []string {
	return slices.Concat(p.Build.Requires, p.Project.Dependencies, slices.Sorted(maps.Keys(p.Tool.Poetry.Dependencies)))
}

// requirements adds what its tests need.
func (p pyproject) requirements() []string {
	return slices.Concat(p.needs(), firstGroup(p.Project.Extras), p.flatten(firstGroup(p.Groups), 0), p.Tool.UV.Dev, firstGroup(p.Tool.PDM.Dev),
		slices.Sorted(maps.Keys(p.Tool.Poetry.Dev)), slices.Sorted(maps.Keys(firstGroup(p.Tool.Poetry.Group).Dependencies)))
}

// setupRequirements reads the lists that are written out in setup.py and setup.cfg. It runs neither.
func setupRequirements(files Files, cfg *ini.File) (list []string) {
	for _, m := range setupPyList.FindAllSubmatch(files.Read("setup.py"), -1) {
		for _, item := range quoted.FindAllSubmatch(m[1], -1) {
			list = append(list, string(item[1])+string(item[2]))
		}
	}
	options, extras := cfg.Section("options").KeysHash(), cfg.Section("options.extras_require").KeysHash()
	for _, lines := range []string{options["install_requires"], options["tests_require"], extras["tests"], extras["test"], extras["testing"]} {
		list = slices.AppendSeq(list, strings.Lines(lines))
	}
	return list
}

// fileRequirements reads a requirements file and those that it includes, without hashes.
func fileRequirements(files Files, name string, depth int) (list []string) {
	for line := range strings.Lines(string(userfile.Text(files.Read(name)))) {
		line, _, _ = strings.Cut(line, "#")
		if included, ok := strings.CutPrefix(line, "-r"); ok && depth < 4 {
			list = append(list, fileRequirements(files, path.Join(path.Dir(name), strings.TrimSpace(included)), depth+1)...)
		}
		line, _, _ = strings.Cut(line, " --hash")
		list = append(list, strings.TrimRight(line, "\\ \n"))
	}
	return list
}

func canonicalName(name string) string {
	return nameSeparators.ReplaceAllString(strings.ToLower(name), "-")
}

// python installs the dependencies alone. Each task then links its own workspace in.
func python(project Project) (Settings, error) {
	files := project.Files
	var p pyproject
	if err := toml.Unmarshal(userfile.Text(files.Read("pyproject.toml")), &p); err != nil {
		return Settings{}, fmt.Errorf("pyproject.toml: %w", err)
	}
	syntax := ini.LoadOptions{AllowPythonMultilineValues: true, IgnoreInlineComment: true, IgnoreContinuation: true, SkipUnrecognizableLines: true}
	cfg, err := ini.LoadSources(syntax, userfile.Text(files.Read("setup.cfg")))
	if err != nil {
		return Settings{}, fmt.Errorf("setup.cfg: %w", err)
	}
	own := cmp.Or(p.Project.Name, p.Tool.Poetry.Name, cfg.Section("metadata").Key("name").Value())
	if m := setupName.FindSubmatch(files.Read("setup.py")); m != nil && own == "" {
		own = string(m[1])
	}
	wanted := slices.Concat([]string{"pytest", "setuptools", "wheel", "editables"}, p.requirements(), setupRequirements(files, cfg))
	lists := files.matching("requirements/test*.txt", "requirements[-_]test*.txt", "test*[-_]requirements.txt", "test*/requirements.txt")
	if len(lists) == 0 {
		lists = files.matching("requirements/dev.txt", "requirements[-_]dev.txt", "dev[-_]requirements.txt")
	}
	for _, name := range append(files.matching("requirements.txt"), lists[:min(len(lists), 1)]...) {
		wanted = append(wanted, fileRequirements(files, name, 0)...)
	}
	from := findSources(files, p)
	wanted = from.resolve(own, wanted)
	s := Settings{
		InstallFiles: from.archives,
		Install:      "python -m venv /opt/deps\n" + from.install(wanted),
		Env:          map[string]string{"PYTHONPATH": "/workspace", "SETUPTOOLS_SCM_PRETEND_VERSION": "999"},
		Tests:        Tests{Runner: "pytest"},
	}
	if len(files.matching("src/*/*.py", "src/*.py")) > 0 {
		s.Env["PYTHONPATH"] = "/workspace/src:/workspace"
	}
	for _, dir := range from.folders() {
		if len(files.matching(path.Join(dir, "src/*/*.py"), path.Join(dir, "src/*.py"))) > 0 {
			s.Env["PYTHONPATH"] += ":" + path.Join("/workspace", dir, "src")
		} else {
			s.Env["PYTHONPATH"] += ":" + path.Join("/workspace", dir)
		}
		s.Setup += linkPackage("./" + dir)
	}
	if m := leastPython.FindStringSubmatch(p.Project.Python); m != nil {
		if minor, _ := strconv.Atoi(m[1]); minor > imagePython {
			s.Toolchains = []string{"python=3." + m[1]}
		}
	}
	if own == "" {
		return s, nil
	}
	// A published copy, which some tool may depend on, could hold the answer.
	s.Install += "\nPYTHONPATH= /opt/deps/bin/pip uninstall --quiet --yes " + hint.Quote(own)
	s.Setup = "# This adds the package's metadata and commands. Without them, PYTHONPATH still finds its code.\n" + linkPackage(".") + s.Setup
	return s, nil
}

func linkPackage(dir string) string {
	return "pip install --quiet --no-index --no-deps --no-build-isolation --editable " + shellescape.Quote(dir) + " || true\n"
}
