package table

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Count writes a number as a whole one, in groups of three digits.
func Count(v float64) string { return humanize.Comma(int64(math.Round(v))) }

// Percent writes a share. It never rounds to 0% or 100%, which mean none and all.
func Percent(v float64) string {
	switch {
	case v > 0 && v < 0.01:
		return "<1%"
	case v > 0.99 && v < 1:
		return ">99%"
	default:
		return fmt.Sprintf("%.0f%%", math.Round(100*v))
	}
}

// Money writes a cost with at least two decimals and two significant digits.
func Money(v float64) string {
	decimals := 2
	if v > 0 {
		decimals = max(2, 1-int(math.Floor(math.Log10(v))))
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

// Plural writes "1 trial" or "2 trials".
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Count(float64(n)) + " " + noun
}

// List writes "a, b and c".
func List(words []string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " and " + words[len(words)-1]
}

// Rounded writes the size of a gap: whole from 10 up, and never as 0 unless it is.
func Rounded(v float64) string {
	if size := math.Abs(v); size >= 9.95 || size == 0 {
		return fmt.Sprintf("%.0f", v)
	}
	return strconv.FormatFloat(v, 'f', max(1, -int(math.Floor(math.Log10(math.Abs(v))))), 64)
}

// Some lists names, but not so many that a sentence gets lost in them.
func Some(names []string) string {
	const most = 5
	if len(names) > most {
		names = append(slices.Clone(names[:most-1]), Plural(len(names)-most+1, "other"))
	}
	return List(names)
}

// Each makes a word, a cell or another entry of each item. It is nil without items.
func Each[Item, Entry any](items []Item, entry func(Item) Entry) (entries []Entry) {
	for _, item := range items {
		entries = append(entries, entry(item))
	}
	return entries
}

// Once appends an entry, unless the list has it already.
func Once[Entry comparable](list []Entry, entry Entry) []Entry {
	if slices.Contains(list, entry) {
		return list
	}
	return append(list, entry)
}
