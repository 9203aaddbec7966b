//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"lab/internal/hint"
	"lab/internal/netthread"
	"lab/internal/plain"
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

// CreateProxied is [Sandbox.Create] for a jail that downloads. Its only way out is a proxy, which hands
// each request to transport until the jail is closed. So the jail needs no credential, and gets none.
// Each request that fails is told to problems in one line, from any goroutine.
func (s *Sandbox) CreateProxied(ctx context.Context, spec Spec, transport http.RoundTripper, problems io.Writer) (*Jail, error) {
	proxy, certificate, err := registry.NewProxy(transport, problems)
	if err != nil {
		return nil, err
	}
	disk, err := NewDisk(8 << 20)
	if err != nil {
		return nil, err
	}
	authorities := filepath.Join(disk.Dir, "authorities.pem")
	err = errors.Join(
		os.WriteFile(authorities, certificate, 0o644), os.Chmod(authorities, 0o666),
		os.WriteFile(filepath.Join(disk.Dir, "apt.conf"), []byte(aptSettings), 0o644))
	if err != nil {
		return nil, errors.Join(err, disk.Close())
	}
	// sh drops a variable that it could not name, such as the registry of an npm scope.
	scopes := slices.DeleteFunc(slices.Clone(spec.Env), func(v string) bool { return !strings.HasPrefix(v, "npm_config_@") })
	if len(scopes) > 0 {
		scopes = slices.Insert(scopes, 0, "env") // which a Harbor image may lack
	}
	spec.Args = slices.Concat([]string{"sh", "-c", useProxy, "sh"}, scopes, spec.Args)
	spec.Mounts = append(slices.Clip(spec.Mounts), Mount{Source: disk.Dir, Target: jailProxy, Writable: true})
	j, err := s.Create(ctx, spec)
	if err != nil {
		return nil, errors.Join(err, disk.Close())
	}
	j.undo = slices.Insert(j.undo, 0, func(context.Context) error { return disk.Close() })
	listener, err := j.Listen(proxyAddress)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening the proxy for downloads: %w", err), j.Close())
	}
	server := &http.Server{Handler: proxy, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	j.undo = append(j.undo, func(context.Context) error { return server.Close() })
	return j, nil
}

// OfflineVariable names the variable that makes every download by a jail fail at once. A bundle sets it.
const OfflineVariable = "LAB_OFFLINE"

func mayDownload() error {
	if os.Getenv(OfflineVariable) == "" {
		return nil
	}
	return hint.With(hint.Usage(errors.New("it would have to be downloaded, and "+OfflineVariable+" is set")), "name it to lab bundle, and use the new bundle")
}

// Download is [Sandbox.Build] for a package client, which reaches the user's registries through the proxy.
// The proxy also admits the hosts of urls, which the user has named, and holds the logins in them.
func (s *Sandbox) Download(ctx context.Context, what string, spec Spec, urls ...string) error {
	if err := mayDownload(); err != nil {
		return err
	}
	settings, err := registry.Load(urls...)
	if err != nil {
		return err
	}
	spec.Env = append(settings.Env(), spec.Env...)
	// No server runs in this jail, so a registry on loopback is the host's.
	spec.Args = WithHostsLoopback(spec.Args)
	var out, problems plain.Tail
	spec.Output = io.MultiWriter(&out, cmp.Or(spec.Output, io.Discard))
	j, err := s.CreateProxied(ctx, spec, settings.Transport(), &problems)
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	exit, err := j.Run(ctx)
	return buildError(ctx, what, exit, errors.Join(err, j.Close()), out.Lines(12)+"\n"+problems.Lines(1))
}

// WithHostsLoopback changes the command of a proxied jail, so that its clients ask the proxy for loopback too.
func WithHostsLoopback(args []string) []string {
	return append([]string{"env", "-u", "no_proxy", "-u", "NO_PROXY"}, args...)
}

// Build runs a jail that must succeed. Its error is one line, which starts with what and ends with the jail's last output.
func (s *Sandbox) Build(ctx context.Context, what string, spec Spec) error {
	var out plain.Tail
	spec.Output = &out
	exit, err := s.Run(ctx, spec)
	return buildError(ctx, what, exit, err, out.Lines(12))
}

func buildError(ctx context.Context, what string, exit Exit, err error, output string) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("%s: %w", what, err)
	case exit.Limit != "":
		return fmt.Errorf("%s %s", what, exit.Limit)
	case exit.Status != 0:
		return fmt.Errorf("%s ended with status %d: %s", what, exit.Status, plain.Line(output, 2000))
	}
	return nil
}

// Listen opens a TCP port on the loopback of a jail that has been created, for this program to answer on.
func (j *Jail) Listen(address string) (listener net.Listener, err error) {
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", j.PID()))
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	err = netthread.Do(func() (err error) {
		if err = unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err == nil {
			listener, err = net.Listen("tcp4", address)
		}
		return err
	})
	return listener, err
}
