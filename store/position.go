package store

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Position is a place in a log. One that came from an Event or a View also knows which history it
// belongs to, so it is refused (ErrGap) by another table, or by a restored copy that has reused its
// offsets; a bare offset cannot know that. It is == to itself after a trip through its text form.
type Position struct {
	kind positionKind
	// at is the offset, or a time in half milliseconds: odd if it lies between two whole ones.
	at int64

	// floor, where it is above the offset, is how far its reader can do without removed tombstones,
	// having started after they, and the values that they covered, were gone.
	floor int64
	epoch uint64 // of the lineage; it vouches for all below the offset and the floor
}

type positionKind uint8

const (
	oldest positionKind = iota
	current
	newest
	bareOffset
	byTime
	anchored
	loading // anchored, and below its floor the reader is given only records that are still live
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
	if t.Before(batch.EarliestTime) {
		t = batch.EarliestTime
	} else if last := time.UnixMilli(1 << 60); t.After(last) {
		t = last
	}
	return Position{kind: byTime, at: t.UnixMilli()<<1 | min(int64(t.Nanosecond())%1e6, 1)}
}

// anchor returns the position of a reader that has reached offset in a log of the given lineage.
func anchor(lineage partition.Lineage, kind positionKind, offset, floor int64) Position {
	if floor <= offset {
		kind, floor = anchored, 0
	}
	return Position{kind, offset, floor, lineage.At(max(offset, floor))}
}

// Offset is the offset of the next record to read. It is 0 for Oldest, and Absent for Current,
// Newest and AtTime, which have none until a log is asked.
func (p Position) Offset() int64 {
	if p.kind == current || p.kind == newest || p.kind == byTime {
		return Absent
	}
	return p.at
}

// reach is how far a log must go to have the position.
func (p Position) reach() int64 { return max(p.Offset(), p.floor) }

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

// MarshalText returns the text form. It never fails.
func (p Position) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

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
		ErrInvalid, text)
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

// stored is the value of a cursor's record; the zero Position is a tombstone.
func (p Position) stored() []byte {
	if p == (Position{}) {
		return nil
	}
	return []byte(p.String())
}

// checkPlace returns an error unless the offset of p, which must have one, is in this very log.
func (t *Table) checkPlace(p Position, log partition.View) error {
	switch {
	case p.at < 0:
		return fmt.Errorf("%w: offset %d is negative", ErrInvalid, p.at)
	case p.kind != bareOffset && !log.Holds(p.epoch, max(p.at, p.floor)):
		return t.gap(fmt.Sprintf("has another history than position %s, as after a restore or a drop", p))
	case p.at > log.End:
		return t.gap(fmt.Sprintf("ends at offset %d, before offset %d", log.End, p.at))
	case p.at < log.Start():
		return t.gap(fmt.Sprintf("starts at offset %d, since retention or a trim has passed offset %d", log.Start(), p.at))
	}
	return nil
}

func (t *Table) gap(why string) error {
	return fmt.Errorf("%w: table %s %s; start again from its current state", ErrGap, t.engine().Name(), why)
}
