package registry

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/git-lfs/go-netrc/netrc"
	"github.com/pelletier/go-toml/v2"
	"gopkg.in/ini.v1"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/internal/userfile"
)

// placeholder is the token that a jail gets, for a client that will not ask without one.
const placeholder = "held-by-lab"

func inHome(name string) string { return filepath.Join(home.Dir(), name) }

func inConfig(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), inHome(".config")), name)
}

// readText returns "" for a file that is not there.
func readText(file string) (string, error) {
	data, err := userfile.Read(file)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// invalid stands for a library's error, which could quote a password.
func invalid(file string) error { return hint.Usagef("%s is not a valid file of settings", file) }

func readTOML(file string, v any) error {
	text, err := readText(file)
	if err == nil && toml.Unmarshal([]byte(text), v) != nil {
		return invalid(file)
	}
	return err
}

// How the clients read their INI files. Go's has the form of npm's.
var (
	npmSyntax = ini.LoadOptions{KeyValueDelimiters: "=", SpaceBeforeInlineComment: true, IgnoreContinuation: true, SkipUnrecognizableLines: true}
	pipSyntax = ini.LoadOptions{AllowPythonMultilineValues: true, IgnoreInlineComment: true, IgnoreContinuation: true, SkipUnrecognizableLines: true}

	// indentedKey is a line that the library would take for more of the value above it.
	indentedKey = regexp.MustCompile(`(?m)^[ \t]+([\w-]+[ \t]*=|[#;\[])`)
)

func parsePairs(syntax ini.LoadOptions, spell func(key string) string, file, text string) (map[string]string, error) {
	parsed, err := ini.LoadSources(syntax, []byte(indentedKey.ReplaceAllString(text, "$1")))
	if err != nil {
		return nil, invalid(file)
	}
	pairs := map[string]string{}
	for _, section := range parsed.Sections() {
		for _, key := range section.Keys() {
			pairs[spell(key.Name())] = strings.TrimSpace(key.Value())
		}
	}
	return pairs, nil
}

// readPairs merges the sections of INI files, and then the variables that start with prefix.
func readPairs(syntax ini.LoadOptions, prefix string, spell func(key string) string, files ...string) (map[string]string, error) {
	pairs := map[string]string{}
	for _, file := range files {
		text, err := readText(file)
		if err != nil {
			return nil, err
		}
		parsed, err := parsePairs(syntax, spell, file, text)
		if err != nil {
			return nil, err
		}
		maps.Copy(pairs, parsed)
	}
	for _, v := range os.Environ() {
		name, value, _ := strings.Cut(v, "=")
		if value != "" && strings.HasPrefix(strings.ToUpper(name), prefix) && len(name) >= len(prefix) {
			pairs[spell(name[len(prefix):])] = value
		}
	}
	return pairs, nil
}

// dashed spells a variable's name as the key of the same setting.
func dashed(key string) string { return strings.ToLower(strings.ReplaceAll(key, "_", "-")) }

var npmVariable = regexp.MustCompile(`\$\{(\w+)\??\}`)

func npmKey(key string) string {
	if strings.HasPrefix(key, "//") {
		return key
	}
	if strings.HasPrefix(key, "@") {
		return strings.ToLower(key)
	}
	return dashed(key)
}

// readNPM also takes the registries of Yarn and Bun, where npm has none of its own.
func (s *Settings) readNPM() error {
	pairs := map[string]string{}
	for _, file := range []string{inHome(".yarnrc"), inHome(".bunfig.toml"), inHome(".yarnrc.yml")} {
		text, err := readText(file)
		theirs, bad := npmPairs(file, text)
		if err = errors.Join(err, bad); err != nil {
			return err
		}
		maps.Copy(pairs, theirs)
	}
	own, err := readPairs(npmSyntax, "NPM_CONFIG_", npmKey, cmp.Or(os.Getenv("NPM_CONFIG_USERCONFIG"), inHome(".npmrc")))
	if err != nil {
		return err
	}
	maps.Copy(pairs, own)
	for key, value := range pairs {
		pairs[key] = npmVariable.ReplaceAllStringFunc(value, func(v string) string { return os.Getenv(strings.Trim(v, "${?}")) })
	}
	s.authorities = append(s.authorities, pairs["cafile"])
	if u := s.add(pairs["registry"]); u != nil {
		s.setNPMRegistry(u.String())
	}
	registries := []string{cmp.Or(pairs["registry"], "https://registry.npmjs.org")}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry") {
			s.setURLs(pairs[key], "npm_config_"+key)
			registries = append(registries, pairs[key])
		} else if strings.HasPrefix(key, "fetch-") { // time-outs and retries
			s.env["npm_config_"+strings.ReplaceAll(key, "-", "_")] = pairs[key]
		}
	}
	for _, host := range hostsOf(registries...) {
		s.proxies[host] = cmp.Or(pairs["https-proxy"], pairs["proxy"])
		s.unverified[host] = pairs["strict-ssl"] == "false"
	}
	for key, value := range pairs {
		if place, kind, ok := strings.Cut(key, ":_"); ok && strings.HasPrefix(place, "//") && value != "" {
			s.addNPMLogin(place, kind, value, pairs[place+":username"])
		}
	}
	return nil
}

func (s *Settings) addNPMLogin(place, kind, value, user string) {
	var header string
	switch strings.ToLower(kind) {
	case "authtoken":
		header = "Bearer " + value
	case "auth":
		header = "Basic " + value
	case "password":
		password, _ := base64.StdEncoding.DecodeString(value) // the registry refuses a wrong one
		header = s.basic(user, string(password))
	default:
		return
	}
	s.secrets = append(s.secrets, value)
	// The key has no scheme. Plain HTTP gets the login only where the user has chosen it.
	scheme := "https:"
	for name, registry := range s.env {
		host, _, _ := strings.Cut(place[len("//"):], "/")
		if strings.HasPrefix(name, "npm_config_") && strings.HasPrefix(registry+"/", "http://"+host+"/") {
			scheme = "http:"
		}
	}
	if u, err := url.Parse("http:" + place); err == nil && isLoopback(u.Hostname()) && u.Port() != "" { // it crosses no network
		scheme = "http:"
	}
	if u := s.add(scheme + place); u != nil {
		s.credentials = append(s.credentials, credential{registry: u, header: header, narrow: true})
	}
}

func (s *Settings) readPip() error {
	pairs, err := readPairs(pipSyntax, "PIP_", dashed,
		"/etc/pip.conf", inHome(".pip/pip.conf"), inConfig("pip/pip.conf"), os.Getenv("PIP_CONFIG_FILE"))
	if err != nil {
		return err
	}
	s.authorities = append(s.authorities, pairs["cert"])
	s.setURLs(pairs["index-url"], "PIP_INDEX_URL", "UV_DEFAULT_INDEX")
	s.setURLs(pairs["extra-index-url"], "PIP_EXTRA_INDEX_URL", "UV_INDEX")
	if hosts := pairs["trusted-host"]; hosts != "" {
		s.env["PIP_TRUSTED_HOST"] = strings.Join(strings.Fields(hosts), " ")
	}
	for host := range strings.FieldsSeq(pairs["trusted-host"]) {
		s.unverified[strings.ToLower(host)] = true
		s.trusted = append(s.trusted, strings.ToLower(host))
	}
	if seconds := cmp.Or(pairs["default-timeout"], pairs["timeout"]); seconds != "" {
		s.env["PIP_DEFAULT_TIMEOUT"] = seconds
	}
	for _, host := range hostsOf(cmp.Or(pairs["index-url"], "https://pypi.org"), pairs["extra-index-url"], "https://files.pythonhosted.org") {
		s.proxies[host] = cmp.Or(pairs["proxy"], s.proxies[host])
	}
	return nil
}

// indexName is what uv's variables may have before a URL.
var indexName = regexp.MustCompile(`(^|\s)[\w.-]+=`)

func uvVariable(name string) string { return indexName.ReplaceAllString(os.Getenv(name), "$1") }

// readUV also points pip at uv's registries, unless pip has its own.
func (s *Settings) readUV() error {
	var file uvSettings
	if err := readTOML(inConfig("uv/uv.toml"), &file); err != nil {
		return err
	}
	first, extra := file.IndexURL, strings.Join(append(file.Extra, uvVariable("UV_INDEX"), os.Getenv("UV_EXTRA_INDEX_URL")), " ")
	for word := range strings.FieldsSeq(os.Getenv("UV_INDEX") + " " + os.Getenv("UV_DEFAULT_INDEX")) {
		name, index, _ := strings.Cut(word, "=")
		if u := s.add(index); u != nil {
			s.lendIndexLogin(name, u)
		}
	}
	for _, index := range file.Index {
		if u := s.add(index.URL); u != nil {
			s.lendIndexLogin(index.Name, u)
		}
		if index.Default {
			first = index.URL
		} else {
			extra += " " + index.URL
		}
	}
	s.setURLs(cmp.Or(uvVariable("UV_DEFAULT_INDEX"), os.Getenv("UV_INDEX_URL"), first), "UV_DEFAULT_INDEX")
	s.setURLs(extra, "UV_INDEX")
	s.setURLs(cmp.Or(s.env["PIP_INDEX_URL"], s.env["UV_DEFAULT_INDEX"]), "PIP_INDEX_URL", "PDM_PYPI_URL")
	s.setURLs(cmp.Or(s.env["PIP_EXTRA_INDEX_URL"], s.env["UV_INDEX"]), "PIP_EXTRA_INDEX_URL")
	return nil
}

var goProxyURL = regexp.MustCompile(`https?://[^,|]+`)

func (s *Settings) readGo() error {
	pairs, err := readPairs(npmSyntax, "GO", func(key string) string { return strings.TrimPrefix(key, "GO") }, inConfig("go/env"))
	if err != nil {
		return err
	}
	for _, key := range []string{"SUMDB", "NOSUMDB", "PRIVATE", "NOPROXY"} {
		if pairs[key] != "" {
			s.env["GO"+key] = pairs[key]
		}
	}
	if key, server, ok := strings.Cut(pairs["SUMDB"], " "); ok {
		if u := s.add(server); u != nil {
			s.env["GOSUMDB"] = key + " " + u.String()
		}
	}
	s.addPrivateModules(pairs["PRIVATE"] + "," + pairs["NOPROXY"])
	if pairs["PROXY"] == "" {
		return nil
	}
	// Go sends nothing for loopback through a proxy, so each registry gets a made-up name.
	s.env["GOPROXY"] = goProxyURL.ReplaceAllStringFunc(pairs["PROXY"], func(registry string) string {
		if registry == "https://proxy.golang.org" {
			return registry
		}
		alias := fmt.Sprintf("https://goproxy%d.test", len(s.mirrors))
		s.addMirror(alias, registry)
		return alias
	})
	return nil
}

var (
	cargoVariable = regexp.MustCompile(`^CARGO_REGISTRIES_(\w+)_(INDEX|TOKEN)=(.+)`)
	cargoName     = regexp.MustCompile(`^[\w-]+$`)
)

type cargoRegistry struct{ Index, Token string }

type cargoConfig struct {
	Source map[string]struct {
		ReplaceWith string `toml:"replace-with"`
		Registry    string
	}
	Registries map[string]cargoRegistry
	HTTP       struct{ CAInfo, Proxy string }
}

// lendCargoToken notes the token that the user has for a registry's name, if any.
func (s *Settings) lendCargoToken(name string, u *url.URL) {
	token := s.cargoTokens[name]
	if token == "" {
		return
	}
	s.credentials = append(s.credentials, credential{registry: u, header: token})
	s.secrets = append(s.secrets, strings.TrimPrefix(token, "Bearer "))
	s.env["CARGO_REGISTRIES_"+name+"_TOKEN"] = placeholder
	s.env["CARGO_REGISTRY_TOKEN"] = placeholder
	s.env["CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS"] = "cargo:token"
}

func (s *Settings) readCargo() error {
	var config, logins cargoConfig
	dir := cmp.Or(os.Getenv("CARGO_HOME"), inHome(".cargo"))
	if err := errors.Join(readTOML(filepath.Join(dir, "config.toml"), &config), readTOML(filepath.Join(dir, "credentials.toml"), &logins)); err != nil {
		return err
	}
	s.authorities = append(s.authorities, config.HTTP.CAInfo)
	registries := map[string]cargoRegistry{}
	for name, r := range logins.Registries {
		registries[shouted(name)] = cargoRegistry{Token: r.Token}
	}
	for name, r := range config.Registries {
		registries[shouted(name)] = cargoRegistry{r.Index, cmp.Or(logins.Registries[name].Token, r.Token)}
	}
	for _, v := range os.Environ() {
		if m := cargoVariable.FindStringSubmatch(v); m != nil && m[2] == "INDEX" {
			registries[m[1]] = cargoRegistry{m[3], registries[m[1]].Token}
		} else if m != nil {
			registries[m[1]] = cargoRegistry{registries[m[1]].Index, m[3]}
		}
	}
	for name, r := range registries {
		s.cargoTokens[name] = r.Token
		index, sparse := strings.CutPrefix(r.Index, "sparse+")
		u := s.add(index)
		if u == nil {
			continue
		}
		s.env["CARGO_REGISTRIES_"+name+"_INDEX"] = map[bool]string{true: "sparse+"}[sparse] + u.String()
		s.lendCargoToken(name, u)
	}
	// No variable can replace crates.io, so the transport does.
	name := config.Source["crates-io"].ReplaceWith
	index, sparse := strings.CutPrefix(cmp.Or(config.Source[name].Registry, registries[shouted(name)].Index), "sparse+")
	if sparse {
		s.addMirror("https://index.crates.io", index)
	}
	for _, host := range hostsOf(index, "https://index.crates.io", "https://static.crates.io") {
		s.proxies[host] = cmp.Or(os.Getenv("CARGO_HTTP_PROXY"), config.HTTP.Proxy, s.proxies[host])
	}
	return nil
}

var machineName = regexp.MustCompile(`(?m)(^|\s)machine\s+\S+`)

// readNetrc lends only the logins of registries and of private Go modules, so that a jail cannot act as the user anywhere else.
func (s *Settings) readNetrc() error {
	file := cmp.Or(os.Getenv("NETRC"), inHome(".netrc"))
	text, err := readText(file)
	if err != nil {
		return err
	}
	logins, err := netrc.Parse(strings.NewReader(machineName.ReplaceAllStringFunc(text, strings.ToLower)))
	if err != nil {
		return invalid(file)
	}
	for _, words := range machineName.FindAllString(text, -1) {
		host := strings.ToLower(words[strings.LastIndexAny(words, " \t\r\n\f")+1:])
		if m := logins.FindMachine(host, ""); m != nil && !m.IsDefault() {
			s.netrc[host] = login{m.Login, m.Password}
			if s.hostsModules(host) {
				s.moduleLogins[host] = s.basic(m.Login, m.Password)
			}
		}
	}
	for named := range s.named {
		host, port, _ := net.SplitHostPort(named)
		if m := logins.FindMachine(host, ""); m != nil && !m.IsDefault() && (port != "80" || !slices.Contains(public, host)) {
			c := credential{registry: &url.URL{Host: named}, header: s.basic(m.Login, m.Password)}
			s.credentials = append([]credential{c}, s.credentials...) // any other setting wins
		}
	}
	return nil
}
