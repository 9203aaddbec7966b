//go:build linux

package tree

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"
)

const (
	maxText = 2 << 20 // of a file whose lines are compared; a larger one is written as a binary file is
	maxDiff = 8 << 20
)

// git refuses a path through anything that Windows would take for .git, and a link in place of .gitmodules.
var (
	gitFolder  = regexp.MustCompile(`(?i)(?:^|[/\\])(?:\.git|git~1)[. ]*(?:$|[/\\:])`)
	gitModules = regexp.MustCompile(`(?i)(?:^|[/\\])(?:\.gitmodules|gitmod~[1-4]|gi7eba~[1-9])[. ]*(?:$|[/:])`)
)

// Diff is a patch that git apply takes whole. Comments at its top name what it lacks: the
// paths in leftOut, which neither index holds, those that git refuses, and files that do not fit in about 8 MiB.
func Diff(before, after Index, leftOut []string) ([]byte, error) {
	var out bytes.Buffer
	lacks := func(name, why string) { fmt.Fprintf(&out, "# This patch lacks %s: %s.\n", quote(name), why) }
	for _, name := range leftOut {
		lacks(name, "lab took it for dependencies or build output")
	}
	changed := Changed(before, after)
	smallFirst := slices.SortedStableFunc(slices.Values(changed), func(a, b string) int { return cmp.Compare(after[a].Size, after[b].Size) })
	parts, room := map[string][]byte{}, maxDiff
	for _, name := range smallFirst {
		old, now := before[name], after[name]
		if gitFolder.MatchString(name) || (old.Link || now.Link) && gitModules.MatchString(name) {
			lacks(name, "git refuses that name")
			continue
		}
		// A deletion is always written, since another file may need its place. In binary form it is short.
		deleted := !now.exists()
		fits := deleted || now.Size <= int64(max(room, maxText)) && room > 0 || SameContents(before, after, name)
		if fits {
			part, err := patchFile(name, old, now, deleted && old.Size > int64(room-maxDiff/2))
			if err != nil {
				return nil, err
			}
			if fits = deleted || len(part) <= room; fits {
				parts[name] = part
			}
			room -= len(part)
		}
		if !fits {
			lacks(name, "it is too large, and only the workspace's archive has it")
		}
	}
	for _, name := range changed {
		out.Write(parts[name])
	}
	return out.Bytes(), nil
}

func (e Entry) exists() bool { return e.path != "" }

// patchFile writes the change to one file. The zero Entry stands for no file.
func patchFile(name string, old, now Entry, asBinary bool) ([]byte, error) {
	if old.exists() && now.exists() && old.Link != now.Link { // git changes a file's kind in two steps
		removal, err := patchFile(name, old, Entry{}, asBinary)
		if err != nil {
			return nil, err
		}
		addition, err := patchFile(name, Entry{}, now, asBinary)
		return append(removal, addition...), err
	}
	a, b := quote("a/"+name), quote("b/"+name)
	out := fmt.Appendf(nil, "diff --git %s %s\n", a, b)
	switch {
	case !old.exists():
		out, a = fmt.Appendf(out, "new file mode %s\n", now.gitMode()), os.DevNull
	case !now.exists():
		out, b = fmt.Appendf(out, "deleted file mode %s\n", old.gitMode()), os.DevNull
	case old.Executable != now.Executable:
		out = fmt.Appendf(out, "old mode %s\nnew mode %s\n", old.gitMode(), now.gitMode())
	}
	if old.Sum == now.Sum {
		return out, nil
	}
	from, err := old.blob()
	if err != nil {
		return nil, err
	}
	to, err := now.blob()
	switch {
	case err != nil:
		return nil, err
	case len(from)+len(to) == 0:
		return out, nil
	case asBinary || max(len(from), len(to)) > maxText || bytes.IndexByte(from, 0) >= 0 || bytes.IndexByte(to, 0) >= 0:
		out = fmt.Appendf(out, "index %x..%x\nGIT binary patch\nliteral %d\n", old.gitID(from), now.gitID(to), len(to))
		return appendLiteral(out, to), nil
	}
	_, hunks, _ := bytes.Cut(diff.Diff(a, from, b, to), []byte("\n")) // its first line is not git's
	return append(out, hunks...), nil
}

func (e Entry) gitMode() string {
	switch {
	case e.Link:
		return "120000"
	case e.Executable:
		return "100755"
	}
	return "100644"
}

// blob is what git stores of an entry: a file's contents, or a link's target.
func (e Entry) blob() ([]byte, error) {
	if e.Link {
		target, err := os.Readlink(e.path)
		return []byte(target), err
	} else if !e.exists() {
		return nil, nil
	}
	var contents bytes.Buffer
	err := e.copy(&contents)
	return contents.Bytes(), err
}

func (e Entry) gitID(blob []byte) []byte {
	if !e.exists() {
		return make([]byte, sha1.Size)
	}
	id := sha1.New()
	fmt.Fprintf(id, "blob %d\x00", len(blob))
	id.Write(blob)
	return id.Sum(nil)
}

// appendLiteral adds data in git's binary form: deflated, then in lines of base 85 that each start with their length.
func appendLiteral(out, data []byte) []byte {
	const (
		digits  = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
		perLine = 52
	)
	var deflated bytes.Buffer
	w := zlib.NewWriter(&deflated)
	_, _ = w.Write(data) // a buffer takes everything
	_ = w.Close()
	for line := range slices.Chunk(deflated.Bytes(), perLine) {
		out = append(out, digits[9+len(line)]) // A to Z, then a to z
		for group := range slices.Chunk(line, 4) {
			var padded [4]byte
			copy(padded[:], group)
			value := binary.BigEndian.Uint32(padded[:])
			for place := uint32(85 * 85 * 85 * 85); place > 0; place /= 85 {
				out = append(out, digits[value/place%85])
			}
		}
		out = append(out, '\n')
	}
	return append(out, '\n')
}

// quote writes a path as git does. An odd one is quoted, so that it cannot pose as more lines.
func quote(name string) string {
	var quoted strings.Builder
	for rest := name; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + rest[:size])
		case r != utf8.RuneError && unicode.IsPrint(r):
			quoted.WriteString(rest[:size])
		default:
			for _, b := range []byte(rest[:size]) {
				fmt.Fprintf(&quoted, `\%03o`, b)
			}
		}
		rest = rest[size:]
	}
	if quoted.Len() == len(name) && !strings.Contains(name, " ") {
		return name
	}
	return `"` + quoted.String() + `"`
}
