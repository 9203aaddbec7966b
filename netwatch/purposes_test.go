package netwatch

import (
	"testing"

	"lab/internal/hint"
	"lab/netwatch/event"
)

func TestExplain(t *testing.T) {
	builtin, err := builtinRules()
	if err != nil {
		t.Fatal(err)
	}
	users, err := Purposes{"Update Check": {"pypi.test", "*.corp.test"}, "telemetry": {"t.corp.test", "*.corp.test/events"}}.rules()
	if err != nil {
		t.Fatal(err)
	}
	cases := []struct{ host, url, want string }{
		{"github.com", "", "plugins or packages"},
		{"github.com", "https://github.com/openai/plugins.git/info/refs", "plugins or packages"},
		{"api.github.com", "", "unknown"},
		{"api.github.com", "https://api.github.com/repos/openai/plugins", "plugins or packages"},
		{"api.github.com", "https://api.github.com/gists", "unknown"},
		{"proxy.test", "http://models.dev/api.json", "model catalogue"},
		{"pypi.test", "", "update check"},
		{"t.corp.test", "", "telemetry"},
		{"u.corp.test", "https://u.corp.test/events/1", "telemetry"},
		{"v.corp.test", "https://v.corp.test/", "update check"},
	}
	var attempts []event.Attempt
	for _, c := range cases {
		attempts = append(attempts, event.Attempt{Protocol: map[bool]string{true: "dns", false: "https"}[c.url == ""], Host: c.host, URL: c.url})
	}
	explain(attempts, users, builtin)
	for i, c := range cases {
		if attempts[i].Purpose != c.want {
			t.Errorf("%s %s is for %q, want %q", c.host, c.url, attempts[i].Purpose, c.want)
		}
	}
}

func TestWrongPurposes(t *testing.T) {
	if err := (Purposes{"telemtry": nil}).Check(); hint.Of(err) != `did you mean "telemetry"?` {
		t.Errorf("got %v, %s", err, hint.Of(err))
	}
	if err := (Purposes{"telemetry": {"a b"}}).Check(); err == nil || hint.Status(err) != hint.StatusUsage {
		t.Errorf("got %v", err)
	}
}
