package input

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/unicode/norm"
)

// A rowReader gives the rows of one pass.
type rowReader interface {
	// next returns a row that is valid until the next call, io.EOF, a *RowError after which it can
	// go on, or another error after which it cannot.
	next() (*row, error)

	// unmatched reports a wanted field that no row so far has had.
	unmatched() error
}

type row struct {
	line, item int
	value      []byte   // a JSON object
	fields     [][]byte // the text of each wanted field; empty where it is missing
}

func (r *row) bad(err error) *RowError {
	return &RowError{Line: r.line, Item: r.item, Reason: err.Error()}
}

// A RowError is a fault in one row. The other rows can be loaded without it.
type RowError struct {
	Line   int // where the row starts
	Item   int // its place in a JSON array, from 1; otherwise 0
	Reason string
}

func (e *RowError) Error() string {
	if e.Item > 0 {
		return fmt.Sprintf("line %d (item %d): %s", e.Line, e.Item, e.Reason)
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Reason)
}

func badRow(line int, format string, args ...any) *RowError {
	return &RowError{Line: line, Reason: fmt.Sprintf(format, args...)}
}

func errNotUTF8(line int) *RowError {
	return badRow(line, "it has bytes that are not UTF-8 (if the file is in another encoding, name that, as in --encoding windows-1252)")
}

func errRowTooLong(line, limit int) *RowError {
	return badRow(line, "the row is longer than the limit of %s", humanize.IBytes(uint64(limit)))
}

const maxFieldsListed = 40

func errNoSuchField(name string, found []string) error {
	if width(found) == 0 {
		return fmt.Errorf("it has no field %q, nor any other; check that it is the right file", name)
	}
	return fmt.Errorf("it has no field %q; choose from %s", name, listFields(found))
}

func listFields(names []string) string {
	list := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "" })
	for i, name := range list {
		list[i] = fmt.Sprintf("%.60q", name)
	}
	if len(list) > maxFieldsListed {
		list = append(list[:maxFieldsListed], "…")
	}
	return strings.Join(list, ", ")
}

// sameName ignores letter case, surrounding space, and how accents are composed.
func sameName(a, b string) bool {
	return strings.EqualFold(norm.NFC.String(strings.TrimSpace(a)), norm.NFC.String(strings.TrimSpace(b)))
}

// matchNames returns the indexes of the names that wanted may refer to.
func matchNames(names []string, wanted string) []int {
	if i := slices.Index(names, wanted); i >= 0 {
		return []int{i}
	}
	var matches []int
	for i, name := range names {
		if sameName(name, wanted) {
			matches = append(matches, i)
		}
	}
	return matches
}
