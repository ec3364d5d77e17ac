// Package changes reads a log as its history: positions in it, subscriptions to it, and views of its
// past. It holds the rules for when that history has a gap.
package changes

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// Position is a place in a log, with all that its reader relied on to get there. Package store
// documents it for users.
type Position struct {
	kind positionKind
	// at is the offset, or a time in half milliseconds: odd if it lies between two whole ones.
	at int64

	// floor prevents a false ErrGap. A reader that started after a tombstone was removed never saw the
	// deleted value, so removals below floor cannot harm it. It is zero unless it is above the offset.
	floor int64
	// epoch names the history that the log must have, up to the offset and the floor.
	epoch uint64
}

type positionKind uint8

const (
	oldest positionKind = iota
	current
	newest
	bareOffset
	byTime
	anchored // It has an offset and an epoch.
	loading  // It is anchored, and below its floor the reader is given only records that are still live.
)

var positionNames = [...]string{oldest: "oldest", current: "current", newest: "newest"}

// Oldest is all that the log still has. It is the zero Position.
func Oldest() Position { return Position{} }

// Current is the latest record of each live key, then every change.
func Current() Position { return Position{kind: current} }

// Newest is only what is written after the call to Subscribe.
func Newest() Position { return Position{kind: newest} }

// AtOffset is the place before the record at offset.
func AtOffset(offset int64) Position { return Position{kind: bareOffset, at: offset} }

// AtTime is the place before the first record whose time is t or later.
func AtTime(t time.Time) Position {
	return Position{kind: byTime, at: batch.Millis(t)<<1 | min(int64(t.Nanosecond())%1e6, 1)}
}

// anchor returns the position of a reader that has reached offset in a log of the given lineage.
func anchor(lineage logmeta.Lineage, kind positionKind, offset, floor int64) Position {
	if floor <= offset {
		kind, floor = anchored, 0
	}
	return Position{kind, offset, floor, lineage.At(max(offset, floor))}
}

// Offset is the offset of the next record to read. It is 0 for Oldest, and -1 for Current,
// Newest and AtTime, which have none until a log is asked.
func (p Position) Offset() int64 {
	if p.kind == current || p.kind == newest || p.kind == byTime {
		return -1
	}
	return p.at
}

// Reach is how far a log must go to have the position.
func (p Position) Reach() int64 { return max(p.Offset(), p.floor) }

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
		return text
	}
	return positionNames[p.kind]
}

// UnmarshalText reads the text form. Anything else is ErrInvalid, and leaves p unchanged.
func (p *Position) UnmarshalText(text []byte) error {
	const longest = 80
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
	return p
}

// Stored is the value of a cursor's record. The zero Position is a tombstone.
func (p Position) Stored() []byte {
	if p == (Position{}) {
		return nil
	}
	return []byte(p.String())
}
