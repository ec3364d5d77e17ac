package changes

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

var positionNames = [...]string{oldest: "oldest", current: "current", newest: "newest"}

// String is the text form, which is safe in a URL or an HTTP header. It is "oldest", "current",
// "newest" or a bare offset's digits; any other form is opaque.
func (p Position) String() string {
	switch p.kind {
	case bareOffset:
		return strconv.FormatInt(p.at, 10)
	case byTime:
		return "t" + strconv.FormatInt(p.at, 10)
	case anchored, loading:
		text := strconv.FormatInt(p.at, 10) + "." + strconv.FormatUint(p.epoch, 16)
		if p.floor > 0 {
			text += "." + strconv.FormatInt(p.floor, 10)
		}
		if p.kind == loading {
			text += ".live"
		}
		return text + p.suffix()
	}
	return positionNames[p.kind]
}

// UnmarshalText reads the text form. Anything else is ErrInvalid, and leaves p unchanged.
func (p *Position) UnmarshalText(text []byte) error {
	const longest = 160
	if len(text) <= longest {
		// Parsing is lenient; that the result prints the same is the check.
		if parsed := parsePosition(string(text)); parsed.String() == string(text) {
			*p = parsed
			return nil
		}
	}
	return fmt.Errorf("%w: %.80q is no position; use oldest, current, newest, an offset, or the text of an Event's Next",
		errs.ErrInvalid, text)
}

func parsePosition(text string) (p Position) {
	for kind, name := range positionNames {
		if text == name {
			return Position{kind: positionKind(kind)}
		}
	}
	if number, ok := strings.CutPrefix(text, "t"); ok {
		p.at, _ = strconv.ParseInt(number, 10, 64)
		return Position{kind: byTime, at: p.at}
	}
	text, extended, _ := strings.Cut(text, "_")
	parts := strings.Split(text, ".")
	p.at, _ = strconv.ParseInt(parts[0], 10, 64)
	p.kind = bareOffset
	if len(parts) == 1 || p.at < 0 {
		return p
	}
	p.kind = anchored
	p.epoch, _ = strconv.ParseUint(parts[1], 16, 64)
	if len(parts) > 2 {
		if floor, _ := strconv.ParseInt(parts[2], 10, 64); floor > p.at {
			p.floor = floor
			if len(parts) > 3 {
				p.kind = loading
			}
		}
	}
	p.extension = parseExtension(extended, p.at)
	return p
}

// suffix has an underscore, a letter and a number for each offset that is set.
func (e extension) suffix() (text string) {
	for i, offset := range [...]int64{e.replacedEnd, e.start, e.erasedEnd} {
		if offset > 0 {
			text += "_" + "rse"[i:i+1] + strconv.FormatInt(offset, 10)
		}
	}
	return text
}

// parseExtension leaves out what no position at that offset can have.
func parseExtension(text string, at int64) (e extension) {
	for part := range strings.SplitSeq(text, "_") {
		if part == "" {
			continue
		}
		switch offset, _ := strconv.ParseInt(part[1:], 10, 64); {
		case part[0] == 'r' && offset > at:
			e.replacedEnd = offset
		case part[0] == 's' && offset > 0 && offset <= at:
			e.start = offset
		case part[0] == 'e' && offset > at:
			e.erasedEnd = offset
		}
	}
	return e
}

// extensionHeader holds the end of a position's text in a cursor's record. The value has only what a
// format-1 build can read, so that going back to one keeps the cursors.
const extensionHeader = batch.ReservedPrefix + "position"

// Stored returns the value and the headers of a cursor's record. The zero Position is a tombstone.
func (p Position) Stored() (value []byte, headers batch.Headers) {
	if p == (Position{}) {
		return nil, nil
	}
	if p.extension != (extension{}) {
		headers = headers.Add(extensionHeader, []byte(p.suffix()))
	}
	p.extension = extension{}
	return []byte(p.String()), headers
}

// CursorText returns the text of the position in a cursor's record.
func CursorText(r *batch.Record) string {
	for key, value := range r.Headers.All() {
		if string(key) == extensionHeader {
			return string(r.Value) + string(value)
		}
	}
	return string(r.Value)
}
