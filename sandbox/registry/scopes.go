package registry

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// unknownHost stands for a registry whose address a project's file does not give. The transport refuses it.
const unknownHost = "unknown-registry.test"

var (
	publicNPM   = []string{"registry.npmjs.org", "registry.yarnpkg.com"}
	registryKey = regexp.MustCompile(`^(?:@[\w.~-]+:)?registry$`)
	scopeInPath = regexp.MustCompile(`/(@[^/]+)/`)
)

type yarnRegistry struct {
	Server string `yaml:"npmRegistryServer"`
	Token  string `yaml:"npmAuthToken"`
}

// yarnPairs spells the registries and tokens of a .yarnrc.yml as .npmrc does.
func yarnPairs(file, text string) (map[string]string, error) {
	var config struct {
		Default    yarnRegistry            `yaml:",inline"`
		Scopes     map[string]yarnRegistry `yaml:"npmScopes"`
		Registries map[string]yarnRegistry `yaml:"npmRegistries"`
	}
	if yaml.Unmarshal([]byte(text), &config) != nil {
		return nil, invalid(file)
	}
	pairs := map[string]string{}
	add := func(key string, r yarnRegistry) {
		if key != "" && r.Server != "" {
			pairs[key] = r.Server
		}
		if _, place, ok := strings.Cut(cmp.Or(r.Server, config.Default.Server), "//"); ok && r.Token != "" {
			pairs["//"+strings.TrimSuffix(place, "/")+"/:_authToken"] = r.Token
		}
	}
	add("registry", config.Default)
	for server, r := range config.Registries {
		add("", yarnRegistry{server, r.Token})
	}
	for scope, r := range config.Scopes {
		add("@"+strings.ToLower(strings.TrimPrefix(scope, "@"))+":registry", r)
	}
	return pairs, nil
}

// followNPM lets the project win over the user's file, as npm does. But it cannot send a name back to the public registry.
func (s *Settings) followNPM(key string, u *url.URL) {
	name := "npm_config_" + key
	inVariable := os.Getenv(name) != "" || os.Getenv(strings.ToUpper(name)) != ""
	if s.env[name] != "" && (inVariable || u.Host == unknownHost || isPublicNPM(u)) {
		return
	}
	s.env[name] = u.String()
	if key == "registry" {
		s.setNPMRegistry(u.String())
	}
}

// HomeFiles returns the npm clients' settings as files of a jail's home. A scope's variable is lost wherever
// a client is started through sh, as npx does. Yarn 2 and later, and pnpm 11, read none of npm's variables.
func (s *Settings) HomeFiles() map[string][]byte {
	npmrc := []byte("audit=false\n") // an audit sends every name to the default registry
	scopes, plain := map[string]any{}, []string{}
	for _, name := range slices.Sorted(maps.Keys(s.env)) {
		key, ok := strings.CutPrefix(name, "npm_config_")
		if !ok || !registryKey.MatchString(key) {
			continue
		}
		registry := s.env[name]
		npmrc = fmt.Appendf(npmrc, "%s=%s\n", key, registry)
		if scope, ok := strings.CutSuffix(key, ":registry"); ok {
			scopes[scope[1:]] = map[string]string{"npmRegistryServer": registry}
		}
		if strings.HasPrefix(registry, "http:") {
			plain = append(plain, hostsOf(registry)...)
		}
	}
	yarnrc, _ := yaml.Marshal(map[string]any{"npmScopes": scopes, "unsafeHttpWhitelist": plain, "enableTelemetry": false}) // plain data
	return map[string][]byte{".npmrc": npmrc, ".yarnrc.yml": yarnrc}
}

// setNPMRegistry sets the default registry of each npm client.
func (s *Settings) setNPMRegistry(registry string) {
	for _, name := range []string{"npm_config_registry", "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"} {
		s.env[name] = registry
	}
	s.env["COREPACK_NPM_REGISTRY"] = strings.TrimSuffix(registry, "/")
}

// OnLoopback reports whether a client is pointed at this machine's loopback.
func (s *Settings) OnLoopback() bool {
	urls := strings.Join(slices.AppendSeq(slices.Clone(s.projectHosts), maps.Values(s.env)), " ")
	return slices.ContainsFunc(hostsOf(urls), isLoopback)
}

func isLoopback(host string) bool {
	addr, _ := netip.ParseAddr(host) // a name gives the zero value
	return host == "localhost" || addr.IsLoopback() || addr.IsUnspecified()
}

func isPublicNPM(u *url.URL) bool { return slices.Contains(publicNPM, strings.ToLower(u.Hostname())) }

// npmRegistry returns the registry that a key of .npmrc names, or nil.
func (s *Settings) npmRegistry(key string) *url.URL {
	if u, err := url.Parse(s.env["npm_config_"+key]); err == nil && u.Host != "" {
		return u
	}
	return nil
}

// scopeRegistry returns the registry of the scope in u's path, or nil.
func (s *Settings) scopeRegistry(u *url.URL) *url.URL {
	if m := scopeInPath.FindStringSubmatch(u.Path); m != nil {
		return s.npmRegistry(strings.ToLower(m[1]) + ":registry")
	}
	return nil
}

func isTarball(u *url.URL) bool { return strings.HasSuffix(u.Path, ".tgz") }

func within(u, registry *url.URL) bool {
	if registry == nil || address(u) != address(registry) {
		return false
	}
	_, under := below(u, registry)
	return under
}

// ownTarball moves a tarball that a lock file places at the public registry, or its mirror, to the registry that the settings give it.
func (s *Settings) ownTarball(u *url.URL) *url.URL {
	first, scoped := s.npmRegistry("registry"), s.scopeRegistry(u)
	own, rest := cmp.Or(scoped, first), u.Path
	if own == nil || isPublicNPM(own) || !isTarball(u) || address(own) == address(u) && within(u, own) {
		return u
	}
	if !isPublicNPM(u) {
		if scoped == nil || !within(u, first) {
			return u
		}
		if rest, _ = below(u, first); !strings.HasPrefix(rest, "/@") { // the scope's own registry may keep its files elsewhere on that host
			return u
		}
	}
	moved := *own
	moved.Path, moved.RawPath = strings.TrimSuffix(own.Path, "/")+path.Clean(rest), ""
	return &moved
}

// checkScope stops a client that ignores the settings from looking up a private name in the public registry or its mirror.
func (s *Settings) checkScope(u *url.URL) error {
	if u.Hostname() == unknownHost {
		return refusal("the project names a registry by a variable, or by no HTTP address; name that registry in your own settings, such as ~/.npmrc")
	}
	own := s.scopeRegistry(u)
	if own == nil || isPublicNPM(own) || within(u, own) || isTarball(u) && address(u) == address(own) {
		return nil
	}
	if isPublicNPM(u) || within(u, s.npmRegistry("registry")) {
		return refusal("its scope belongs to " + own.Host + ", so lab asks no other registry for it")
	}
	return nil
}
