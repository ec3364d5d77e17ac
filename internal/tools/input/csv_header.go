package input

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	sampleBytes = 1 << 20 // the header must lie within this much of the file,
	sampleRows  = 100     // and within this many rows
	separators  = ",\t;|"
)

// A csvHeader is a row that may name the columns, under one choice of separator.
type csvHeader struct {
	separator byte
	line      int
	names     []string
	above     int // how many rows lie above it, other than empty ones and comments
	through   int // the same, with itself
	below     int // how many rows of the sample lie below it and have as many cells
	titled    bool
	spaced    bool // an empty row or a comment sets it off from what is above
	amidData  bool // a row above it has as many cells filled, and does not look like a title
}

// findHeader chooses the separator and the header row: the widest candidate that has all the wanted
// names or, to tell the user which fields there are, the one that fits the most rows.
func findHeader(sample []byte, literalQuotes bool, wanted []string) (csvHeader, error) {
	choices := separators
	if rest, ok := bytes.CutPrefix(sample, []byte("sep=")); ok && len(rest) > 1 && isLineEnd(rest[1]) {
		choices = string(rest[:1])
	}
	var all []csvHeader
	for _, separator := range []byte(choices) {
		all = append(all, headerCandidates(sample, separator, literalQuotes)...)
	}
	heads := slices.DeleteFunc(slices.Clone(all), func(h csvHeader) bool { return h.amidData })
	if len(heads) == 0 {
		return csvHeader{}, errors.New("no header row can be read from it; start it with a row of column names or, " + quotesRemedy)
	}
	matching := slices.DeleteFunc(slices.Clone(heads), func(h csvHeader) bool { return !h.has(wanted) })
	if len(matching) == 0 {
		fit := func(h csvHeader) int { return (h.below + 1) * (width(h.names) - 1) }
		return slices.MaxFunc(heads, func(a, b csvHeader) int { return fit(a) - fit(b) }), nil
	}
	header := slices.MaxFunc(matching, func(a, b csvHeader) int { return width(a.names) - width(b.names) })
	slices.SortStableFunc(all, func(a, b csvHeader) int { return b.line - a.line })
	widest := header
	for _, h := range all {
		if h.line < header.line && (h.headsRowsAbove(header, wanted) || h.headsRowsAbove(widest, wanted)) {
			header = h
		}
	}
	return header, nil
}

func (h csvHeader) has(wanted []string) bool {
	return len(wanted) > 0 && !slices.ContainsFunc(wanted, func(name string) bool { return len(matchNames(h.names, name)) == 0 })
}

// headsRowsAbove reports whether h may start a table of its own above later, as where exports were
// joined. In doubt it does: a title that is taken for a header is refused, whereas rows that are
// taken for a title are lost.
func (h csvHeader) headsRowsAbove(later csvHeader, wanted []string) bool {
	common, keyed := shared(lowered(h.names), lowered(later.names)), h.has(wanted)
	extended := common == filled(h.names) && (common > 1 || sameName(h.names[0], later.names[0]))
	switch {
	case len(h.names) == 1 && h.separator != later.separator:
		return false // The same row is there with later's separator.
	case later.above <= h.through:
		return extended && keyed && common > 1
	case h.amidData:
		return extended && common > 1
	}
	// A detail such as "Date,2024-01-31" has a value where a header has a name.
	detail := later.spaced && width(h.names) == 2 && startsWithDigit(h.names[1]) && !slices.ContainsFunc(later.names, startsWithDigit)
	return extended || common > 1 || keyed && !detail
}

func startsWithDigit(name string) bool { return name != "" && name[0] >= '0' && name[0] <= '9' }

func lowered(names []string) []string {
	lower := make([]string, len(names))
	for i, name := range names {
		lower[i] = strings.ToLower(name)
	}
	return lower
}

// headerCandidates returns the first rows, and marks those that have more than a title above them.
// A title is a comment, has fewer cells filled than the header, or is set off by an empty row; so a
// row amid the data that happens to hold a wanted name is not taken for the header.
func headerCandidates(sample []byte, separator byte, literalQuotes bool) []csvHeader {
	s := csvSplitter{w: &window{buf: sample, ended: true, line: 1}, separator: separator, limit: len(sample), literalQuotes: literalQuotes, sampling: true}
	var candidates []csvHeader
	fullest, above, titled := 0, 0, false
	for range sampleRows {
		err := s.next()
		if _, bad := errors.AsType[*RowError](err); bad {
			above, titled = above+1, true
			continue
		} else if err != nil {
			break
		}
		if width(s.cells) == 0 {
			fullest = 0
			continue
		}
		names := s.names()
		for i := range candidates {
			if len(candidates[i].names) == len(names) {
				candidates[i].below++
			}
		}
		h := csvHeader{separator: separator, line: s.line, names: names, above: above, titled: titled, spaced: fullest == 0}
		h.amidData = filled(names) <= fullest
		if !strings.HasPrefix(names[0], "# ") {
			above, fullest = above+1, max(fullest, filled(names))
		}
		h.through = above
		candidates = append(candidates, h)
		titled = true
	}
	return candidates
}

// filled returns how many columns have a name.
func filled(names []string) int { return shared(names, names) }

// shared returns how many of the columns that have a name in a have it in b too.
func shared(a, b []string) int {
	b = slices.Sorted(slices.Values(b))
	return len(slices.DeleteFunc(slices.Clone(a), func(name string) bool {
		_, found := slices.BinarySearch(b, name)
		return !found || name == ""
	}))
}

// fieldNames gives each column the name that it has in a stored object. A column with no name, or
// with that of an earlier one, is told apart by its number.
func fieldNames(names []string) []string {
	fields := slices.Clone(names)
	owner := make(map[string]int, len(names)) // the first column of each name, from 1
	for i, name := range slices.Backward(names) {
		owner[name] = i + 1
	}
	for i := range fields {
		for fields[i] == "" || owner[fields[i]] != 0 && owner[fields[i]] != i+1 {
			fields[i] = fmt.Sprintf("%s %d", cmp.Or(fields[i], "column"), i+1)
		}
	}
	return fields
}
