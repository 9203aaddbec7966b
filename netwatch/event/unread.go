package event

import (
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// Unread is what the search for leaks could not read: a number of bytes for
// each cause. The number is 0 where the size is unknown. Only an empty Unread
// allows a report to say that nothing leaked.
type Unread map[string]int64

// Plus returns the sum of u and more. It changes neither.
func (u Unread) Plus(more Unread) Unread {
	if len(more) == 0 {
		return u
	}
	sum := maps.Clone(more)
	for cause, size := range u {
		sum[cause] += size
	}
	return sum
}

// Bytes is the total of the sizes that are known.
func (u Unread) Bytes() (total int64) {
	for _, size := range u {
		total += max(size, 0)
	}
	return total
}

// Short is the mark for a table's cell, such as "4.1 kB unread". It is "" if all was read.
func (u Unread) Short() string {
	switch {
	case len(u) == 0:
		return ""
	case u.Bytes() == 0:
		return "an unknown amount unread"
	case slices.Contains(slices.Collect(maps.Values(u)), 0):
		return "at least " + humanize.Bytes(uint64(u.Bytes())) + " unread"
	}
	return humanize.Bytes(uint64(u.Bytes())) + " unread"
}

// String is Short with the causes, such as "4.1 kB unread (looks encrypted or packed in an unknown way)".
func (u Unread) String() string {
	if len(u) == 0 {
		return ""
	}
	return u.Short() + " (" + strings.Join(slices.Sorted(maps.Keys(u)), "; ") + ")"
}
