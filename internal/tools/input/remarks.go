package input

import (
	"fmt"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/foldlog/foldlog/store"
)

const maxSkipsListed = 5

// remarks gathers what the user should hear about rows: the first bad ones, and those that are
// stored as written but may not be what they seem.
type remarks struct {
	skips   []string
	oddKey  string
	lastKey string
	line    int
}

func (r *remarks) skip(bad *RowError) {
	if len(r.skips) < maxSkipsListed {
		r.skips = append(r.skips, "skipped "+bad.Error())
	}
}

func (r *remarks) record(line int, record store.Record, keyed bool) {
	if !keyed {
		return
	}
	r.lastKey, r.line = record.Key, line
	switch {
	case r.oddKey != "":
	case strings.TrimSpace(record.Key) != record.Key:
		r.oddKey = fmt.Sprintf("line %d: the key %.60q has space around it, and is stored so", line, record.Key)
	case strings.HasSuffix(record.Key, ".0") && strings.Trim(record.Key[:len(record.Key)-2], "-0123456789") == "":
		r.oddKey = fmt.Sprintf("line %d: the key %.60q is a whole number written with a point, and is stored so", line, record.Key)
	case !norm.NFC.IsNormalString(record.Key):
		r.oddKey = fmt.Sprintf("line %d: the key %+.60q has its accents as separate characters, and is stored so; "+
			"a key as usually typed will not match it", line, record.Key)
	}
}

func (r *remarks) notes() []string {
	notes := r.skips
	if r.oddKey != "" {
		notes = append(notes, r.oddKey)
	}
	switch strings.ToLower(strings.Trim(r.lastKey, "/:")) {
	case "total", "totals", "grand total", "sum":
		notes = append(notes, fmt.Sprintf("line %d looks like a row of totals, and is stored like any other, as %q", r.line, r.lastKey))
	}
	return notes
}
