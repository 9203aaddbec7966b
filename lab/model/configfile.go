package model

import (
	"fmt"
	"regexp"
	"strings"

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
		if settings := configSettings(string(text)); len(settings) > 0 {
			s.facts.Config = append(s.facts.Config, settings...)
			s.warn("llama-server also takes these settings from %s, unless a flag replaces them: %s", file, strings.Join(settings, ", "))
		}
	}
	return nil
}

var secretSetting = regexp.MustCompile(`(?i)api[-_]key$|hf[-_]token|^hft$`)

// configSettings returns the settings that llama-server applies from a config.ini: those before any
// section, and those in the sections [*] and [default]. The values of keys and tokens are hidden.
func configSettings(text string) (settings []string) {
	applies := true
	for line := range strings.Lines(text) {
		if comment := strings.IndexAny(line, ";#"); comment >= 0 {
			line = line[:comment]
		}
		line = strings.TrimSpace(line)
		if section, ok := strings.CutPrefix(line, "["); ok {
			section = strings.TrimSpace(strings.TrimSuffix(section, "]"))
			applies = section == "*" || section == "default"
			continue
		}
		key, value, ok := strings.Cut(line, "=")
		if !ok || !applies {
			continue
		}
		key = strings.TrimSpace(key)
		if secretSetting.MatchString(key) {
			value = "[hidden]"
		}
		settings = append(settings, plain.Text(key+" = "+strings.TrimSpace(value)))
	}
	return settings
}
