//go:build linux

package tasks

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
)

func TestAnInstallStepAsksEachScopesOwnRegistry(t *testing.T) {
	var strays atomic.Int32
	stranger := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
	defer stranger.Close()
	private := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		version := map[string]string{"/team/@team/a Bearer the-users-token": "1.0.1", "/shop/@shop/a ": "1.0.2"}[r.URL.Path+" "+r.Header.Get("Authorization")]
		fmt.Fprintf(w, `{"name": "a", "dist-tags": {"latest": %q}, "versions": {%[1]q: {"name": "a", "version": %[1]q}}}`, version)
	}))
	defer private.Close()
	npmrc := filepath.Join(t.TempDir(), "npmrc")
	must(t, os.WriteFile(npmrc, fmt.Appendf(nil, "@team:registry=%s/team/\n//%s/team/:_authToken=the-users-token\n", private.URL, private.Listener.Addr()), 0o600))
	t.Setenv("NPM_CONFIG_USERCONFIG", npmrc)
	t.Setenv("npm_config_registry", private.URL+"/default/")
	t.Setenv("npm_config_update_notifier", "false")

	// npx starts a client through sh. The step fails in the end, which shows its output and keeps it out of the cache.
	task := loaded(t, folder(t, fmt.Sprintf(`-- prompt.txt --
Do nothing.
-- verify.sh --
true
-- task.toml --
install = """
for scope in team shop local; do sh -c "npm view --no-update-notifier @$scope/a version" 2>/dev/null || echo refused; done
exit 1
"""
-- workspace/.npmrc --
@shop:registry=%s/shop/
@local:registry=%s/
`, private.URL, stranger.URL)))
	wantText(t, task.Prepare(t.Context(), shared()), "1.0.1\n1.0.2\nrefused", "no registry setting of your own names it")
	if strays.Load() != 0 {
		t.Error("a project's file opened a local address")
	}
}
