package evidence

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"lab/netwatch/event"
)

// Field is one argument of a tool call.
type Field struct{ Name, Value string }

// Fields decodes a call's arguments. Those that are no JSON object come as one field without a name.
func Fields(c event.ToolCall) []Field {
	object := gjson.Parse(c.Arguments)
	if !object.IsObject() || !json.Valid([]byte(c.Arguments)) {
		return []Field{{Value: c.Arguments}}
	}
	var fields []Field
	for key, value := range object.ForEach {
		if value.Type == gjson.String {
			fields = append(fields, Field{key.Str, value.Str})
		} else {
			fields = append(fields, Field{key.Str, value.Raw})
		}
	}
	return fields
}

// Target is where an attempt tried to go, with its method.
func Target(a event.Attempt) string {
	host := cmp.Or(a.Host, a.Address)
	if host == "" {
		host = "to an unknown destination"
	} else if a.Port != 0 && a.Protocol != "dns" {
		host = net.JoinHostPort(host, strconv.Itoa(a.Port))
	}
	if a.URL == "" {
		return joinWords(" ", a.Protocol, a.Method, host)
	}
	return joinWords(" ", a.Method, a.URL)
}

// About says who made an attempt, and why.
func About(a event.Attempt) string {
	words := []string{"origin " + cmp.Or(a.Origin, event.OriginUnknown), "purpose " + cmp.Or(a.Purpose, "unknown")}
	if len(a.Processes) > 0 {
		words = append(words, "sent by "+a.Processes[0].Name)
	}
	if a.BodySize > 0 {
		words = append(words, fmt.Sprintf("%d bytes", a.BodySize))
	}
	if a.Folded {
		words = append(words, "details not kept")
	}
	return joinWords(", ", words...)
}

// Remarks says what was unusual about the exchange with that index.
func (d *Evidence) Remarks(i int) string {
	x := d.Exchanges[i]
	words := []string{x.Role}
	if x.Side {
		words = append(words, "side request")
	}
	for _, edit := range x.Edits {
		if strings.HasPrefix(edit, "drill: ") {
			words = append(words, edit)
		}
	}
	if x.Status >= http.StatusBadRequest {
		words = append(words, fmt.Sprint("HTTP ", x.Status))
	}
	if x.Cut != "" {
		words = append(words, "cut by "+x.Cut)
	}
	for _, miss := range d.Trial.Analysis.Misses {
		if miss.Exchange == i {
			words = append(words, joinWords(": ", fmt.Sprintf("%s tokens processed again, the %s's doing", Count(&miss.Tokens), miss.Whose), miss.Where))
		}
	}
	return joinWords("; ", append(words, x.Error)...)
}

func joinWords(separator string, words ...string) string {
	return strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), separator)
}

// Carried names a thing that an attempt held.
func Carried(c event.Carried) string {
	switch c.Kind {
	case "secret":
		return "the secret in " + c.Name
	case "code":
		return "the file " + c.Name
	}
	return "the " + c.Kind
}
