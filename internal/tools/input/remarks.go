package input

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

const maxSkipsListed = 5

// remarks gathers what the user should hear: what was assumed, the first bad rows, and rows that
// are stored as written but may not be what they seem.
type remarks struct {
	notes   []string
	formats []string // of the notes that once has added
	lastKey string
	line    int
}

// once adds a note, unless one of its kind is there already.
func (r *remarks) once(format string, args ...any) {
	if !slices.Contains(r.formats, format) {
		r.formats = append(r.formats, format)
		r.notes = append(r.notes, fmt.Sprintf(format, args...))
	}
}

// record looks at a key that was made of the named fields.
func (r *remarks) record(line int, key string, fields []string) {
	r.lastKey, r.line = key, line
	if len(fields) > 1 && strings.Count(key, "/") >= len(fields) {
		r.once("line %d: a part of the key %.60q holds the / that joins the parts, so rows that differ may share a key", line, key)
	}
	switch {
	case strings.EqualFold(key, strings.Join(fields, "/")):
		r.once("line %d looks like another header, and is stored like any row, as %.60q", line, key)
	case strings.TrimSpace(key) != key:
		r.once("line %d: the key %.60q has space around it, and is stored so", line, key)
	case strings.HasSuffix(key, ".0") && strings.Trim(key[:len(key)-2], "-0123456789") == "":
		r.once("line %d: the key %.60q is a whole number written with a point, and is stored so", line, key)
	case strings.Contains(key, "\ufffd"):
		r.once("line %d has U+FFFD, which may stand for damaged text, and is stored so", line)
	case !norm.NFC.IsNormalString(key):
		r.once("line %d: the key %+.60q has its accents as separate characters, and is stored so; "+
			"a key as usually typed will not match it", line, key)
	}
}

// all returns the notes, once every row has been recorded.
func (r *remarks) all() []string {
	switch strings.ToLower(strings.Trim(r.lastKey, "/:")) {
	case "total", "totals", "grand total", "sum":
		r.once("line %d looks like a row of totals, and is stored like any other, as %q", r.line, r.lastKey)
	}
	return r.notes
}
