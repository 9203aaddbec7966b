// Package userfile reads the files that users write, however their editor saved them.
package userfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"lab/internal/hint"
)

// MaxSize is the largest file that Read accepts.
const MaxSize = 1 << 20

// Read returns a text file as UTF-8 with LF line ends. Its errors are usage errors.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, hint.Usage(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return nil, hint.Usage(err)
	}
	if len(data) > MaxSize {
		return nil, hint.Usagef("%s is larger than the limit of 1 MiB", path)
	}
	return Text(data), nil
}

// IsRegular reports whether path leads to an ordinary file.
func IsRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// Text honours and drops a byte-order mark, and turns CRLF into LF.
func Text(data []byte) []byte {
	// The decoders replace what they cannot read, and so never fail.
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
}

// wrongType matches the library's message, which names Go's types.
var wrongType = regexp.MustCompile(`cannot decode TOML (.+?) into .*`)

// DecodeTOML decodes data, the text of the file name, into v. Keys match in any
// letter case, and an unknown key is an error that offers the nearest known one.
func DecodeTOML(name string, data []byte, v any) error {
	err := toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(v)
	if strict, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := strict.Errors[0].Position()
		key, known := unknownKey(reflect.TypeOf(v), strict.Errors[0].Key())
		return fmt.Errorf("%s:%d: %w", name, line, hint.Unknown("key", key, known))
	}
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		message := wrongType.ReplaceAllString(strings.TrimPrefix(syntax.Error(), "toml: "), "this key takes no $1; check the value's quotes and brackets")
		return hint.Usagef("%s:%d: %s", name, line, message)
	}
	if err != nil {
		return hint.Usagef("%s: %w", name, err)
	}
	return nil
}

// unknownKey follows a key's path into t, and returns the part that is not there
// and the keys that are.
func unknownKey(t reflect.Type, path []string) (unknown string, known []string) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer, kind == reflect.Slice:
		return unknownKey(t.Elem(), path)
	case kind == reflect.Map && len(path) > 1:
		return unknownKey(t.Elem(), path[1:])
	case kind == reflect.Struct:
		for _, f := range reflect.VisibleFields(t) {
			key, _, _ := strings.Cut(f.Tag.Get("toml"), ",")
			if len(path) > 1 && strings.EqualFold(key, path[0]) {
				return unknownKey(f.Type, path[1:])
			}
			if key != "" && key != "-" {
				known = append(known, key)
			}
		}
	}
	return path[0], known
}

// Duration is a length of time written as "5m", "90 s" or a number of seconds.
type Duration struct{ time.Duration }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	s := strings.ToLower(strings.Join(strings.Fields(string(text)), ""))
	if _, err := strconv.ParseFloat(s, 64); err == nil {
		s += "s"
	}
	parsed, err := time.ParseDuration(s)
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a length of time, such as 90s or 5m", text)
	}
	d.Duration = parsed
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }
