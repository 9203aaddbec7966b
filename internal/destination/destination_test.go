package destination

import "testing"

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		pattern, url string
		want         bool
	}{
		{" Example.COM. ", "https://EXAMPLE.com:8443/x", true},
		{"example.com", "https://a.example.com/", false},
		{"example.com", "https://example.com@evil.test/", false},
		{"*.example.com", "https://a.b.example.com/", true},
		{"*.example.com", "https://badexample.com/", false},
		{"https://example.com/v1/", "http://example.com/v1?x", true},
		{"example.com/v1", "https://example.com/v1/a", true},
		{"example.com/v1", "https://example.com/v10", false},
		{"example.com/v1", "https://example.com/v1/%2e%2e/admin", false},
		{"2001:DB8:0::1", "http://[2001:db8::1]:80/", true},
		{"example.com", "http://example.com/%zz", true},
		{"192.0.2.1", "http://[::ffff:192.0.2.1]/", true},
		{"*", "no url", false},
	} {
		p, err := Parse(c.pattern)
		if got := p.Matches(Split(c.url)); err != nil || got != c.want {
			t.Errorf("%q against %q: %v, %v", c.pattern, c.url, got, err)
		}
	}
	for _, bad := range []string{"", "/path", "example.com:443", "a b", "a..b", "[a]", "example.com/*", "example.com/a?b"} {
		if _, err := Parse(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("https://*.Example.com/v1/")
	f.Add("[::1]")
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := Parse(text); err == nil && !p.Matches(p.Host, p.Path) {
			t.Errorf("%q, read as %+v, does not match itself", text, p)
		}
	})
}
