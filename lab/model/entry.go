package model

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"lab/internal/hint"
	"lab/internal/userfile"
)

// Entry returns the entry of that name in a lab.toml, with the file's defaults for it. It reads no other part of the file.
func Entry(file, name string) (spec Spec, found bool, err error) {
	var config struct {
		Model       []Spec `toml:"model"`
		Context     int    `toml:"context"`
		LlamaServer string `toml:"llama_server"`
	}
	text, err := userfile.Read(file)
	if err != nil {
		return spec, false, err
	}
	if err := toml.Unmarshal(text, &config); err != nil {
		return spec, false, hint.Usagef("%s: %w", file, err)
	}
	i := slices.IndexFunc(config.Model, func(m Spec) bool {
		return strings.EqualFold(strings.TrimSpace(cmp.Or(m.Name, m.Source)), strings.TrimSpace(name))
	})
	if i < 0 {
		return spec, false, nil
	}
	spec = config.Model[i]
	spec.Context, spec.Binary = cmp.Or(spec.Context, config.Context), cmp.Or(spec.Binary, config.LlamaServer)
	spec.Dir, err = filepath.Abs(filepath.Dir(file))
	for _, path := range []*string{&spec.Source, &spec.Binary} {
		if beside := filepath.Join(spec.Dir, strings.TrimSpace(*path)); userfile.IsRegular(beside) {
			*path = beside
		}
	}
	return spec, true, err
}
