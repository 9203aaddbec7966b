package netwatch

import (
	"cmp"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"lab/internal/destination"
	"lab/internal/hint"
	"lab/internal/userfile"
	"lab/netwatch/event"
)

// Purposes lists destinations by what they are for. A destination is a host or
// an address, in which * stands for any characters, and perhaps the start of a
// path: "*.example.com", "example.com/v1/events". The narrowest match wins.
type Purposes map[string][]string

const unknownPurpose = "unknown"

// purposeNames are the keys that Purposes may have.
var purposeNames = []string{"telemetry", "feature flags", "update check", "model catalogue", "plugins or packages", unknownPurpose}

//go:embed purposes.toml
var purposesFile []byte

var builtinRules = sync.OnceValues(func() ([]rule, error) {
	var p Purposes
	if err := userfile.DecodeTOML("purposes.toml", purposesFile, &p); err != nil {
		return nil, err
	}
	return p.rules()
})

type rule struct {
	destination.Pattern
	purpose string
}

// Check returns a usage error if a purpose is unknown or a destination malformed.
func (p Purposes) Check() error {
	_, err := p.rules()
	return err
}

func (p Purposes) rules() (rules []rule, err error) {
	for _, key := range slices.Sorted(maps.Keys(p)) {
		purpose := strings.Join(strings.Fields(strings.NewReplacer("_", " ", "-", " ").Replace(strings.ToLower(key))), " ")
		if !slices.Contains(purposeNames, purpose) {
			return nil, hint.Unknown("purpose", key, purposeNames)
		}
		for _, text := range p[key] {
			pattern, err := destination.Parse(text)
			if err != nil {
				return nil, hint.Usage(fmt.Errorf("purpose %s: %w", key, err))
			}
			rules = append(rules, rule{pattern, purpose})
		}
	}
	return rules, nil
}

// explain gives each attempt its purpose: by the user's rules, else by the built-in ones.
func explain(attempts []event.Attempt, users, builtin []rule) {
	ofRequests := map[string]string{} // by host; unknown where they differ
	for i := range attempts {
		a := &attempts[i]
		host, path := destination.Split(a.URL)
		host = cmp.Or(host, a.Host, a.Address)
		a.Purpose = cmp.Or(match(users, host, path), match(builtin, host, path), unknownPurpose)
		if a.URL == "" {
			continue
		}
		if other, ok := ofRequests[host]; ok && other != a.Purpose {
			ofRequests[host] = unknownPurpose
		} else {
			ofRequests[host] = a.Purpose
		}
	}
	// A look-up or an unused connection has no path, but serves the requests to its host.
	for i, a := range attempts {
		if purpose, ok := ofRequests[a.Host]; ok && a.URL == "" && a.BodySize == 0 && purpose != unknownPurpose {
			attempts[i].Purpose = purpose
		}
	}
}

func match(rules []rule, host, path string) string {
	var best rule
	for _, r := range rules {
		if r.Matches(host, path) && (best.purpose == "" || r.Narrower(best.Pattern)) {
			best = r
		}
	}
	return best.purpose
}
