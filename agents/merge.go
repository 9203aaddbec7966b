package agents

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
)

// format reads and writes one kind of settings file.
type format struct {
	decode func([]byte, any) error
	encode func(any) ([]byte, error)
}

var formats = map[string]format{
	".json": {json.Unmarshal, func(v any) ([]byte, error) { return json.MarshalIndent(v, "", "  ") }},
	".toml": {toml.Unmarshal, toml.Marshal},
	".yaml": {yaml.Unmarshal, yaml.Marshal},
	".yml":  {yaml.Unmarshal, yaml.Marshal},
}

// add lays more over l. Where both have a JSON, TOML or YAML file,
// their tables are merged; any other file is replaced.
func (l *layer) add(more layer) error {
	l.Args = append(l.Args, more.Args...)
	maps.Copy(l.Env, more.Env)
	for name, text := range more.Files {
		old, exists := l.Files[name]
		f, mergeable := formats[strings.ToLower(filepath.Ext(name))]
		if exists && mergeable {
			var err error
			if text, err = f.merge(old, text); err != nil {
				return fmt.Errorf("cannot merge the settings for %s: %w", name, err)
			}
		}
		l.Files[name] = text
	}
	return nil
}

func (f format) merge(texts ...string) (string, error) {
	merged := map[string]any{}
	for _, text := range texts {
		var table map[string]any
		if err := f.decode([]byte(text), &table); err != nil {
			return "", err
		}
		mergeTables(merged, table)
	}
	data, err := f.encode(merged)
	return string(data), err
}

func mergeTables(into, from map[string]any) {
	for key, value := range from {
		old, wasTable := into[key].(map[string]any)
		if table, isTable := value.(map[string]any); isTable && wasTable {
			mergeTables(old, table)
		} else {
			into[key] = value
		}
	}
}
