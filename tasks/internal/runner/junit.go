package runner

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/html/charset"
)

var (
	xmlEncoding    = regexp.MustCompile(`^\s*<\?xml\s[^>]*encoding\s*=\s*["']([\w.-]+)`)
	xmlDeclaration = regexp.MustCompile(`<\?xml\s[^>]*\?>`)
	xmlReference   = regexp.MustCompile(`&#(?:x[[:xdigit:]]+|\d+);`)

	// junitHooks are the names under which tools report a failure outside any test.
	junitHooks = []string{"", "classMethod", "executionError", "initializationError", "TestMain"}
)

// forbiddenInXML reports whether a character would stop the parser. Tools copy such characters from a test's output.
func forbiddenInXML(c rune) bool {
	return c < ' ' && !strings.ContainsRune("\t\n\r", c) || c == 0xFFFE || c == 0xFFFF
}

// cleanXML returns a report in UTF-8, without its declaration and without the characters that XML forbids.
func cleanXML(report []byte) []byte {
	label := "utf-8"
	if m := xmlEncoding.FindSubmatch(report); m != nil {
		label = string(m[1])
	}
	decoded, err := charset.NewReader(bytes.NewReader(report), "text/xml; charset="+label) // a byte-order mark overrules the label
	if err != nil {
		return nil
	}
	text, _ := io.ReadAll(decoded) // a byte that cannot be decoded is replaced
	text = xmlReference.ReplaceAllFunc(xmlDeclaration.ReplaceAll(text, nil), func(reference []byte) []byte {
		digits, base := strings.Trim(string(reference), "&#;"), 10
		if hex, ok := strings.CutPrefix(digits, "x"); ok {
			digits, base = hex, 16
		}
		if c, err := strconv.ParseInt(digits, base, 32); err != nil || forbiddenInXML(rune(c)) {
			return nil
		}
		return reference
	})
	return bytes.Map(func(c rune) rune {
		if forbiddenInXML(c) {
			return -1
		}
		return c
	}, text)
}

// junitNote says why a test did not simply pass.
type junitNote struct {
	Type    string `xml:"type,attr"`
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func (n *junitNote) isUnexpectedPass() bool {
	return n.Type == "UnexpectedSuccess" || unexpectedPass.MatchString(cmp.Or(strings.TrimSpace(n.Text), n.Message))
}

// junitCase has no field for flakyFailure or flakyError, which are the failed tries of a test that then passed.
type junitCase struct {
	Name     string      `xml:"name,attr"`
	Class    string      `xml:"classname,attr"`
	Status   string      `xml:"status,attr"`
	Failures []junitNote `xml:"failure"`
	Errors   []junitNote `xml:"error"`
	Skipped  *junitNote  `xml:"skipped"`
}

func parseJUnit(report []byte, into *Results) {
	decoder := xml.NewDecoder(bytes.NewReader(cleanXML(report)))
	for {
		token, err := decoder.Token()
		if err != nil {
			return
		}
		var test junitCase
		if start, ok := token.(xml.StartElement); ok && start.Name.Local == "testcase" && decoder.DecodeElement(&test, &start) == nil {
			test.addTo(into)
		}
	}
}

func (test *junitCase) addTo(into *Results) {
	name := strings.TrimPrefix(test.Class+"."+test.Name, ".")
	problems := slices.Concat(test.Failures, test.Errors)
	for _, problem := range problems {
		into.Output = fmt.Appendf(into.Output, "%s: %s\n", name, cmp.Or(problem.Text, problem.Message))
	}
	switch {
	case len(problems) == 1 && problems[0].isUnexpectedPass():
		into.add(name, wordUnexpectedPass)
	case len(problems) > 0:
		into.add(name, "failed")
		if slices.Contains(junitHooks, test.Name) || mochaHook.MatchString(test.Name) {
			into.add(name, wordFault)
		}
	case test.Skipped != nil && (test.Skipped.Type == "todo" || test.Skipped.isUnexpectedPass()):
		into.add(name, "passed")
	case test.Skipped != nil || test.Status == "notrun" || test.Status == "disabled":
		into.add(name, "skipped")
	default:
		into.add(name, "passed")
	}
}
