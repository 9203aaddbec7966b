package plain

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// Seconds writes a time, always in seconds, so that a column can be compared by eye.
func Seconds(v float64) string {
	switch {
	case v < 0.995:
		return fmt.Sprintf("%.2f s", v)
	case v < 99.95:
		return fmt.Sprintf("%.1f s", v)
	default:
		return humanize.Comma(int64(math.Round(v))) + " s"
	}
}

// Sentence makes a short sentence of a reason, such as "the server was busy".
func Sentence(words string) string {
	words = strings.TrimRight(Line(words, 200), ".")
	if strings.HasPrefix(words, "the ") {
		words = "T" + words[1:]
	}
	return words + "."
}
