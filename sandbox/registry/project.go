package registry

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

var (
	// NPMFiles are the files in which a project names its npm registries. A later one wins.
	NPMFiles = []string{".yarnrc", ".yarnrc.yml", "bunfig.toml", ".npmrc", "pnpm-workspace.yaml"}
	// ProjectFiles are the patterns of all files in which it names registries.
	ProjectFiles = slices.Concat(NPMFiles, []string{
		"*requirements*.txt", "requirements/*.txt", "uv.lock", "pyproject.toml", "uv.toml", ".cargo/config", ".cargo/config.toml",
	})
)

// A Project is the registries that a project's own files name.
// The key of an npm registry is that of .npmrc. Any other key is a kind, a space and a name.
type Project map[string]string

// The kinds of a project's settings.
const (
	defaultIndex  = "default-index"  // it replaces the public Python index
	extraIndex    = "extra-index"    // it may have any Python package
	explicitIndex = "explicit-index" // it is asked only for the packages that are assigned to it
	cargoIndex    = "cargo-index"
	cargoMirror   = "cargo-mirror"
	tokenVariable = "token-variable" // a client stops, or ignores the file, if it is not set
)

var (
	tokenInVariable = regexp.MustCompile(`(?:_authToken|npmAuthToken)["' ]*[=:]["' ]*\$\{([A-Za-z_]\w*)\}`)
	indexOption     = regexp.MustCompile(`(?m)^\s*(-i|--index-url|--extra-index-url)[ \t=]+["']?([^\s"']+)`)
	loginInURL      = regexp.MustCompile(`//[^/]*@`)
)

// Read adds the registries in one of [ProjectFiles], and takes no login from it.
func (p Project) Read(file, text string) error {
	switch name := path.Base(file); {
	case path.Base(path.Dir(file)) == ".cargo":
		return p.readCargo(file, text)
	case path.Ext(name) == ".txt":
		for _, m := range indexOption.FindAllStringSubmatch(text, -1) {
			p.addIndex(cmp.Or(map[string]string{"--extra-index-url": extraIndex}[m[1]], defaultIndex), "", m[2])
		}
		return nil
	case name == "pyproject.toml" || name == "uv.toml" || name == "uv.lock":
		p.readPython(name, text)
		return nil
	}
	pairs, err := npmPairs(file, text)
	for key, value := range pairs {
		if registryKey.MatchString(key) && value != "" {
			p[key] = value
		}
	}
	for _, m := range tokenInVariable.FindAllStringSubmatch(text, -1) {
		p[tokenVariable+" "+m[1]] = placeholder
	}
	return err
}

var yarn1Registry = regexp.MustCompile(`(?m)^"?((?:@[\w.~-]+:)?registry)"?[ \t]+"?([^\s"]+)`)

// npmPairs spells the settings of any npm client as .npmrc does.
func npmPairs(file, text string) (map[string]string, error) {
	pairs := map[string]string{}
	switch strings.TrimPrefix(path.Base(file), ".") {
	case "yarnrc.yml":
		return yarnPairs(file, text)
	case "bunfig.toml":
		return bunPairs(file, text)
	case "yarnrc":
		for _, m := range yarn1Registry.FindAllStringSubmatch(text, -1) {
			pairs[npmKey(m[1])] = m[2]
		}
	case "pnpm-workspace.yaml":
		var config struct {
			Registry   string
			Registries map[string]any
		}
		if yaml.Unmarshal([]byte(text), &config) != nil {
			return nil, invalid(file)
		}
		pairs["registry"] = config.Registry
		for scope, registry := range config.Registries {
			pairs[strings.TrimPrefix(strings.ToLower(scope)+":registry", "default:")], _ = registry.(string)
		}
	default:
		return parsePairs(npmSyntax, npmKey, file, text)
	}
	return pairs, nil
}

var bunVariable = regexp.MustCompile(`^\$(\w+)$`)

func bunPairs(file, text string) (map[string]string, error) {
	var config struct {
		Install struct {
			Registry any // a URL, or a table with one
			Scopes   map[string]any
		}
	}
	if toml.Unmarshal([]byte(text), &config) != nil {
		return nil, invalid(file)
	}
	pairs := map[string]string{}
	add := func(key string, registry any) {
		table, ok := registry.(map[string]any)
		if !ok {
			table = map[string]any{"url": registry}
		}
		field := func(name string) string {
			value, _ := table[name].(string)
			return bunVariable.ReplaceAllString(value, "$${$1}")
		}
		if field("url") != "" {
			pairs[key] = field("url")
		}
		if _, place, ok := strings.Cut(field("url"), "//"); ok && field("token") != "" {
			pairs["//"+strings.TrimSuffix(place, "/")+"/:_authToken"] = field("token")
		}
	}
	add("registry", config.Install.Registry)
	for scope, registry := range config.Install.Scopes {
		add("@"+strings.ToLower(strings.TrimPrefix(scope, "@"))+":registry", registry)
	}
	return pairs, nil
}

func (p Project) addIndex(kind, name, index string) {
	index = loginInURL.ReplaceAllString(index, "//")
	if (strings.HasPrefix(index, "http") || strings.Contains(index, "$")) && !slices.Contains(hostsOf(index), PyPI.Host) {
		p[kind+" "+cmp.Or(name, index)] = index
	}
}

type uvSettings struct {
	IndexURL string   `toml:"index-url"`
	Extra    []string `toml:"extra-index-url"`
	Index    []struct {
		Name, URL         string
		Default, Explicit bool
	}
}

// readPython leaves a file that is not valid to the project's own tool, which stops at it.
func (p Project) readPython(name, text string) {
	var file struct {
		uvSettings
		Package []struct {
			Source struct{ Registry, URL string }
		}
		Tool struct {
			UV          uvSettings
			Poetry, PDM struct {
				Source []struct{ Name, URL, Priority string }
			}
		}
	}
	_ = toml.Unmarshal([]byte(text), &file)
	uv := file.Tool.UV
	if name == "uv.toml" {
		uv = file.uvSettings
	}
	p.addIndex(defaultIndex, "", uv.IndexURL)
	for _, index := range uv.Extra {
		p.addIndex(extraIndex, "", index)
	}
	for _, index := range uv.Index {
		kind := extraIndex
		if index.Explicit {
			kind = explicitIndex
		} else if index.Default {
			kind = defaultIndex
		}
		p.addIndex(kind, index.Name, index.URL)
	}
	for _, source := range slices.Concat(file.Tool.Poetry.Source, file.Tool.PDM.Source) {
		p.addIndex(cmp.Or(map[string]string{"explicit": explicitIndex}[source.Priority], extraIndex), source.Name, source.URL)
	}
	for _, locked := range file.Package {
		p.addIndex(explicitIndex, "", cmp.Or(locked.Source.Registry, locked.Source.URL))
	}
}

func (p Project) readCargo(file, text string) error {
	var config cargoConfig
	if toml.Unmarshal([]byte(text), &config) != nil {
		return invalid(file)
	}
	for name, registry := range config.Registries {
		if registry.Index != "" && cargoName.MatchString(name) {
			p[cargoIndex+" "+name] = registry.Index
		}
	}
	name := config.Source["crates-io"].ReplaceWith
	if index, sparse := strings.CutPrefix(cmp.Or(config.Source[name].Registry, config.Registries[name].Index), "sparse+"); sparse {
		p[cargoMirror+" "+name] = index
	}
	return nil
}

// Follow points the clients at a project's registries. The project is not trusted: its text expands no variable, and opens
// no private address that the user's own settings do not name. A registry gets only a login that its own client would send.
func (s *Settings) Follow(p Project) {
	for _, key := range slices.Sorted(maps.Keys(p)) {
		u, err := url.Parse(strings.TrimPrefix(p[key], "sparse+"))
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || strings.Contains(p[key], "${") {
			u = &url.URL{Scheme: "http", Host: unknownHost, Path: "/"}
		}
		u = s.tokens.hideURL(u)
		if _, known := s.netrc[strings.ToLower(u.Hostname())]; s.trusts(u) || known && !registryKey.MatchString(key) { // no npm client reads netrc
			s.named[address(u)] = true
		}
		switch kind, name, _ := strings.Cut(key, " "); kind {
		case defaultIndex, extraIndex, explicitIndex:
			s.followIndex(kind, name, u)
		case cargoIndex:
			s.followCargo(name, p[key], u)
		case cargoMirror:
			s.mirrors = slices.Insert(s.mirrors, 0, mirror{&url.URL{Scheme: "https", Host: "index.crates.io"}, u})
		case tokenVariable:
			s.env[name] = cmp.Or(s.env[name], placeholder)
		default:
			s.followNPM(key, u)
		}
	}
}

// mayLogIn reports whether a login can go to a project's registry without crossing a network as plain text against the user's will.
func (s *Settings) mayLogIn(u *url.URL) bool {
	return u.Scheme == "https" || isLoopback(u.Hostname()) || s.trusts(u)
}

func (s *Settings) trusts(u *url.URL) bool {
	return slices.Contains(s.trusted, address(u)) || slices.Contains(s.trusted, strings.ToLower(u.Hostname()))
}

func (s *Settings) followCargo(name, index string, u *url.URL) {
	variable := "CARGO_REGISTRIES_" + shouted(name) + "_INDEX"
	if s.env[variable] != "" || u.Host == unknownHost { // the user's own address for that name holds
		return
	}
	s.env[variable] = index
	s.projectHosts = append(s.projectHosts, u.String())
	if s.mayLogIn(u) {
		s.lendCargoToken(shouted(name), u)
	}
}
