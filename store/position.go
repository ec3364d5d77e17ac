package store

import (
	"time"

	"github.com/foldlog/foldlog/internal/engine/changes"
)

// Position is a place in a log. One that came from an Event or a View also knows which history it
// belongs to, so it is refused (ErrGap) by another table, or by a restored copy that has reused its
// offsets; a bare offset cannot know that. It is == to itself after a trip through its text form.
type Position changes.Position

// Oldest is all that the log still has. It is the zero Position.
func Oldest() Position { return Position(changes.Oldest()) }

// Current is the latest record of each live key, then every change.
func Current() Position { return Position(changes.Current()) }

// Newest is only what is written after the call to Subscribe.
func Newest() Position { return Position(changes.Newest()) }

// AtOffset is the place before the record at offset.
func AtOffset(offset int64) Position { return Position(changes.AtOffset(offset)) }

// AtTime is the place before the first record whose time is t or later. Records' times are whole
// milliseconds, so truncate time.Now() to one, or the next write may be missed.
func AtTime(t time.Time) Position { return Position(changes.AtTime(t)) }

func (p Position) engine() changes.Position { return changes.Position(p) }

// Offset is the offset of the next record to read. It is 0 for Oldest, and Absent for Current,
// Newest and AtTime, which have none until a log is asked.
func (p Position) Offset() int64 { return (*changes.Position)(&p).Offset() }

// String is the text form, which is safe in a URL or an HTTP header. It is "oldest", "current",
// "newest" or a bare offset's digits; any other form is opaque.
func (p Position) String() string { return p.engine().String() }

// MarshalText returns the text form. It never fails.
func (p Position) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the text form. Anything else is ErrInvalid, and leaves p unchanged.
func (p *Position) UnmarshalText(text []byte) error {
	return (*changes.Position)(p).UnmarshalText(text)
}
