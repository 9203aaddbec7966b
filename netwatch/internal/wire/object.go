package wire

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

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
