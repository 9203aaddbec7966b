package exchange

import "strings"

func commonPrefix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

func commonSuffix(a, b string) (n int) {
	for n < min(len(a), len(b)) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}

// excerpt copies s[from:to], as far as s reaches, and marks what it leaves out.
func excerpt(s string, from, to int) string {
	part := strings.Clone(strings.ToValidUTF8(s[max(from, 0):min(to, len(s))], ""))
	if from > 0 {
		part = "…" + part
	}
	if to < len(s) {
		part += "…"
	}
	return part
}

func clip(s string, bytes int) string { return excerpt(s, 0, bytes) }
