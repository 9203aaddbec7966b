package runner

import (
	"bytes"
	"regexp"
)

var (
	// The layout is rustfmt's: the module starts and ends in the first column.
	rustTestsStart = regexp.MustCompile(`(?m)^#\[cfg\((?:all\()?test\b.*\)\]\s*(?:#\[.*\]\s*)*(?:pub\S* )?mod \w+ \{\r?\n`)
	// Nothing but the start of another item, or the end of the file, follows the module. So a brace in a string does not end it.
	rustTestsEnd = regexp.MustCompile(`(?m)^\}\r?(?:\n\s*\z|\z|\n(\r?\n)+[#/a-z])`)
)

// SplitRust separates a Rust file's test modules from its code.
func SplitRust(source []byte) (code, tests []byte) {
	for {
		start := rustTestsStart.FindIndex(source)
		if start == nil {
			return append(code, source...), tests
		}
		code = append(code, source[:start[0]]...)
		end := len(source)
		if at := rustTestsEnd.FindIndex(source[start[1]:]); at != nil {
			end = start[1] + at[0] + len("}")
		}
		tests = append(append(tests, source[start[0]:end]...), '\n')
		source = source[end:]
	}
}

// JoinRust returns the code of one Rust file with the test modules of another.
func JoinRust(codeFrom, testsFrom []byte) []byte {
	code, _ := SplitRust(codeFrom)
	_, tests := SplitRust(testsFrom)
	return bytes.Join([][]byte{code, tests}, []byte("\n"))
}
