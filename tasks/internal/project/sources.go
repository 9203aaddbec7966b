package project

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/pelletier/go-toml/v2"

	"lab/internal/userfile"
)

const pipInstall = "/opt/deps/bin/pip install --quiet --disable-pip-version-check "

// standIn makes an empty wheel of a name and a version, and binds the name to it.
const standIn = `stand_in() (
  cd /tmp; info=$1-$2.dist-info; wheel=$1-$2-py3-none-any.whl
  mkdir "$info"; : >"$info/RECORD"
  printf 'Metadata-Version: 2.1\nName: %s\nVersion: %s\n' "$1" "$2" >"$info/METADATA"
  printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >"$info/WHEEL"
  python -m zipfile -c "$wheel" "$info"
  echo "$1 @ file:///tmp/$wheel" >>sources.txt
)
`

var (
	// localPath is a requirement that pip, PDM or Hatch takes from the project: its name if it has one, its extras and its path.
	localPath    = regexp.MustCompile(`^(?:-e\s*)?(?:([\w.-]+)\s*(\[.*?\])?\s*@\s*)?(?:file:/*\$\{PROJECT_ROOT\}/|\{root:uri\}/|file:|(\.\.?/))([^\s#;\[]*)(\[.*?\])?(?:#egg=([\w.-]+))?`)
	packageName  = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)
	plainVersion = regexp.MustCompile(`^\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)*$`)
	archiveName  = regexp.MustCompile(`\.(whl|zip|tar\.gz)$`)
)

type namedIndex struct{ Name, URL string }

// A source is where a package comes from, in place of the default index. At most one of its first three fields is set.
type source struct {
	dir, url, index string
	marker          string // says on which systems it holds
}

// sources are the Python packages that a project does not take from the default index. A stranger may own their names there.
type sources struct {
	files    Files
	root     pyproject
	byName   map[string][]source
	members  []string        // of the uv workspace
	used     map[string]bool // the names that are needed
	archives []string        // the project's files that pip installs
}

func findSources(files Files, root pyproject) *sources {
	s := &sources{files: files, root: root, byName: map[string][]source{}, used: map[string]bool{}}
	manifests := func(patterns []string) (names []string) {
		for _, pattern := range patterns {
			for _, depth := range []string{"*", "*/*", "*/*/*"} {
				names = append(names, files.matching(path.Join(strings.ReplaceAll(pattern, "**", depth), "pyproject.toml"))...)
			}
		}
		return names
	}
	excluded := manifests(root.Tool.UV.Workspace.Exclude)
	for _, file := range manifests(root.Tool.UV.Workspace.Members) {
		if dir := path.Dir(file); !slices.Contains(excluded, file) {
			s.members = append(s.members, s.read(dir).name())
			s.add(s.read(dir).name(), source{dir: dir})
		}
	}
	s.declare(".", root)
	return s
}

func (p pyproject) name() string { return cmp.Or(p.Project.Name, p.Tool.Poetry.Name) }

func (s *sources) read(dir string) (p pyproject) {
	_ = toml.Unmarshal(userfile.Text(s.files.Read(path.Join(dir, "pyproject.toml"))), &p) // without it, the folder's code is still found
	return p
}

// add keeps the first sources that a name is given.
func (s *sources) add(name string, list ...source) {
	if name = canonicalName(name); s.byName[name] == nil && packageName.MatchString(name) {
		s.byName[name] = list
	}
}

// declare notes the sources that the pyproject.toml in dir gives, for uv or for Poetry.
func (s *sources) declare(dir string, p pyproject) {
	poetry := p.Tool.Poetry
	tables := []map[string]any{p.Tool.UV.Sources, poetry.Dependencies, poetry.Dev}
	for _, group := range slices.Sorted(maps.Keys(poetry.Group)) {
		tables = append(tables, poetry.Group[group].Dependencies)
	}
	indexes := slices.Concat(p.Tool.UV.Index, poetry.Source, s.root.Tool.UV.Index)
	for _, table := range tables {
		for _, name := range slices.Sorted(maps.Keys(table)) {
			entries, several := table[name].([]any)
			if !several {
				entries = []any{table[name]}
			}
			var list []source
			for _, entry := range entries {
				fields, _ := entry.(map[string]any)
				from, ok := sourceOf(dir, fields, indexes)
				if ok && !slices.ContainsFunc(list, func(other source) bool { return other.marker == from.marker }) {
					list = append(list, from)
				}
			}
			s.add(name, list...)
		}
	}
}

func sourceOf(dir string, fields map[string]any, indexes []namedIndex) (from source, ok bool) {
	field := func(name string) string {
		text, _ := fields[name].(string)
		return text
	}
	from.marker = cmp.Or(field("marker"), field("markers"))
	index := cmp.Or(field("index"), field("source"))
	switch {
	case field("path") != "":
		from.dir = inside(dir, field("path"))
	case field("git") != "":
		from.url = "git+" + strings.TrimPrefix(field("git"), "git+")
		if revision := cmp.Or(field("rev"), field("tag"), field("branch")); revision != "" {
			from.url += "@" + revision
		}
	case field("url") != "":
		from.url = field("url")
	case index != "" && !strings.EqualFold(index, "pypi"):
		if i := slices.IndexFunc(indexes, func(i namedIndex) bool { return i.Name == index }); i >= 0 {
			from.index = indexes[i].URL
		}
	case fields["workspace"] != true:
		return from, false
	}
	if from.url != "" && field("subdirectory") != "" {
		from.url += "#subdirectory=" + field("subdirectory")
	}
	return from, true
}

// inside returns where a path leads from dir, or "" if that is outside the project.
func inside(dir, name string) string {
	joined := path.Join(dir, name)
	if path.IsAbs(name) || strings.HasPrefix(joined+"/", "../") {
		return ""
	}
	return joined
}

// named gives each requirement that is a path its package's name, and notes that source.
func (s *sources) named(dir string, requirements []string) (list []string) {
	for _, text := range requirements {
		text = strings.TrimSpace(text)
		if m := localPath.FindStringSubmatch(text); m != nil {
			to := inside(dir, m[3]+m[4])
			name := cmp.Or(m[1], m[6], s.read(to).name())
			if to == "" || to == "." {
				name = cmp.Or(m[1], m[6])
			}
			s.add(name, source{dir: to})
			text = name + m[2] + m[5]
		}
		list = append(list, text)
	}
	return list
}

// resolve tidies requirements. In place of the project itself, or of a package in one of its folders, it takes what that needs.
func (s *sources) resolve(own string, requirements []string) (kept []string) {
	queue := s.named(".", requirements)
	if own == "" { // the root only gathers its members
		queue = append(queue, s.members...)
	}
	own = canonicalName(own)
	seen := map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		text := queue[0]
		m := requirementName.FindStringSubmatch(text)
		if m == nil || strings.ContainsAny(text[:1], "-.") || m[1] == "python" || seen[text] {
			continue
		}
		seen[text] = true
		name, dir, p := canonicalName(m[1]), ".", s.root
		s.used[name] = true
		if name != own {
			if dir = s.folder(name); dir == "" {
				kept = append(kept, text)
				continue
			}
			p = s.read(dir)
			s.declare(dir, p)
			queue = append(queue, s.named(dir, p.needs())...)
		}
		for extra := range strings.SplitSeq(m[2], ",") {
			queue = append(queue, s.named(dir, p.Project.Extras[strings.TrimSpace(extra)])...)
		}
	}
	delete(s.byName, own)
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		if file := s.byName[name]; len(file) > 0 && s.isArchive(file[0]) && !slices.Contains(s.archives, file[0].dir) {
			s.archives = append(s.archives, file[0].dir)
		}
	}
	slices.Sort(kept)
	return kept
}

func (s *sources) isArchive(from source) bool {
	return archiveName.MatchString(from.dir) && s.files.has(from.dir)
}

// folder returns the folder of the project that holds a package, or "".
func (s *sources) folder(name string) string {
	if list := s.byName[name]; len(list) > 0 && !s.isArchive(list[0]) {
		return list[0].dir
	}
	return ""
}

// folders lists those of the packages that are needed.
func (s *sources) folders() (dirs []string) {
	for _, name := range slices.Sorted(maps.Keys(s.used)) {
		if dir := s.folder(name); dir != "" && dir != "." {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// install returns the commands that install requirements. Constraints bind each name to its source, so that pip does not
// look it up even when another package depends on it. A folder's package gets a stand-in, since each task brings its own.
func (s *sources) install(requirements []string) string {
	var bind, first string
	var standIns []string
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		for i, from := range s.byName[name] {
			marker := ""
			if from.marker != "" {
				marker = " ; " + from.marker
			}
			if slices.Contains(s.archives, from.dir) {
				from.url = "file:///workspace/" + from.dir
			}
			if from.url != "" && marker == "" {
				requirements = located(name, from.url, requirements)
			}
			switch {
			case from.url != "":
				bind += "echo " + shellescape.Quote(name+" @ "+from.url+marker) + " >>/tmp/sources.txt\n"
			case from.index != "" && s.used[name]:
				first += "PIP_EXTRA_INDEX_URL= " + pipInstall + shellescape.QuoteCommand([]string{"--no-deps", "--index-url", from.index, ranged(name, requirements) + marker}) + "\n"
			case from.index == "" && i == 0:
				standIns = append(standIns, name)
				bind += fmt.Sprintf("stand_in %s %s\n", strings.ReplaceAll(name, "-", "_"), s.version(from.dir))
			}
		}
	}
	command := pipInstall + shellescape.QuoteCommand(requirements)
	if bind != "" {
		command += " --constraint /tmp/sources.txt"
	}
	if len(standIns) > 0 {
		bind = standIn + bind
		command += "\nPYTHONPATH= /opt/deps/bin/pip uninstall --quiet --yes " + strings.Join(standIns, " ")
	}
	return bind + first + command
}

// located writes url into each requirement of name that has extras, since the image's pip cannot apply a constraint to those.
func located(name, url string, requirements []string) (list []string) {
	for _, text := range requirements {
		if m := requirementName.FindStringSubmatch(text); m != nil && canonicalName(m[1]) == name && m[2] != "" {
			_, marker, conditional := strings.Cut(text, ";")
			if text = m[0] + " @ " + url; conditional {
				text += " ;" + marker
			}
		}
		list = append(list, text)
	}
	return list
}

// ranged returns a name with all the versions that requirements ask of it on every system.
func ranged(name string, requirements []string) string {
	var ranges []string
	for _, text := range requirements {
		if m := requirementName.FindStringSubmatch(text); m != nil && canonicalName(m[1]) == name && !strings.ContainsAny(text, ";@") {
			if versions := strings.Trim(text[len(m[0]):], " ()"); versions != "" {
				ranges = append(ranges, versions)
			}
		}
	}
	return name + strings.Join(ranges, ",")
}

func (s *sources) version(dir string) string {
	p := s.read(dir)
	if version := cmp.Or(p.Project.Version, p.Tool.Poetry.Version); dir != "" && plainVersion.MatchString(version) {
		return version
	}
	return "999"
}
