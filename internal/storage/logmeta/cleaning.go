package logmeta

import "github.com/vmihailenco/msgpack/v5"

// Cleaning is the cleaner's marks: how far it has come, and what it has taken from readers.
//
// The promise of no silent gap rests on them. Whoever removes a record notes that here, in the same
// metadata update that removes it, and a reader asks here before it relies on the past. The marks
// only rise, so an answer errs only towards ErrGap. The fields are private, to keep each rule in
// this file. The zero value is a log that was never cleaned.
type Cleaning struct{ marks marks }

// Every offset here is an exclusive bound.
type marks struct {
	// Below CompactedEnd, each key has one record.
	CompactedEnd int64 `msgpack:"cleaned_end"`
	// The erasures below ErasedEnd have had all that they cover removed.
	ErasedEnd int64 `msgpack:"erased_end"`
	// TrimmedErasureEnd lies above the erasures that the log's start passed while what they cover
	// was still in the files. Replay begins at the start, and would not find them.
	TrimmedErasureEnd int64 `msgpack:"trimmed_erasure_end,omitempty"`

	// TombstonesRemovedEnd is one above the highest tombstone removed. A reader that saw a value, and
	// has not reached this mark, may never see its delete.
	TombstonesRemovedEnd int64 `msgpack:"removed_end"`
	// A reader learns that a tombstone went only from a rise of TombstonesRemovedEnd. That mark can
	// jump over tombstones that are still there, as when an erasure expires before them. Those below
	// TombstonesHeldEnd then stay until the mark has risen above it, which warns their readers.
	TombstonesHeldEnd int64 `msgpack:"kept_end"`

	// TombstoneSwaps counts the swaps that removed a tombstone, and with it the last trace of a key.
	TombstoneSwaps int64 `msgpack:"tombstone_swaps,omitempty"`
	// Every record that compaction removed was overwritten by one below OverwritesRemovedEnd, whose
	// time is at most OverwritesRemovedTime. So a view of the past is exact from those on.
	OverwritesRemovedEnd  int64 `msgpack:"shadow_end"`
	OverwritesRemovedTime int64 `msgpack:"shadow_time"`
}

// EncodeMsgpack implements msgpack.CustomEncoder.
func (c Cleaning) EncodeMsgpack(enc *msgpack.Encoder) error { return enc.Encode(&c.marks) }

// DecodeMsgpack implements msgpack.CustomDecoder.
func (c *Cleaning) DecodeMsgpack(dec *msgpack.Decoder) error { return dec.Decode(&c.marks) }

// What readers ask.

// MayMissDelete reports whether a reader may hold a value whose tombstone has been removed. reached
// is the higher of its offset and its floor.
func (c *Cleaning) MayMissDelete(reached int64) bool { return c.marks.TombstonesRemovedEnd > reached }

// DeleteFloor is one above the highest tombstone removed.
func (c *Cleaning) DeleteFloor() int64 { return c.marks.TombstonesRemovedEnd }

// MayMissOtherThanErasures is MayMissDelete for a reader at an offset that has seen nothing of what
// the erasures below erasedEnd cover. Other tombstones are removed only where compaction has been.
func (c *Cleaning) MayMissOtherThanErasures(offset, erasedEnd int64) bool {
	return c.marks.TombstonesRemovedEnd > erasedEnd || c.marks.CompactedEnd > offset
}

// StartFloor is the floor of a reader that starts now, and holds nothing. The tombstones below it are
// gone already, or cover no value that is left, so their removal cannot harm that reader.
func (c *Cleaning) StartFloor() int64 { return max(c.marks.TombstonesRemovedEnd, c.marks.CompactedEnd) }

// ExactFrom is the lowest offset whose state the log is sure to have, since compaction has dropped
// records only for others below it.
func (c *Cleaning) ExactFrom() int64 { return c.marks.OverwritesRemovedEnd }

// CompactedEnd is an offset below which each key has at most one record.
func (c *Cleaning) CompactedEnd() int64 { return c.marks.CompactedEnd }

// CanViewAt reports whether a log that ends at logEnd still has its state as of an offset.
func (c *Cleaning) CanViewAt(offset, logEnd int64) bool { return offset >= min(c.ExactFrom(), logEnd) }

// CanViewAtTime reports whether compaction has left a log that begins at start its state as of a
// time in milliseconds.
func (c *Cleaning) CanViewAtTime(ms, start int64) bool {
	return c.ExactFrom() <= start || ms >= c.marks.OverwritesRemovedTime
}

// ErasurePending reports whether the files may hold records that an erasure below erasureEnd covers.
func (c *Cleaning) ErasurePending(erasureEnd int64) bool { return erasureEnd > c.marks.ErasedEnd }

// ErasureEnd returns one above the log's last erasure, given that of the erasures from its start on.
func (c *Cleaning) ErasureEnd(retained int64) int64 { return max(retained, c.marks.TrimmedErasureEnd) }

// KeyRemovals is a number that changes whenever the cleaner has taken a key out of the log altogether. A
// format-1 build counts no swaps, so the floor is part of it.
func (c *Cleaning) KeyRemovals() int64 { return c.marks.TombstoneSwaps + c.marks.TombstonesRemovedEnd }

// What the cleaner asks.

// IsDirty reports whether compaction has yet to go through some of the offsets below end.
func (c *Cleaning) IsDirty(end int64) bool { return end > c.marks.CompactedEnd }

// ResumeAt returns the first offset that the next compaction, or the next pass for erasures alone,
// has to read.
func (c *Cleaning) ResumeAt(erasuresOnly bool) int64 {
	if erasuresOnly {
		return c.marks.ErasedEnd
	}
	return c.marks.CompactedEnd
}

// CanDropTombstone reports whether a tombstone past its horizon, in a batch that ends at batchEnd,
// may go. It may once an earlier round has removed all that it covers, and only if readers can tell.
func (c *Cleaning) CanDropTombstone(offset, batchEnd int64, erasure bool) bool {
	m := &c.marks
	if erasure {
		return batchEnd <= m.ErasedEnd
	}
	return batchEnd <= m.CompactedEnd && (offset >= m.TombstonesHeldEnd || m.TombstonesRemovedEnd > m.TombstonesHeldEnd)
}

// What the cleaner and retention note.

// NoteCleaned notes that a pass has been through the offsets below end.
func (c *Cleaning) NoteCleaned(end int64, erasuresOnly bool) {
	c.marks.ErasedEnd = max(c.marks.ErasedEnd, end)
	if !erasuresOnly {
		c.marks.CompactedEnd = max(c.marks.CompactedEnd, end)
	}
}

// NoteTombstonesRemoved notes that the cleaner removes tombstones, the last of them just below end.
func (c *Cleaning) NoteTombstonesRemoved(end int64) {
	m := &c.marks
	if end > 0 {
		m.TombstoneSwaps++
	}
	if end <= m.TombstonesRemovedEnd {
		return
	}
	m.TombstonesRemovedEnd = end
	if end > m.CompactedEnd {
		m.TombstonesHeldEnd = end
	}
}

// NoteOverwritesRemoved notes that records go for the sake of later ones below end, whose times are
// at most ms.
func (c *Cleaning) NoteOverwritesRemoved(end, ms int64) {
	m := &c.marks
	if m.OverwritesRemovedEnd == 0 || ms > m.OverwritesRemovedTime {
		m.OverwritesRemovedTime = ms
	}
	m.OverwritesRemovedEnd = max(m.OverwritesRemovedEnd, end)
}

// ForgetsErasures reports whether trimming the erasures below end would leave no sign that the files
// still hold what they cover. NoteErasuresTrimmed must then come first.
func (c *Cleaning) ForgetsErasures(end int64) bool {
	return end > max(c.marks.ErasedEnd, c.marks.TrimmedErasureEnd)
}

// NoteErasuresTrimmed keeps the erasures below end pending once the log's start has passed them.
func (c *Cleaning) NoteErasuresTrimmed(end int64) { c.marks.TrimmedErasureEnd = end }

// What is noted of records that someone else removed: a broker, or damage.

// AssumeTombstonesRemoved notes that any missing offset below end may have been a tombstone. Those
// that are still there are held, as readers that start now will not be told of them again.
func (c *Cleaning) AssumeTombstonesRemoved(end int64) {
	c.marks.TombstonesRemovedEnd = max(c.marks.TombstonesRemovedEnd, end)
	c.marks.TombstonesHeldEnd = c.marks.TombstonesRemovedEnd
}

// AssumeOverwritesRemoved is NoteOverwritesRemoved where the later records have yet to be read, so
// that their times are unknown. NoteOverwritesRemoved must follow before anyone views the log.
func (c *Cleaning) AssumeOverwritesRemoved(end int64) {
	c.marks.OverwritesRemovedEnd = max(c.marks.OverwritesRemovedEnd, end)
}

// AssumeOverwritesOf notes that the log has taken records from another, whose marks are given, after
// compaction had been among them.
func (c *Cleaning) AssumeOverwritesOf(other *Cleaning) {
	c.NoteOverwritesRemoved(other.marks.OverwritesRemovedEnd, other.marks.OverwritesRemovedTime)
}

// StartOver has the cleaner go through the whole log again, and keeps what readers were told.
func (c *Cleaning) StartOver() {
	c.marks.CompactedEnd, c.marks.ErasedEnd = 0, 0
	c.AssumeTombstonesRemoved(0)
}
