//go:build linux

package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"lab/internal/home"
)

// caBundle is not the image's own bundle, which a package may need to replace.
const caBundle = "/run/authorities.pem"

var (
	// registryVariable matches the variables that say where packages come from.
	registryVariable = regexp.MustCompile(`(?i)^((https?|all|no)_proxy|npm_config_(registry|@.*|//.*|.*proxy|strict.ssl|fetch.*)|NPM_TOKEN` +
		`|PIP_(INDEX_URL|EXTRA_INDEX_URL|TRUSTED_HOST|DEFAULT_TIMEOUT)|UV_(DEFAULT_)?INDEX.*|CARGO_(REGISTRIES|HTTP)_.*|CONDA_CHANNEL_ALIAS)=`)

	// caVariables name a file of trusted certificates, on the host and in the jail.
	caVariables = []string{
		"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "npm_config_cafile", "PIP_CERT",
		"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CARGO_HTTP_CAINFO", "GIT_SSL_CAINFO",
	}
	caSetting = regexp.MustCompile(`(?m)^\s*(?:cafile|cert|cainfo)\s*=\s*"?([^"\r\n]+)`)

	// homeSettings are the package managers' files in the user's home.
	homeSettings = []string{".npmrc", ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".cargo/config.toml"}
	hostSettings = []string{"/etc/resolv.conf", "/etc/hosts", "/etc/pip.conf"}
)

// addUserSettings gives an online jail copies of the user's settings. They are
// mounted from the scratch folder dir, so that no layer keeps them.
func addUserSettings(spec *Spec, dir string) error {
	var errs []error
	authorities := []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}
	lend := func(target string, data []byte) {
		source := filepath.Join(dir, "settings", target)
		errs = append(errs, os.MkdirAll(filepath.Dir(source), 0o755), os.WriteFile(source, data, 0o644))
		spec.Mounts = append(spec.Mounts, Mount{Source: source, Target: target})
	}
	lendFile := func(source, target string) {
		if data, err := os.ReadFile(source); err == nil {
			lend(target, data)
			for _, match := range caSetting.FindAllSubmatch(data, -1) {
				authorities = append(authorities, strings.TrimSpace(string(match[1])))
			}
		}
	}
	for _, name := range homeSettings {
		lendFile(filepath.Join(home.Dir(), name), filepath.Join(Home, name))
	}
	for _, name := range hostSettings {
		lendFile(name, name)
	}

	var env []string
	for _, v := range os.Environ() {
		if registryVariable.MatchString(v) {
			env = append(env, v)
		}
	}
	for _, name := range caVariables {
		authorities = append(authorities, os.Getenv(name))
		env = append(env, name+"="+caBundle)
	}
	spec.Env = append(env, spec.Env...)

	var bundle []byte
	seen := map[string]bool{}
	for _, file := range authorities {
		if data, err := os.ReadFile(file); err == nil && !seen[file] {
			bundle, seen[file] = append(append(bundle, data...), '\n'), true
		}
	}
	lend(caBundle, bundle)
	return errors.Join(errs...)
}
