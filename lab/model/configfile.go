package model

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/ini.v1"

	"lab/internal/plain"
	"lab/internal/userfile"
)

// noteConfigFiles records the settings that our own server took from config.ini. No flag turns those files off.
func (s *Server) noteConfigFiles() error {
	for _, file := range s.process.loaded.configFiles {
		text, err := userfile.Read(file)
		if err != nil {
			return fmt.Errorf("recording llama-server's settings: %w", err)
		}
		settings, err := configSettings(text)
		if err != nil {
			return fmt.Errorf("recording llama-server's settings in %s: %w", file, err)
		}
		if len(settings) > 0 {
			s.facts.Config = append(s.facts.Config, settings...)
			s.warn("llama-server also takes these settings from %s, unless a flag replaces them: %s", file, strings.Join(settings, ", "))
		}
	}
	return nil
}

var configSyntax = ini.LoadOptions{KeyValueDelimiters: "=", IgnoreContinuation: true, PreserveSurroundedQuote: true, SkipUnrecognizableLines: true}

var secretSetting = regexp.MustCompile(`(?i)api[-_]key$|hf[-_]token|^hft$`)

// configSettings returns the settings that llama-server applies from a config.ini: those before any
// section, and those in the sections [*] and [default]. The values of keys and tokens are hidden.
func configSettings(text []byte) (settings []string, err error) {
	file, err := ini.LoadSources(configSyntax, text)
	if err != nil {
		return nil, errors.New("it is not an INI file") // the library's error could quote a key
	}
	for _, section := range file.Sections() {
		if !slices.Contains([]string{ini.DefaultSection, "*", "default"}, strings.TrimSpace(section.Name())) {
			continue
		}
		for _, key := range section.Keys() {
			if secretSetting.MatchString(key.Name()) {
				key.SetValue("[hidden]")
			}
			settings = append(settings, plain.Text(key.Name()+" = "+key.Value()))
		}
	}
	return settings, nil
}
