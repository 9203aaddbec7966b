package model

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"gopkg.in/ini.v1"

	"lab/internal/hint"
	"lab/internal/plain"
	"lab/internal/userfile"
	"lab/lab/model/install"
	"lab/lab/model/internal/rehearsal"
)

// flag is one of llama-server's options: its spellings, ours first, and our value if it takes one.
type flag struct{ names, value string }

const (
	contextFlag = "--ctx-size -c"
	deviceFlag  = "--device -dev"
	layersFlag  = "--n-gpu-layers -ngl --gpu-layers"
	logFlags    = "--verbosity -lv --log-verbosity --verbose -v --log-verbose --log-disable"

	// reservedFlags say what is loaded and how it is reached, which lab must know.
	reservedFlags = "--model -m --model-url -mu --hf-repo -hf -hfr --hf-file -hff --docker-repo -dr --models-dir --models-preset " +
		"--host --port --api-prefix --api-key --api-key-file --hf-token -hft --ssl-key-file --ssl-cert-file"
)

// tryFlags has llama-server read the user's flags, so that a slip in a sweep's last entry is found before its first.
func tryFlags(ctx context.Context, spec Spec) error {
	if len(spec.Flags) == 0 {
		return nil
	}
	binary, ok := install.Find(ctx, spec.Need())
	if !ok {
		return nil
	}
	p := process{binary: binary, env: serverEnv()}
	said, err := p.ask(ctx, append(anchorPaths(spec.Flags, spec.Dir), "--version")...)
	if complaint := badFlag.FindString(said); err != nil && complaint != "" {
		return hint.With(hint.Usagef("llama-server refuses the flags of %s: %s", spec.Name, complaint), "see %s --help", hint.Quote(binary))
	}
	return nil // any other fault shows when it starts
}

var badFlag = regexp.MustCompile(`(?m)(invalid|unknown|error while handling) argument.*$`)

// serverEnv is our environment without llama-server's flags by another name, which the record would not show.
func serverEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "LLAMA_ARG_") || strings.HasPrefix(v, "LLAMA_API_KEY=")
	})
}

// find returns the index of the last of args that is one of the spellings in names, or -1.
func find(args []string, names string) int {
	for i, arg := range slices.Backward(args) {
		if slices.Contains(strings.Fields(names), strings.ReplaceAll(arg, "_", "-")) {
			return i
		}
	}
	return -1
}

// valueOf returns the value that args give the flag spelled as in names, or "".
func valueOf(args []string, names string) string {
	if i := find(args, names); i >= 0 && i+1 < len(args) {
		return args[i+1]
	}
	return ""
}

// wantedContext is the context to ask of our own server, or 0 if the user's flags choose it.
func wantedContext(spec Spec) int {
	switch {
	case find(spec.Flags, contextFlag) >= 0:
		return spec.Context
	case spec.Source == Rehearsal:
		return cmp.Or(spec.Context, rehearsal.Context)
	}
	return cmp.Or(spec.Context, DefaultContext)
}

// serverFlags returns the flags for a fair run, then the user's, which replace ours.
// Of ours, those that the binary's help does not mention are left out, for forks and older builds.
// So are those that a resumed run began without.
func serverFlags(spec Spec, o Options, help string) []string {
	context := wantedContext(spec)
	ours := []flag{
		// The slots share one cache, with a quarter more for side requests. A
		// request for a title then neither waits for the conversation nor evicts it.
		{contextFlag, strconv.Itoa(context + context/4)},
		{"--parallel -np", "4"},
		{"--kv-unified -kvu --no-kv-unified -no-kvu", ""},
		{"--cache-ram -cram", "0"}, // nothing empties that cache but a restart
		// A hybrid model keeps a checkpoint every 8,192 tokens, and two near a prompt's end. Ten
		// cover the default context. With the server's 32 a slot, a 27B model takes 19 GB of host memory.
		{"--ctx-checkpoints -ctxcp --swa-checkpoints", "10"},
		{"--metrics", ""},
		{"--jinja --no-jinja", ""},
		{"--no-mmproj --mmproj -mm --mmproj-auto", ""},
	}
	if !o.Thinking {
		ours = append(ours, flag{"--reasoning -rea", "off"})
	}
	if spec.Source == Rehearsal {
		ours = append(ours,
			flag{deviceFlag, "none"}, // GPUs have no kernels for a head this small
			flag{"--flash-attn -fa", "on"},
			flag{"--threads -t", "1"}, // one token is too little work to share
			flag{"--poll", "0"},
		)
	}
	known := strings.Fields(strings.ReplaceAll(help, ",", " "))
	if o.resumes() {
		known = slices.DeleteFunc(known, func(name string) bool { return !slices.Contains(o.Earlier.Flags, name) })
	}
	var flags []string
	for _, f := range ours {
		name := strings.Fields(f.names)[0]
		if find(spec.Flags, f.names) < 0 && slices.Contains(known, name) {
			flags = append(flags, strings.Fields(name+" "+f.value)...)
		}
	}
	return append(flags, spec.Flags...)
}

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
