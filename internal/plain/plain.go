// Package plain makes text from agents, models and users safe to print on a terminal.
package plain

import (
	"strconv"
	"strings"
	"unicode"
)

// Text spells out control and direction characters, except newline and tab.
func Text(s string) string {
	var b strings.Builder
	for _, r := range strings.ReplaceAll(s, "\r\n", "\n") {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Line is Text on one line of at most width characters.
func Line(s string, width int) string {
	runes := []rune(strings.Join(strings.Fields(Text(s)), " "))
	if len(runes) > width {
		return string(runes[:max(width-1, 0)]) + "…"
	}
	return string(runes)
}
