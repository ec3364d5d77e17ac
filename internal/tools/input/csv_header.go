package input

import (
	"bytes"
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
	below     int // how many rows of the sample lie below it and have as many cells
	titled    bool
}

// findHeader chooses the separator and the header row: the widest candidate that has all the wanted
// names or, to tell the user which fields there are, the one that fits the most rows.
func findHeader(sample []byte, wanted []string) (csvHeader, error) {
	choices := separators
	if rest, ok := bytes.CutPrefix(sample, []byte("sep=")); ok && len(rest) > 1 && isLineEnd(rest[1]) {
		choices = string(rest[:1])
	}
	var all, matching []csvHeader
	for _, separator := range []byte(choices) {
		all = append(all, headerCandidates(sample, separator)...)
	}
	if len(all) == 0 {
		return csvHeader{}, errors.New("no header row can be read from it; start it with a row of column names, with its quotes closed")
	}
	for _, h := range all {
		if !slices.ContainsFunc(wanted, func(name string) bool { return len(matchNames(h.names, name)) == 0 }) {
			matching = append(matching, h)
		}
	}
	if len(matching) > 0 {
		return slices.MaxFunc(matching, func(a, b csvHeader) int { return width(a.names) - width(b.names) }), nil
	}
	fit := func(h csvHeader) int { return (h.below + 1) * (width(h.names) - 1) }
	return slices.MaxFunc(all, func(a, b csvHeader) int { return fit(a) - fit(b) }), nil
}

// headerCandidates returns the rows that have only a title above them. A title is a comment, has
// fewer cells filled than the header, or is set off by an empty row; so a row amid the data that
// happens to hold a wanted name is not taken for the header.
func headerCandidates(sample []byte, separator byte) []csvHeader {
	s := csvSplitter{w: &window{buf: sample, ended: true, line: 1}, separator: separator, limit: len(sample)}
	var candidates []csvHeader
	fullest, titled := 0, false
	for range sampleRows {
		err := s.next()
		if _, bad := errors.AsType[*RowError](err); bad {
			titled = true
			continue
		}
		if err != nil {
			break
		}
		if width(s.cells) == 0 {
			fullest = 0
			continue
		}
		names := make([]string, len(s.cells))
		for i, cell := range s.cells {
			names[i] = strings.TrimSpace(string(cell))
		}
		for i := range candidates {
			if len(candidates[i].names) == len(names) {
				candidates[i].below++
			}
		}
		if filled(names) > fullest {
			candidates = append(candidates, csvHeader{separator: separator, line: s.line, names: names, titled: titled})
			if !strings.HasPrefix(names[0], "# ") {
				fullest = filled(names)
			}
		}
		titled = true
	}
	return candidates
}

func filled(names []string) int {
	n := 0
	for _, name := range names {
		if name != "" {
			n++
		}
	}
	return n
}

// column returns the index of the one column that name refers to.
func (h csvHeader) column(name string) (int, error) {
	switch matches := matchNames(h.names, name); len(matches) {
	case 0:
		return 0, errNoSuchField(name, h.names)
	case 1:
		return matches[0], nil
	default:
		return 0, fmt.Errorf("%q could be column %q or %q; write it in the same letter case",
			name, h.names[matches[0]], h.names[matches[1]])
	}
}

// fieldNames gives each column the name that it has in a stored object.
func (h csvHeader) fieldNames() ([]string, error) {
	names := slices.Clone(h.names)
	seen := make(map[string]bool, len(names))
	for i := range names {
		if names[i] == "" {
			names[i] = fmt.Sprintf("column %d", i+1)
		}
		if seen[names[i]] {
			return nil, fmt.Errorf("the header on line %d has two columns named %q; rename one", h.line, names[i])
		}
		seen[names[i]] = true
	}
	return names, nil
}
