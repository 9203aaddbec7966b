//go:build linux

package tasks

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"lab/sandbox"
	"lab/sandbox/registry"
)

const (
	proxyAddress = "127.0.0.1:24679" // below the ephemeral ports, and no common server's
	jailProxy    = "/lab/proxy"      // holds the proxy's certificate and apt's settings
)

// useProxy points the usual clients at the proxy, and then runs its arguments. What
// is local to the jail stays local, and the image's own authorities stay trusted.
const useProxy = `cat /etc/ssl/certs/ca-certificates.crt >>` + jailProxy + `/authorities.pem 2>/dev/null
direct=localhost,127.0.0.1,0.0.0.0,::1
if [ -r /etc/hosts ]; then
  while read -r address names; do
    case $address in 127.*|::1) for name in ${names%%#*}; do direct=$direct,$name; done ;; esac
  done </etc/hosts
fi
export no_proxy="$direct" NO_PROXY="$direct" NODE_USE_ENV_PROXY=1 APT_CONFIG=` + jailProxy + `/apt.conf
for name in http_proxy https_proxy HTTP_PROXY HTTPS_PROXY YARN_HTTP_PROXY YARN_HTTPS_PROXY; do
  export "$name=http://` + proxyAddress + `"
done
for name in SSL_CERT_FILE NODE_EXTRA_CA_CERTS PIP_CERT REQUESTS_CA_BUNDLE CURL_CA_BUNDLE CARGO_HTTP_CAINFO GIT_SSL_CAINFO; do
  export "$name=` + jailProxy + `/authorities.pem"
done
exec "$@"`

// aptSettings let apt trust the proxy, and take a recorded index after its date has passed.
const aptSettings = `Acquire::https::CaInfo "` + jailProxy + `/authorities.pem";
Acquire::Check-Valid-Until "false";
Acquire::Retries "0";
Acquire::http::Pipeline-Depth "0";
`

// runProxied runs a jail whose only way out is a proxy, which hands each request to transport.
// It returns a line for each request that failed, and adds the last of them to the log.
func runProxied(ctx context.Context, sb *sandbox.Sandbox, spec sandbox.Spec, timeout time.Duration, transport http.RoundTripper) (finished, []string, error) {
	var problems bothEnds
	proxy, certificate, err := registry.NewProxy(transport, &problems)
	if err != nil {
		return finished{}, nil, err
	}
	disk, err := sandbox.NewDisk(8 << 20)
	if err != nil {
		return finished{}, nil, err
	}
	defer disk.Close()
	authorities := filepath.Join(disk.Dir, "authorities.pem")
	err = errors.Join(
		os.WriteFile(authorities, certificate, 0o644), os.Chmod(authorities, 0o666),
		os.WriteFile(filepath.Join(disk.Dir, "apt.conf"), []byte(aptSettings), 0o644))
	if err != nil {
		return finished{}, nil, err
	}
	spec.Args = slices.Concat([]string{"sh", "-c", useProxy, "sh"}, spec.Args)
	spec.Mounts = append(slices.Clip(spec.Mounts), sandbox.Mount{Source: disk.Dir, Target: jailProxy, Writable: true})
	ran, err := runServed(ctx, sb, spec, timeout, proxy)
	text := strings.TrimSpace(problems.String())
	if text == "" {
		return ran, nil, err
	}
	ran.log += "\n" + lastLines(text, 5) + "\n"
	return ran, strings.Split(text, "\n"), err
}
