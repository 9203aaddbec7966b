package wire

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	maxDepth   = 200
	maxValues  = 500_000
	maxFetches = 100
)

var errNotObject = errors.New("the request is not a JSON object")

// Inspect vets a request's body before anything else reads it, and lists the
// URLs that it would make a server fetch. It looks at every string in one pass,
// whatever the API, so that neither a repeated member nor an escaped name hides one.
func Inspect(body string) (fetches []string, err error) {
	var path []string // for each open object or list, the name of the member being read
	values := 0
	for i := 0; i < len(body); i++ {
		switch body[i] {
		case '{', '[':
			if path = append(path, ""); len(path) > maxDepth {
				return nil, fmt.Errorf("the request is nested more than %d deep", maxDepth)
			}
		case '}', ']':
			path = path[:max(len(path)-1, 0)]
		case ',':
			if values++; values > maxValues {
				return nil, fmt.Errorf("the request has more than %d values", maxValues)
			}
		case '"':
			end := stringEnd(body, i)
			if end < 0 || len(path) == 0 {
				return nil, errNotObject
			}
			quoted := body[i:end]
			if strings.HasPrefix(strings.TrimLeft(body[end:], " \t\r\n"), ":") {
				path[len(path)-1] = strings.ToLower(gjson.Parse(quoted).Str)
			} else if url, ok := fetched(path, quoted); ok && len(fetches) < maxFetches {
				fetches = append(fetches, url)
			}
			i = end - 1
		}
	}
	if !gjson.Valid(body) || !gjson.Parse(body).IsObject() {
		return nil, errNotObject
	}
	return fetches, nil
}

// stringEnd gives the index just past the string that opens at start, or -1.
func stringEnd(s string, start int) int {
	for i := start + 1; ; i++ {
		n := strings.IndexByte(s[i:], '"')
		if n < 0 {
			return -1
		}
		i += n
		if backslashes := i - len(strings.TrimRight(s[:i], `\`)); backslashes%2 == 0 {
			return i + 1
		}
	}
}

var (
	urlMembers = []string{"image_url", "video_url", "audio_url", "file_url", "server_url"}
	urlHolders = []string{"source", "input_audio", "input_video", "mcp_servers"}
	// Below the top level these hold a tool's arguments or a schema, which no server follows.
	inert = []string{"input", "arguments", "parameters", "input_schema", "schema"}
)

func fetched(path []string, quoted string) (url string, ok bool) {
	var name, parent string
	for i := len(path) - 1; i >= 0 && parent == ""; i-- {
		if name == "" {
			name = path[i]
		} else {
			parent = path[i]
		}
	}
	media := name == "data" && (parent == "input_audio" || parent == "input_video")
	link := slices.Contains(urlMembers, name) || (name == "url" && (slices.Contains(urlMembers, parent) || slices.Contains(urlHolders, parent)))
	if (!media && !link) || slices.ContainsFunc(path[1:], func(name string) bool { return slices.Contains(inert, name) }) {
		return "", false
	}
	url = gjson.Parse(quoted).Str
	if url == "" || strings.HasPrefix(url, "data:") || (media && !strings.ContainsAny(url, ":.") && !strings.HasPrefix(url, "http")) {
		return "", false // inline data; base64 has no colon or dot
	}
	return url, true
}

// Object is a JSON object under edit. Members that are not edited keep their
// order and their bytes. Servers disagree on which of two like-named members
// counts, and on letter case, so an edit removes every one of them.
type Object struct {
	members []member
}

type member struct{ name, quoted, value string }

// ParseObject splits valid JSON into its members. Any other value than an object has none.
func ParseObject(source string) *Object {
	o := &Object{}
	if v := gjson.Parse(source); v.IsObject() {
		v.ForEach(func(name, value gjson.Result) bool {
			o.members = append(o.members, member{name.Str, name.Raw, value.Raw})
			return true
		})
	}
	return o
}

// Get gives the JSON of a member, or "".
func (o *Object) Get(name string) string {
	for _, m := range slices.Backward(o.members) {
		if m.name == name {
			return m.value
		}
	}
	return ""
}

// Set puts JSON at a path of names joined by dots, and reports whether that changed anything.
func (o *Object) Set(path, value string) bool {
	name, rest, nested := strings.Cut(path, ".")
	if nested {
		inner := ParseObject(o.Get(name))
		if inner.Set(rest, value) {
			value = inner.String()
		} else {
			value = o.Get(name)
		}
	}
	like := func(m member) bool { return strings.EqualFold(m.name, name) }
	if i := slices.IndexFunc(o.members, like); i >= 0 && o.members[i].name == name && o.members[i].value == value && !slices.ContainsFunc(o.members[i+1:], like) {
		return false
	}
	o.members = append(slices.DeleteFunc(o.members, like), member{name, `"` + name + `"`, value})
	return true
}

// Delete removes what is at a path, and reports whether there was anything.
func (o *Object) Delete(path string) bool {
	name, rest, nested := strings.Cut(path, ".")
	if nested {
		inner := ParseObject(o.Get(name))
		return inner.Delete(rest) && o.Set(name, inner.String())
	}
	before := len(o.members)
	o.members = slices.DeleteFunc(o.members, func(m member) bool { return strings.EqualFold(m.name, name) })
	return len(o.members) < before
}

func (o *Object) String() string {
	pieces := append(make([]string, 0, 4*len(o.members)+2), "{")
	for i, m := range o.members {
		if i > 0 {
			pieces = append(pieces, ",")
		}
		pieces = append(pieces, m.quoted, ":", m.value)
	}
	return strings.Join(append(pieces, "}"), "")
}
