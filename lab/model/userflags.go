package model

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"lab/internal/hint"
)

// pairFlags take two values.
const pairFlags = "--control-vector-layer-range --spec-replace"

// checkFlags turns the items of a model's flags into llama-server's arguments.
// An item may hold flags together with their values, as "-ctk q8_0 -ctv q8_0" does.
func checkFlags(typed []string) (flags []string, err error) {
	for _, item := range typed {
		item = strings.TrimSpace(item)
		for strings.HasPrefix(item, "-") {
			var words []string
			words, item = cutFlag(item)
			flags = append(flags, words...)
		}
		if item != "" {
			flags = append(flags, item)
		}
	}
	if i := find(flags, reservedFlags); i >= 0 {
		return nil, hint.With(hint.Usagef("lab does not take llama-server's %s from flags", flags[i]),
			"name the model in source; for a server that is reached another way, start it yourself and use --server")
	}
	return flags, nil
}

var nextFlag = regexp.MustCompile(`(^|\s)--?[a-zA-Z]`)

// cutFlag returns the flag that starts text, with any value, and the rest of text.
func cutFlag(text string) (words []string, rest string) {
	end := strings.IndexFunc(text, func(r rune) bool { return r == '=' || unicode.IsSpace(r) })
	if end < 0 {
		return []string{text}, ""
	}
	words = []string{text[:end]}
	value, rest := cutValue(strings.TrimSpace(strings.TrimPrefix(text[end:], "=")))
	if find(words, pairFlags) >= 0 {
		words = append(words, strings.Fields(value)...)
	} else if value != "" {
		words = append(words, value)
	}
	return words, strings.TrimSpace(rest)
}

// cutValue returns the value that starts text: JSON, or a string in quotes, or else all up to the next flag.
func cutValue(text string) (value, rest string) {
	if strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
		var whole json.RawMessage
		if json.NewDecoder(strings.NewReader(text)).Decode(&whole) == nil {
			return text[:len(whole)], text[len(whole):]
		}
	}
	for _, quote := range []string{`'`, `"`} {
		if opened, ok := strings.CutPrefix(text, quote); ok {
			if value, rest, closed := strings.Cut(opened, quote); closed {
				return value, rest
			}
		}
	}
	if next := nextFlag.FindStringIndex(text); next != nil {
		return strings.TrimSpace(text[:next[0]]), text[next[0]:]
	}
	return text, ""
}

// anchorPaths returns flags in which each path that is not found from the working folder,
// but is found from dir, starts at dir. The record keeps the flags as they were written.
func anchorPaths(flags []string, dir string) []string {
	flags = slices.Clone(flags)
	for i := 1; i < len(flags) && dir != ""; i++ {
		name, value := flags[i-1], flags[i]
		// A word such as "on" or "4" is no path, even if a file has that name.
		if strings.HasPrefix(value, "-") || !strings.HasSuffix(name, "file") && !strings.ContainsAny(value, "./") {
			continue
		}
		paths := strings.Split(value, ",") // as in --lora a.gguf,b.gguf
		for j, path := range paths {
			file, _, _ := strings.Cut(path, ":") // as in --lora-scaled a.gguf:0.5
			if file != "" && !filepath.IsAbs(file) && !exists(file) && exists(filepath.Join(dir, file)) {
				paths[j] = filepath.Join(dir, path)
			}
		}
		flags[i] = strings.Join(paths, ",")
	}
	return flags
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
