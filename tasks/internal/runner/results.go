package runner

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"strconv"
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

// Two words for add, besides the runners' own. lab's helpers write them too.
const (
	wordUnexpectedPass = "xpassed" // an expected failure has passed, for which the runner fails
	wordFault          = "fault"   // the name is not that of a test, but of a hook, a file or a package that failed
)

var (
	// unexpectedPass matches what pytest, unittest, jest and vitest say of an expected failure that has passed.
	unexpectedPass = regexp.MustCompile(`^(?:\[XPASS\(strict\)\]|(?:Failed: )?Unexpected success$|xfail-marked test passes unexpectedly` +
		`|(?:Error: )?(?:Failing test passed even though it was supposed to fail|Expect test to fail(?:\n|$)))`)
	mochaHook = regexp.MustCompile(`"(?:before|after) (?:all|each)" hook`)
)

// Results are what a run of the tests reported.
type Results struct {
	Tests  map[string]Status
	Output []byte // what the reports hold for people to read
	// Faults are the failures that belong to no test. Each is a clause, in the same words whenever it happens.
	Faults []string

	cutShort []string        // faults that count whatever the exit status is
	failures int             // how many tests the runner counts as failed
	round    int             // how often the command has started the runner
	failedIn map[string]int  // the last round in which a test did not pass
	retried  map[string]bool // the tests that passed in a round after that
}

// add keeps the worst status of a name that comes twice, so that a later pass hides nothing.
func (r *Results) add(name, word string) {
	name = strings.ToValidUTF8(strings.TrimSpace(name), "?")
	status := Failed
	switch word {
	case wordFault:
		r.Faults = append(r.Faults, name+" failed outside its tests")
		return
	case "pass", "passed", "ok":
		status = Passed
	case "skip", "skipped", "ignored", "pending", "todo", "disabled":
		status = Skipped
	case wordUnexpectedPass:
		status = Passed
		r.failures++
	default:
		r.failures++
	}
	if r.Tests == nil {
		r.Tests = map[string]Status{}
	}
	if r.failedIn == nil {
		r.failedIn, r.retried = map[string]int{}, map[string]bool{}
	}
	if status != Passed {
		r.failedIn[name] = r.round
	}
	r.retried[name] = r.Tests[name] == Failed && r.failedIn[name] < r.round
	r.Tests[name] = max(r.Tests[name], status)
}

// Finish takes in the exit status of the project's command, once all its reports are read.
// If the command succeeded, it has no faults but a report that is cut short, and a test that passed when the command ran it again has passed.
func (r *Results) Finish(status int) {
	defer func() { r.Faults = append(r.Faults, r.cutShort...) }()
	const highest = 125 // a higher status comes from a signal or the shell, unless it is mocha's count of failures
	switch {
	case status == 0:
		r.Faults = nil
		for name, retried := range r.retried {
			if retried {
				r.Tests[name] = Passed
			}
		}
	case r.failures == 0 && len(r.Faults)+len(r.cutShort) == 0, status > max(highest, r.failures):
		r.Faults = append(r.Faults, fmt.Sprintf("the command exited with status %d", status))
	}
}

// parseLines reads what lab's own helpers write: a JSON object for each test.
func parseLines(report []byte, into *Results) {
	into.round++
	for line := range bytes.Lines(report) {
		if test := gjson.ParseBytes(line); gjson.ValidBytes(line) && test.Get("name").Exists() {
			into.add(test.Get("name").Str, test.Get("status").Str)
		}
	}
}

func parseGo(report []byte, into *Results) {
	explained := map[string]bool{} // the packages in which a test has failed
	for line := range bytes.Lines(report) {
		if !gjson.ValidBytes(line) {
			into.Output = append(into.Output, line...)
			continue
		}
		event := gjson.ParseBytes(line)
		switch action, test := event.Get("Action").Str, event.Get("Test").Str; action {
		case "pass", "fail", "skip":
			pkg := event.Get("Package").Str
			if test != "" {
				into.add(pkg+"."+test, action)
				explained[pkg] = explained[pkg] || action == "fail"
				continue
			}
			if action == "fail" && !explained[pkg] {
				into.add(pkg, wordFault)
			}
			into.round++
			delete(explained, pkg)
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
	var running bool
	for line := range bytes.Lines(report) {
		event := gjson.ParseBytes(line[max(bytes.Index(line, []byte(`{ "type": `)), 0):]) // a test may have printed half a line
		switch kind, word := event.Get("type").Str, event.Get("event").Str; {
		case kind == "program":
			program = event.Get("name").Str
		case kind == "suite":
			running = word == "started"
		case kind == "test" && word != "started" && word != "timeout":
			into.add(program+"::"+event.Get("name").Str, word)
			into.Output = append(into.Output, event.Get("stdout").Str...)
		}
	}
	if running {
		into.add(program, wordFault)
	}
}

func parseJest(report []byte, into *Results) {
	for _, file := range gjson.GetBytes(report, "testResults").Array() {
		path := strings.TrimPrefix(file.Get("name").Str, "/workspace/")
		before := into.failures
		for _, test := range file.Get("assertionResults").Array() {
			word, messages := test.Get("status").Str, test.Get("failureMessages").Array()
			switch {
			case word == "failed" && len(messages) == 1 && unexpectedPass.MatchString(messages[0].Str):
				word = wordUnexpectedPass
			case word == "passed" && test.Get("failing").Bool(): // it failed, as expected
				word = "skipped"
			}
			into.add(path+"::"+strings.TrimSpace(test.Get("fullName").Str), word)
		}
		// vitest's message is the file's own error. jest's lists every failure, each after a bullet.
		message := file.Get("message").Str
		ownError := message != "" && !strings.Contains(message, "●") || strings.Contains(message, "Test suite failed to run")
		if file.Get("status").Str == "failed" && (into.failures == before || ownError) {
			into.add(path, wordFault)
		}
	}
}

var (
	tapTest    = regexp.MustCompile(`^\s*(ok|not ok)\b *\d* *(?:- )?(.*?)(?:\s+# *((?i:skip|todo))?.*)?$`)
	tapHeading = regexp.MustCompile(`^# (.+)`)
	tapPlan    = regexp.MustCompile(`^1\.\.(\d{1,9})\b`)
)

var tapSubtest = regexp.MustCompile(`^Subtest: .*?::`)

// Canonical drops from a test's name the comment with which TAP announces a subtest. That comment is no heading.
func Canonical(name string) string { return tapSubtest.ReplaceAllString(name, "") }

// parseTAP names a test by the comment above it too, since tape's own names are only "should be equal".
func parseTAP(report []byte, into *Results) {
	into.Output = append(into.Output, report...)
	var heading, name, blockEnd string
	var afterTest bool
	var streams, plans, planned, ran int // of the top level
	for line := range strings.Lines(string(report)) {
		line = strings.TrimRight(line, " \r\n")
		if blockEnd != "" { // a block of YAML may quote anything
			if line == blockEnd {
				blockEnd = ""
			} else if line == strings.TrimSuffix(blockEnd, "...")+"failureType: 'hookFailed'" { // Node's
				into.add(name, wordFault)
			}
		} else if indent, ok := strings.CutSuffix(line, " ---"); ok && strings.TrimSpace(indent) == "" && afterTest {
			blockEnd = indent + " ..."
		} else if m := tapHeading.FindStringSubmatch(line); m != nil {
			heading = Canonical(m[1] + "::")
		} else if m := tapTest.FindStringSubmatch(line); m != nil {
			name = heading + m[2]
			word := strings.ToLower(cmp.Or(m[3], m[1]))
			if word == "todo" && m[1] == "ok" {
				word = "ok"
			} else if word == "not ok" && mochaHook.MatchString(name) {
				word = wordFault
			}
			into.add(name, word)
			if strings.HasPrefix(line, m[1]) {
				ran++
			}
		} else if m := tapPlan.FindStringSubmatch(line); m != nil {
			count, _ := strconv.Atoi(m[1]) // the pattern admits only numbers
			plans, planned = plans+1, planned+count
		} else if strings.HasPrefix(line, "TAP version") {
			streams++
		} else if strings.HasPrefix(line, "Bail out!") {
			into.cutShort = append(into.cutShort, "the runner bailed out")
		}
		afterTest = tapTest.MatchString(line)
	}
	if plans < streams || ran < planned {
		into.cutShort = append(into.cutShort, "the report breaks off")
	}
}
