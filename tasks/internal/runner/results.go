package runner

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// Status is how a test ended. A worse status is greater.
type Status int

// A test that no report names is Missing.
const (
	Missing Status = iota
	Passed
	Skipped
	Failed
)

func (s Status) String() string {
	return [...]string{"did not run", "passed", "was skipped", "failed"}[s]
}

// Results are what a run of the tests reported.
type Results struct {
	Tests  map[string]Status
	Output []byte // what the reports hold for people to read
}

// add keeps the worst status of a name that comes twice, so that a later pass hides nothing.
func (r *Results) add(name, word string) {
	status := Failed
	switch word {
	case "pass", "passed", "ok":
		status = Passed
	case "skip", "skipped", "ignored", "pending", "todo", "disabled":
		status = Skipped
	}
	if r.Tests == nil {
		r.Tests = map[string]Status{}
	}
	name = strings.ToValidUTF8(strings.TrimSpace(name), "?")
	r.Tests[name] = max(r.Tests[name], status)
}

// parseLines reads what lab's own helpers write: a JSON object for each test.
func parseLines(report []byte, into *Results) {
	for line := range bytes.Lines(report) {
		if test := gjson.ParseBytes(line); gjson.ValidBytes(line) && test.Get("name").Exists() {
			into.add(test.Get("name").Str, test.Get("status").Str)
		}
	}
}

func parseGo(report []byte, into *Results) {
	for line := range bytes.Lines(report) {
		if !gjson.ValidBytes(line) {
			into.Output = append(into.Output, line...)
			continue
		}
		event := gjson.ParseBytes(line)
		switch action, test := event.Get("Action").Str, event.Get("Test").Str; action {
		case "pass", "fail", "skip":
			if test != "" {
				into.add(event.Get("Package").Str+"."+test, action)
			}
		default:
			if text := event.Get("Output").Str; !strings.HasPrefix(text, "=== ") && !strings.Contains(text, "--- PASS") {
				into.Output = append(into.Output, text...)
			}
		}
	}
}

// parseLibtest reads Rust's JSON events, between which helpers/libtest.sh names each program.
func parseLibtest(report []byte, into *Results) {
	var program string
	for line := range bytes.Lines(report) {
		event := gjson.ParseBytes(line[max(bytes.Index(line, []byte(`{ "type": `)), 0):]) // a test may have printed half a line
		switch kind, word := event.Get("type").Str, event.Get("event").Str; {
		case kind == "program":
			program = event.Get("name").Str
		case kind == "test" && word != "started" && word != "timeout":
			into.add(program+"::"+event.Get("name").Str, word)
			into.Output = append(into.Output, event.Get("stdout").Str...)
		}
	}
}

func parseJest(report []byte, into *Results) {
	for _, file := range gjson.GetBytes(report, "testResults").Array() {
		path := strings.TrimPrefix(file.Get("name").Str, "/workspace/")
		for _, test := range file.Get("assertionResults").Array() {
			into.add(path+"::"+strings.TrimSpace(test.Get("fullName").Str), test.Get("status").Str)
		}
	}
}

var (
	tapTest    = regexp.MustCompile(`^\s*(ok|not ok)\b *\d* *(?:- )?(.*?)(?:\s+# *((?i:skip|todo))?.*)?$`)
	tapHeading = regexp.MustCompile(`^# (.+)`)
)

// parseTAP names a test by the comment above it too, since tape's own names are only "should be equal".
func parseTAP(report []byte, into *Results) {
	into.Output = append(into.Output, report...)
	var heading string
	for line := range strings.Lines(string(report)) {
		line = strings.TrimRight(line, " \r\n")
		if m := tapHeading.FindStringSubmatch(line); m != nil {
			heading = m[1] + "::"
		} else if m := tapTest.FindStringSubmatch(line); m != nil {
			into.add(heading+m[2], strings.ToLower(cmp.Or(m[3], m[1])))
		}
	}
}

func parseJUnit(report []byte, into *Results) {
	decoder := xml.NewDecoder(bytes.NewReader(report))
	for {
		token, err := decoder.Token()
		if err != nil {
			return
		}
		var test struct {
			Name    string    `xml:"name,attr"`
			Class   string    `xml:"classname,attr"`
			Status  string    `xml:"status,attr"`
			Failure *string   `xml:"failure"`
			Error   *string   `xml:"error"`
			Skipped *struct{} `xml:"skipped"`
		}
		if start, ok := token.(xml.StartElement); !ok || start.Name.Local != "testcase" || decoder.DecodeElement(&test, &start) != nil {
			continue
		}
		name := strings.TrimPrefix(test.Class+"."+test.Name, ".")
		switch problem := cmp.Or(test.Failure, test.Error); {
		case problem != nil:
			into.add(name, "failed")
			into.Output = fmt.Appendf(into.Output, "%s: %s\n", name, *problem)
		case test.Skipped != nil || test.Status == "notrun" || test.Status == "disabled":
			into.add(name, "skipped")
		default:
			into.add(name, "passed")
		}
	}
}
