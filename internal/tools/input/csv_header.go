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
	below     []int // the lines of the rows in the sample that lie below it and have as many cells
	titled    bool
	spaced    bool // an empty row or a comment sets it off from what is above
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
	if len(all) == 0 {
		return csvHeader{}, errors.New("no header row can be read from it; start it with a row of column names or, " + quotesRemedy)
	}
	if matching := slices.DeleteFunc(slices.Clone(all), func(h csvHeader) bool { return !h.has(wanted) }); len(matching) > 0 {
		widest := slices.MaxFunc(matching, func(a, b csvHeader) int { return width(a.names) - width(b.names) })
		if i := slices.IndexFunc(all, func(h csvHeader) bool { return h.line < widest.line && h.headsRowsAbove(widest, wanted) }); i >= 0 {
			return all[i], nil
		}
		return widest, nil
	}
	fit := func(h csvHeader) int { return (len(h.below) + 1) * (width(h.names) - 1) }
	return slices.MaxFunc(all, func(a, b csvHeader) int { return fit(a) - fit(b) }), nil
}

func (h csvHeader) has(wanted []string) bool {
	return len(wanted) > 0 && !slices.ContainsFunc(wanted, func(name string) bool { return len(matchNames(h.names, name)) == 0 })
}

// headsRowsAbove reports whether h starts a table of its own above later, as where exports were
// joined, and so must not be left out as a title. Details such as "Date,2024-01-31" above a table
// may share a name with it too, but they are pairs or a single row, and an empty row follows them.
func (h csvHeader) headsRowsAbove(later csvHeader, wanted []string) bool {
	common, keyed := shared(h.names, later.names), h.has(wanted)
	rows, _ := slices.BinarySearch(h.below, later.line)
	extended := common > 1 && common == filled(h.names)
	if rows == 0 || len(h.names) == len(later.names) || len(h.names) == 1 && h.separator != later.separator {
		return extended && keyed
	}
	return extended || !later.spaced && (keyed || common > 1) || keyed && filled(h.names) > 2 && rows > 1
}

// headerCandidates returns the rows that have only a title above them. A title is a comment, has
// fewer cells filled than the header, or is set off by an empty row; so a row amid the data that
// happens to hold a wanted name is not taken for the header.
func headerCandidates(sample []byte, separator byte, literalQuotes bool) []csvHeader {
	s := csvSplitter{w: &window{buf: sample, ended: true, line: 1}, separator: separator, limit: len(sample), literalQuotes: literalQuotes, sampling: true}
	var candidates []csvHeader
	fullest, titled := 0, false
	for range sampleRows {
		err := s.next()
		if _, bad := errors.AsType[*RowError](err); bad {
			titled = true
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
				candidates[i].below = append(candidates[i].below, s.line)
			}
		}
		if filled(names) > fullest {
			candidates = append(candidates, csvHeader{separator: separator, line: s.line, names: names, titled: titled, spaced: fullest == 0})
			if !strings.HasPrefix(names[0], "# ") {
				fullest = filled(names)
			}
		}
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
