// Package changes reads a log as its history: positions in it, subscriptions to it, and views of its
// past. It holds the rules for when that history has a gap.
package changes

import (
	"time"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// Position is a place in a log, with all that its reader relied on to get there. Package store
// documents it for users.
type Position struct {
	kind positionKind
	// at is the offset, or a time in half milliseconds: odd if it lies between two whole ones.
	at int64
	// epoch names the history that the log must have, up to Reach.
	epoch uint64
	// floor prevents a false ErrGap. A reader that started after a tombstone was removed never saw the
	// deleted value, so removals below floor cannot harm it.
	floor int64
	extension
}

// extension is what a format-1 build does not know of a position. Each offset but start is zero
// unless it is above the position's own, and so is the floor.
type extension struct {
	// replacedEnd prevents a silent gap. The reader has skipped records for the sake of later ones
	// below it, which a restored backup may lack.
	replacedEnd int64
	// start is the log's, as the reader knows it. A restored backup may have keys below it.
	start int64
	// erasedEnd is a floor for erasures alone. Those below it hid all that they cover from the reader.
	erasedEnd int64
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

// advanced returns p as it is once its reader has reached offset, in a log of the given lineage.
func (p Position) advanced(lineage logmeta.Lineage, offset int64) Position {
	p.advance(lineage, offset)
	return p
}

// advance is advanced in place, which a subscription does for each event.
func (p *Position) advance(lineage logmeta.Lineage, offset int64) {
	p.at = offset
	if p.floor <= offset {
		p.kind, p.floor = anchored, 0
	}
	if p.replacedEnd <= offset {
		p.replacedEnd = 0
	}
	if p.erasedEnd <= offset {
		p.erasedEnd = 0
	}
	p.epoch = lineage.At(p.Reach())
}

// holding returns the position of a reader that holds the state of s as of an offset.
func holding(s *state.State, offset int64) Position {
	p := Position{kind: anchored, extension: extension{replacedEnd: s.ReplacedEnd(), start: s.Start(), erasedEnd: s.ErasureEnd}}
	if offset == s.Start() {
		p.floor = s.Set.Meta.Cleaning.StartFloor()
	}
	return p.advanced(s.Set.Meta.Lineage, offset)
}

// Start returns what Oldest is for the log of s. Unlike Oldest, it is a gap once retention has passed it.
func Start(s *state.State) Position { return holding(s, s.Start()) }

// BelongsTo reports whether p, which came from an event, is a place in the history of s.
func (p Position) BelongsTo(s *state.State) bool { return s.Log().Holds(p.epoch, p.Reach()) }

// after returns the position of a reader that wants the records from an offset on, and holds who knows what.
func after(s *state.State, offset int64) Position {
	return Position{kind: anchored}.advanced(s.Set.Meta.Lineage, offset)
}

// Offset is the offset of the next record to read. It is 0 for Oldest, and -1 for Current,
// Newest and AtTime, which have none until a log is asked.
func (p *Position) Offset() int64 {
	if p.kind == current || p.kind == newest || p.kind == byTime {
		return -1
	}
	return p.at
}

// Reach is how far a log must go to have the position.
func (p *Position) Reach() int64 { return max(p.Offset(), p.floor, p.replacedEnd) }

// Ahead reports whether a replica in state s has to catch up before it can have the position.
func (p Position) Ahead(s *state.State) bool { return p.Reach() > s.End || p.start > s.Start() }
