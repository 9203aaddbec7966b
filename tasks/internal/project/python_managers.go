package project

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
)

// A pythonManager says how one tool installs a project's dependencies.
type pythonManager struct {
	prepare, install string
	env              map[string]string
	files            []string // those that install reads
	needsCode        bool     // install builds the repository's packages, so it reads all files
	local            []string // the folders of the packages that install leaves out
}

var (
	// testGroups are the usual names for the dependencies of the tests. The first that a project has is taken.
	testGroups = []string{"tests", "test", "testing", "dev"}

	// localDependency finds signs of a requirement that is a path, in a pyproject.toml or a requirements file.
	localDependency = regexp.MustCompile(`(?m)[{,]\s*path\s*=\s*["'][^"']*["']\s*(?:}|,\s*(?:develop|editable|extras|optional|markers?|package|python)\b)|` +
		`^\s*path\s*=\s*["']\.|\bworkspace\b|file:|\{root:|^\s*(?:-e|--editable|-f|--find-links|\.)|^[\w-]+/|\.whl\b`)
)

func (p pythonProject) manager() (pythonManager, error) {
	tool := p.root.Tool
	switch {
	case p.has("uv.lock"):
		return p.lockedUV()
	case p.has("poetry.lock"):
		return p.poetry(), nil
	case p.has("pdm.lock"):
		return p.pdm(), nil
	case len(tool.Poetry.Dependencies)+len(tool.Poetry.Group)+len(tool.Poetry.Source) > 0:
		return p.poetry(), nil
	case len(tool.PDM.Dev)+len(tool.PDM.Source) > 0:
		return p.pdm(), nil
	case tool.UV != nil && (p.root.Project != nil || len(p.members()) > 0):
		return p.unlockedUV(), nil
	}
	return p.pip(), nil
}

// testFlag returns the flag that selects the tests' group, if there is such a group.
func testFlag(flag string, groups map[string]any) []string {
	for _, name := range testGroups {
		if _, ok := groups[name]; ok {
			return []string{flag + "=" + name}
		}
	}
	return nil
}

func (p pyproject) extras() map[string]any {
	if p.Project == nil || p.Project.Extras == nil {
		return p.Tool.Poetry.Extras
	}
	return p.Project.Extras
}

// hasStaticNeeds reports whether the pyproject.toml alone says all that the project needs.
func (p pythonProject) hasStaticNeeds() bool {
	if localDependency.MatchString(p.text("pyproject.toml")) {
		return false
	}
	if p.root.Project == nil {
		return p.root.Tool.Poetry.Name != "" || !p.isPackage()
	}
	return !slices.ContainsFunc(p.root.Project.Dynamic, func(field string) bool { return strings.HasSuffix(field, "dependencies") })
}

// uvSync adds the tests' groups of all members to the project's default ones.
func (p pythonProject) uvSync(flags ...string) string {
	var groups []string
	for _, dir := range append(p.members(), ".") {
		var member pyproject
		_ = p.decode(path.Join(dir, "pyproject.toml"), &member) // uv reports a broken one
		groups = slices.Concat(groups, testFlag("--group", member.Groups), testFlag("--extra", member.extras()))
	}
	slices.Sort(groups)
	return "uv sync --quiet --all-packages " + shellescape.QuoteCommand(append(flags, slices.Compact(groups)...))
}

func (p pythonProject) lockedUV() (pythonManager, error) {
	var lock struct {
		Package []struct {
			Name   string
			Source struct{ Editable, Directory, Virtual, Path, Registry string }
		}
	}
	if err := p.decode("uv.lock", &lock); err != nil {
		return pythonManager{}, err
	}
	m, flags := pythonManager{files: p.matching("pyproject.toml", "uv.toml", "uv.lock")}, []string{"--frozen"}
	for _, locked := range lock.Package {
		from := locked.Source
		if dir := cmp.Or(from.Editable, from.Directory); dir != "" {
			m.local, flags = append(m.local, dir), append(flags, "--no-install-package="+locked.Name)
		}
		if dir := cmp.Or(from.Editable, from.Directory, from.Virtual); dir != "" {
			m.files = append(m.files, path.Join(dir, "pyproject.toml"), path.Join(dir, "setup.py"))
		}
		m.files = append(m.files, from.Path)
		m.needsCode = m.needsCode || from.Registry != "" && !strings.Contains(from.Registry, "://") // a folder of wheels
	}
	m.files = slices.DeleteFunc(m.files, func(name string) bool { return !p.Repository.has(path.Join(p.Dir, name)) })
	slices.Sort(m.files)
	m.files, m.install = slices.Compact(m.files), p.uvSync(flags...)
	return m, nil
}

func (p pythonProject) unlockedUV() pythonManager {
	m := pythonManager{files: p.matching("pyproject.toml", "uv.toml"), install: p.uvSync("--no-install-project") + "\nrm uv.lock"}
	m.needsCode = !p.hasStaticNeeds() || p.root.Project == nil || slices.Contains(p.root.Project.Dynamic, "version")
	return m
}

// getTool installs a manager apart from the project's environment. It runs on the image's Python, whatever the project's is.
func getTool(name string) string {
	return "UV_TOOL_DIR=/opt/deps/tools UV_TOOL_BIN_DIR=/opt/deps/bin uv tool install --quiet --no-config --python /usr/bin/python3 " + name
}

func (p pythonProject) poetry() pythonManager {
	flags := slices.Concat([]string{"--no-root"}, testFlag("--with", p.root.Tool.Poetry.Group), testFlag("--with", p.root.Groups), testFlag("--extras", p.root.extras()))
	m := pythonManager{
		prepare: getTool("poetry"), files: p.matching("pyproject.toml", "poetry.toml", "poetry.lock"),
		env:       map[string]string{"POETRY_NO_INTERACTION": "1", "POETRY_KEYRING_ENABLED": "false"},
		needsCode: localDependency.MatchString(p.text("pyproject.toml")),
		// Poetry refuses a lock file that is behind its manifest. Locking again keeps the versions that still fit.
		install: "install() { poetry install " + strings.Join(flags, " ") + "; }\ninstall || { poetry lock; install; }",
	}
	if !p.has("poetry.lock") {
		m.install += "\nrm -f poetry.lock"
	}
	return m
}

func (p pythonProject) pdm() pythonManager {
	m := pythonManager{
		// The extra pins its dependencies, whose newest releases can break it.
		prepare: getTool("'pdm[locked]'"), files: p.matching("pyproject.toml", "pdm.toml", "pdm.lock"),
		env:       map[string]string{"PDM_PYTHON": "/opt/deps/bin/python", "PDM_CHECK_UPDATE": "false"},
		needsCode: !p.hasStaticNeeds(),
		install:   "pdm sync --no-self", // this takes the groups that the lock file has
	}
	if !p.has("pdm.lock") {
		m.install = strings.Join(append([]string{"pdm install --no-self --frozen-lockfile"}, testFlag("--group", p.root.extras())...), " ")
	}
	return m
}

// requirementsFiles lists the project's own, and the first for its tests.
func (p pythonProject) requirementsFiles() []string {
	lists := p.matching("requirements/test*.txt", "requirements[-_]test*.txt", "test*[-_]requirements.txt", "test*/requirements.txt")
	if len(lists) == 0 {
		lists = p.matching("requirements/dev.txt", "requirements[-_]dev.txt", "dev[-_]requirements.txt")
	}
	return append(p.matching("requirements.txt"), lists[:min(len(lists), 1)]...)
}

var includedFile = regexp.MustCompile(`(?m)^\s*(?:-r|-c|--requirement|--constraint)[\s=]*(\S+)`)

// withIncluded adds the files that requirements files refer to.
func (p pythonProject) withIncluded(names []string) []string {
	for i := 0; i < len(names); i++ {
		for _, m := range includedFile.FindAllStringSubmatch(p.text(names[i]), -1) {
			if name := path.Join(path.Dir(names[i]), m[1]); p.file(name) != nil && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// pip is for a project without a manager. uv's form of pip can install what a pyproject.toml needs without its code.
func (p pythonProject) pip() pythonManager {
	m := pythonManager{files: p.withIncluded(p.requirementsFiles()), needsCode: !p.hasStaticNeeds()}
	words := testFlag("--group", p.root.Groups)
	for _, name := range p.requirementsFiles() {
		words = append(words, "--requirement="+name)
	}
	for _, name := range m.files {
		m.needsCode = m.needsCode || localDependency.MatchString(p.text(name))
	}
	m.files = append(m.files, p.matching("pyproject.toml", "uv.toml")...)
	extra := testFlag("--extra", p.root.extras())
	if p.name() != "" { // a requirement of the project's own extras
		m.needsCode = m.needsCode || regexp.MustCompile(`(?i)["']`+strings.ReplaceAll(p.name(), "_", "[-_.]+")+` *\[`).MatchString(p.text("pyproject.toml"))
	}
	switch {
	case m.needsCode && p.isPackage() && extra != nil:
		words = append(words, "--editable=.["+strings.TrimPrefix(extra[0], "--extra=")+"]")
	case m.needsCode && p.isPackage(): // only the build knows its extras, and uv passes over those that it lacks
		words = append(words, "--editable=.[tests,test,testing]")
	case p.root.Project != nil && p.name() != "":
		// A plug-in may depend on the project, whose name a stranger could own in the registry.
		m.install = "echo \"" + p.name() + "; sys_platform == 'never'\" >/tmp/own.txt\n"
		words = slices.Concat(words, extra, []string{"--requirement=pyproject.toml", "--override=/tmp/own.txt"})
	}
	if len(words) > 0 {
		m.install += "uv pip install --quiet " + shellescape.QuoteCommand(words)
	}
	return m
}

type pythonIndex struct {
	Name, URL, Priority string
	Default             bool
}

// uvSettings are in uv.toml or in [tool.uv].
type uvSettings struct {
	Version  string `toml:"required-version"`
	IndexURL string `toml:"index-url"`
	Index    []pythonIndex
}

var (
	cappedVersion = regexp.MustCompile(`^(?:[<>=~!]=?[\d.*]+,)*(?:<=?|==|~=)[\d.]*[\d*](?:,[<>=~!]=?[\d.]*[\d*])*$`)
	indexOption   = regexp.MustCompile(`(?m)^\s*(?:-i|--index-url)[\s=]*(\S+)`)
)

// version returns the versions of uv that the project allows, or "" if the newest will do.
func (u uvSettings) version() string {
	wanted := strings.ReplaceAll(u.Version, " ", "")
	return cmp.Or(cappedVersion.FindString(wanted), cappedVersion.FindString("=="+wanted))
}

// projectIndexes makes uv ask the project's indexes, whichever tool they are written for.
// They go before the user's default one, which may be a mirror of the public registry.
func (p pythonProject) projectIndexes() (add, replaceDefault string) {
	if p.uv.IndexURL != "" || slices.ContainsFunc(p.uv.Index, func(i pythonIndex) bool { return i.Default }) {
		return "", "unset UV_DEFAULT_INDEX UV_INDEX_URL"
	}
	var first []string
	var last string
	for _, name := range p.withIncluded(p.requirementsFiles()) {
		if m := indexOption.FindStringSubmatch(p.text(name)); m != nil {
			last = m[1]
		}
	}
	for _, index := range p.root.Tool.PDM.Source {
		if first = append(first, index.URL); index.Name == "pypi" {
			last = index.URL
		}
	}
	sources := p.root.Tool.Poetry.Source
	usesPublic := slices.ContainsFunc(sources, func(i pythonIndex) bool { return i.URL == "" })
	for _, index := range sources {
		if index.URL == "" || index.Priority == "explicit" {
			continue
		}
		first = append(first, index.URL)
		if !usesPublic && index.Priority != "supplemental" && index.Priority != "secondary" { // a primary source turns the public one off
			last = index.URL
		}
	}
	if len(first) > 0 {
		add = "export UV_INDEX=" + shellescape.Quote(strings.Join(first, " ")) + `"${UV_INDEX:+ $UV_INDEX}"`
	}
	if last != "" {
		replaceDefault = "export UV_DEFAULT_INDEX=" + shellescape.Quote(last)
	}
	return add, replaceDefault
}
