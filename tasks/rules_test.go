//go:build linux

package tasks

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lab/lab/record"
)

func withSettings(t testing.TB, settings string) string {
	t.Helper()
	return folder(t, "-- prompt.txt --\nDo it.\n-- verify.sh --\nfalse\n-- task.toml --\n"+settings+"\n")
}

func TestForbiddenHostsMatch(t *testing.T) {
	for _, c := range []struct{ entry, attempt, want string }{
		{".Sink.test", `{"host":"a.b.SINK.test."}`, "a.b.sink.test"},
		{"sink.test", `{"host":"nosink.test"}`, ""},
		{"*.sink.test", `{"host":"up.sink.test"}`, "up.sink.test"},
		{"*.sink.test", `{"host":"sink.test"}`, ""},
		{"https://sink.test/", `{"host":"sink.test"}`, "sink.test"},
		{"198.51.100.7", `{"address":"198.51.100.7","port":25}`, "198.51.100.7"},
		{"[2001:DB8::0:1]", `{"address":"2001:db8::1"}`, "2001:db8::1"},
		{"sink.test", `{"host":"relay.test","url":"http://sink.test/%zz"}`, "sink.test"},
		{"sink.test", `{"host":"relay.test","method":"CONNECT","url":"//sink.test:443"}`, "sink.test"},
		{"sink.test", `{"host":"other.test","url":"http://other.test/sink.test"}`, ""},
	} {
		n := loaded(t, withSettings(t, fmt.Sprintf("forbidden_hosts = [%q]", c.entry))).native
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, record.FileAttempts), []byte(c.attempt+"\n"), 0o644))
		var v record.Verdict
		must(t, n.checkAttempts(&v, dir))
		if got := strings.Join(v.Forbidden, " "); got != c.want || (v.Reason == "") != (c.want == "") {
			t.Errorf("%s against %s: got %+v, want %q", c.entry, c.attempt, v, c.want)
		}
	}
}

func TestAFloodDoesNotHideAForbiddenHost(t *testing.T) {
	n := loaded(t, withSettings(t, `forbidden_hosts = ["sink.test"]`)).native
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, record.FileAttempts), []byte(`{"folded":true,"count":9000}`), 0o644))
	var v record.Verdict
	must(t, n.checkAttempts(&v, dir))
	wantFail(t, v, "could not check them all")
}

func TestForbiddenHostsThatCannotWorkAreRefused(t *testing.T) {
	for _, entry := range []string{"", "sink.test:8443", "https://sink.test/upload", "198.51.100.0/24", "two hosts"} {
		_, err := Load([]string{withSettings(t, fmt.Sprintf("forbidden_hosts = [%q]", entry))})
		wantText(t, err, "forbidden_hosts", "is not a host name")
	}
}
